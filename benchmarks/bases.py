"""Error and speed of the bases against their R implementations, at equal settings and masks.

python benchmarks/bases.py DATA/omics/cohorts [BASE ...]
"""

import sys
import tempfile
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
from measuring import mask_random, read_cohort, run_r, time_call

from gapmend.imputation import impute_omics
from gapmend.imputation.evaluation.scores import compute_nrmse
from gapmend.imputation.registry import BASES

# No setting was tuned on these, except that cnv showed the need for lls's initial estimate.
LAYERS = [("gbm55", "mirna"), ("gbm55", "mrna"), ("gbm55", "cnv"), ("gbm100", "mirna")]
EXTRA_LAYERS = {"knn": [("cptac_colon", "mrna")], "lls": [("cptac_colon", "mirna")]}


def compare_with_r(base: str, ground_truth: pd.DataFrame, rate: float) -> dict[str, float]:
    observed = mask_random({"x": ground_truth}, rate, seed=1)
    result, seconds = time_call(partial(impute_omics, observed, base), repeats=5)
    with tempfile.NamedTemporaryFile() as file:
        observed["x"].to_numpy().tofile(file.name)
        setting = result["x"].attrs[BASES[base].parameter_name]
        (peer_seconds,) = run_r("bases.R", base, setting, len(ground_truth), file.name)
        peer_values = np.fromfile(file.name).reshape(ground_truth.shape)
    mask = observed["x"].isna().values
    error = compute_nrmse(ground_truth.values, result["x"]["value"].values, mask)
    peer_error = compute_nrmse(ground_truth.values, peer_values, mask)
    errors = {"nrmse": error, "r_nrmse": peer_error, "error_ratio": error / peer_error}
    times = {"seconds": seconds, "r_seconds": peer_seconds, "speedup": peer_seconds / seconds}
    return {"setting": setting} | errors | times


if __name__ == "__main__":
    for name in sys.argv[2:] or ("knn", "svd", "bpca", "lls"):
        rows = {}
        for cohort, layer in LAYERS + EXTRA_LAYERS.get(name, []):
            table = read_cohort(Path(sys.argv[1], cohort))[layer]
            rows |= {(cohort, layer, x): compare_with_r(name, table, x) for x in (0.05, 0.2)}
        print(f"\n{name}\n{pd.DataFrame(rows).T.round(4).to_string()}", flush=True)
