"""Third-party imputers for comparison, each a function from layers to imputed layers.

Set PEER_CACHE to a directory to cache each peer's result for each input.
"""

import contextlib
import io
import os
import tempfile
import warnings
from collections.abc import Callable
from functools import partial

import joblib
import numpy as np
import pandas as pd
from measuring import Layers, run_r
from sklearn.experimental import enable_iterative_imputer  # noqa: F401
from sklearn.impute import IterativeImputer, KNNImputer

from gapmend.imputation.omics.baselines import downshift_scores

Peer = Callable[[Layers], Layers]
_MAX_DENSE_FEATURES = 1_200  # Above this, regressing on all features takes many minutes.


def make_layer_peer(impute: Callable[[np.ndarray], np.ndarray]) -> Peer:
    def impute_layers(layers: Layers) -> Layers:
        return {
            n: pd.DataFrame(impute(x.to_numpy()), x.index, x.columns) for n, x in layers.items()
        }

    return impute_layers


def regress_on_features(values: np.ndarray, max_iter: int = 3) -> np.ndarray:
    limits = {"n_nearest_features": 100, "max_iter": 1} if len(values) > _MAX_DENSE_FEATURES else {}
    settings = {"max_iter": max_iter, "skip_complete": True, "random_state": 0} | limits
    return IterativeImputer(keep_empty_features=True, **settings).fit_transform(values.T).T


def regress_on_samples(values: np.ndarray, centre: bool) -> np.ndarray:
    means = np.nanmean(values, axis=1, keepdims=True) * centre
    return IterativeImputer(max_iter=3, random_state=0).fit_transform(values - means) + means


def impute_stacked(layers: Layers) -> Layers:
    deviation = {name: np.sqrt(layer.var(axis=1).mean()) for name, layer in layers.items()}
    table = pd.concat({name: layer / deviation[name] for name, layer in layers.items()})
    values = regress_on_features(table.to_numpy(), max_iter=1)
    table = pd.DataFrame(values, table.index, table.columns)
    return {name: table.loc[name][x.columns] * deviation[name] for name, x in layers.items()}


def impute_nearest_samples(values: np.ndarray) -> np.ndarray:
    imputer = KNNImputer(n_neighbors=15, weights="distance", keep_empty_features=True)
    return imputer.fit_transform(values.T).T


def impute_in_r(base: str, setting: int, values: np.ndarray) -> np.ndarray:
    with tempfile.NamedTemporaryFile() as file:
        values.tofile(file.name)
        run_r("bases.R", base, min(setting, values.shape[1] - 2), len(values), file.name)
        return np.fromfile(file.name).reshape(values.shape)


def impute_mofa(layers: Layers) -> Layers:
    from mofapy2.run.entry_point import entry_point

    samples = pd.concat(layers.values()).columns
    means = {name: x.mean(axis=1).to_numpy()[:, None] for name, x in layers.items()}
    views = [[(x - means[name]).reindex(columns=samples).T.values] for name, x in layers.items()]
    with contextlib.redirect_stdout(io.StringIO()):
        model = entry_point()
        model.set_data_options(center_groups=False)
        model.set_data_matrix(views, likelihoods=["gaussian"] * len(views))
        model.set_model_options(factors=15)
        model.set_train_options(convergence_mode="fast", seed=1, quiet=True)
        model.build()
        model.run()
    factors, loadings = (model.model.nodes[node].getExpectation() for node in "ZW")
    return {
        name: x.fillna(pd.DataFrame(w @ factors.T + means[name], x.index, samples))
        for (name, x), w in zip(layers.items(), loadings, strict=True)
    }


def impute_shifted_normal(values: np.ndarray) -> np.ndarray:
    scores = np.random.default_rng(0).standard_normal(values.shape)
    draws = downshift_scores(scores, np.nanmean(values, axis=0), np.nanstd(values, axis=0))
    return np.where(np.isnan(values), draws, values)


def impute_constant(
    reduce: Callable[..., np.ndarray], axis: int | None, x: np.ndarray
) -> np.ndarray:
    return np.where(np.isnan(x), reduce(x, axis=axis, keepdims=True), x)


ITERATIVE_PEERS: dict[str, Peer] = {
    "iterative, features": make_layer_peer(regress_on_features),
    "iterative, samples": make_layer_peer(partial(regress_on_samples, centre=True)),
    "iterative, samples as stored": make_layer_peer(partial(regress_on_samples, centre=False)),
    "iterative, stacked": impute_stacked,
}
MAR_PEERS: dict[str, Peer] = ITERATIVE_PEERS | {
    "KNNImputer": make_layer_peer(impute_nearest_samples),
    "impute.knn": make_layer_peer(partial(impute_in_r, "knn", 15)),
    "bpca": make_layer_peer(partial(impute_in_r, "bpca", 20)),
    "svdImpute": make_layer_peer(partial(impute_in_r, "svd", 10)),
    "llsImpute": make_layer_peer(partial(impute_in_r, "lls", 15)),
    "mofapy2": impute_mofa,
    "row mean": make_layer_peer(partial(impute_constant, np.nanmean, 1)),
}
LEFT_CENSORED_PEERS: dict[str, Peer] = {
    "shifted normal": make_layer_peer(impute_shifted_normal),
    "row minimum": make_layer_peer(partial(impute_constant, np.nanmin, 1)),
    "global minimum": make_layer_peer(partial(impute_constant, np.nanmin, None)),
}


@joblib.Memory(os.environ.get("PEER_CACHE"), verbose=0).cache(ignore=["layers"])
def _run_cached(peer: str, layers: Layers, digest: str) -> Layers | None:
    try:
        with warnings.catch_warnings(action="ignore"):
            return (MAR_PEERS | LEFT_CENSORED_PEERS)[peer](layers)
    except Exception:  # Each peer has its own exception types. Failures are counted separately.
        return None


def run_peer(peer: str, layers: Layers) -> Layers | None:
    """Return the imputed layers, or None if the peer fails."""
    digest = joblib.hash([np.nan_to_num(x.to_numpy()).tobytes() for x in layers.values()])
    return _run_cached(peer, layers, digest)
