"""Stores that were written once, from simulated data, open in every later release.

format-1 is from commit ad0f795, and format-1-release from the release, commit 8141ba9.
"""

import tarfile
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from gapmend.pipelines import load_model
from gapmend.pipelines.reporting.report import render_file
from gapmend.storage import open_store, read_distances, read_layer
from gapmend.storage.stores.result_store import FORMAT_VERSION

CONTENTS = {
    "omics/mrna": "value imputed lower upper deviation draws weight detection_limit feature_note "
    "sparse_feature sparse_sample excluded sample_id",
    "phylo/distances": "distance imputed lower upper reason group unplaced hidden recovered "
    "pairwise sites states gene_of_site coverage weight",
    "phylo/branches": "tree stability length size taxa shift",
}


def extract_archive(name, directory):
    with tarfile.open(Path(__file__).with_name("stores") / f"format-{name}.tar.gz") as archive:
        archive.extractall(directory, filter="data")


@pytest.mark.parametrize("archive", [*range(1, FORMAT_VERSION + 1), "1-release"])
def test_archived_store_opens_whole(tmp_path, archive):
    extract_archive(archive, tmp_path)
    stores = {x.name: open_store(x / "store.zarr").load() for x in tmp_path.iterdir()}
    for path, names in CONTENTS.items():
        job, group = path.split("/")
        assert set(names.split()) <= set(stores[job][group].variables)
    written = {
        "omics": ("mirna/value", read_layer(tmp_path / "omics/mirna.tsv")),
        "phylo": ("distances/distance", read_distances(tmp_path / "phylo/distances.phy")),
        "study": ("results/nrmse", pd.read_table(tmp_path / "study/results.tsv")["nrmse"]),
    }
    for job, (variable, expected) in written.items():
        np.testing.assert_allclose(stores[job][variable], expected, rtol=1e-14)
    assert stores["phylo"]["trees/newick"].values[0] == (tmp_path / "phylo/tree.nwk").read_text()
    annotated_tree = b"".join(render_file(stores["phylo"], "annotated_tree.nex"))
    assert annotated_tree.count(b"[&coverage=") == stores["phylo"]["distances"].sizes["taxon"]
    assert set(stores["omics"]["mrna/feature_note"].values.flat) == {"é"}
    assert stores["omics"]["network"].sizes["edge"] == len(
        pd.read_table(tmp_path / "omics/network.tsv")
    )


def test_archived_model_imputes_as_it_did(tmp_path):
    """The model has a detection curve, stated limits, batches, covariates and prior links."""
    extract_archive("1-model", tmp_path)
    layers = {name: read_layer(tmp_path / f"new_{name}.csv") for name in ("mrna", "mirna")}
    cohort = load_model(tmp_path / "store.zarr").transform(layers)
    for name in layers:
        expected = read_layer(tmp_path / f"expected_{name}.csv")
        assert cohort[name]["imputed"].any()
        np.testing.assert_allclose(cohort[name]["value"], expected, atol=0.02)
