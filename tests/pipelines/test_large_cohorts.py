"""The omics command, with the size limits lowered so that the demo's cohort is chunked."""

from pathlib import Path

import dask.array
import mudata
import numpy as np
import pandas as pd

from gapmend.imputation import impute_omics
from gapmend.pipelines.jobs.omics import job
from gapmend.storage import open_store, read_layer

ARGUMENTS = (
    "omics mrna=mrna.tsv mirna=transposed.csv --network mirna:mrna --draws 1 --fill-samples "
    "--design conditions.csv --contrast B:A --export parquet,h5mu -o "
)


def test_chunked_job_bounds_reads_and_matches_python_api(demo, gapmend, tiny_limits, monkeypatch):
    read_layer("mirna.tsv").to_pandas().T.iloc[2:].to_csv("transposed.csv")
    layers = {"mrna": read_layer("mrna.tsv"), "mirna": read_layer("transposed.csv")}
    samples = layers["mrna"]["sample"].values
    design = pd.DataFrame({"condition": np.resize(["A", "B"], len(samples))}, samples)
    design.to_csv("conditions.csv")
    tiny_limits()
    expected = impute_omics(layers, draws=1, fill_samples=True)
    sizes, compute = [], dask.array.Array.compute

    def record_size(array, **options):
        sizes.append(array.size)
        return compute(array, **options)

    with monkeypatch.context() as patch:
        patch.setattr(dask.array.Array, "compute", record_size)
        gapmend(ARGUMENTS + "local")
        assert 0 < max(sizes) <= layers["mrna"].size / 3
        # After imputation, the client of a cluster computes no cell.
        stages = job.STAGES._replace(analyse=lambda *x: sizes.clear() or job.analyse_cohort(*x))
        patch.setattr(job, "STAGES", stages)
        gapmend(ARGUMENTS + "workers --workers 1")
        assert not sizes

    store, exported = open_store("local/store.zarr"), mudata.read_h5mu("workers/cohort.h5mu")
    for name, result in expected.items():
        for key in ("value", "imputed", "lower", "upper", "deviation", "draws", "weight"):
            np.testing.assert_array_equal(store[name][key], result[key])
        for file, key in {"tsv": "value", "parquet": "value", "draw1.tsv": "draws"}.items():
            np.testing.assert_array_equal(
                read_layer(f"workers/{name}.{file}"), result[key].squeeze()
            )
        np.testing.assert_array_equal(exported[name].X.T, result["value"])
        cells = pd.read_table(f"local/{name}.imputed.tsv", float_precision="round_trip")
        np.testing.assert_array_equal(cells["upper"], result["upper"].values[result["imputed"]])
        np.testing.assert_array_equal(
            cells["feature_number"] - 1, result["imputed"].values.nonzero()[0]
        )
    for table in Path("workers").glob("*.tsv"):
        assert table.read_bytes() == Path("local", table.name).read_bytes()
