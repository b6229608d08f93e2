"""The report of a cohort with many layers."""

from xml.etree import ElementTree

import numpy as np
import xarray as xr

from gapmend.pipelines.reporting.omics.figures import draw_figures
from gapmend.storage import open_store


def test_overview_has_every_layer_and_details_of_those_with_outliers(gapmend, tmp_path):
    rng, arguments = np.random.default_rng(0), []
    for index in range(8):
        values = rng.normal(20, 2, (60, 1)) + rng.normal(0, 0.2, (60, 10))
        values[: index % 7, 1] = np.nan
        values[:45, 0] += np.nan if index == 7 else 0
        table = xr.DataArray(values).to_pandas().add_prefix("s").add_prefix("f", axis=0)
        table.to_csv(path := tmp_path / f"{index}.csv")
        arguments.append(f"x{index}={path}")
    gapmend(f"omics {' '.join(arguments)} --method knn -o {tmp_path}/out")
    figures = {x.title: x.svg for x in draw_figures(open_store(tmp_path / "out/store.zarr"))}
    texts = [
        x.text
        for x in ElementTree.fromstring(figures["Overview of the layers"]).iterfind(".//{*}text")
    ]
    assert texts == [f"x{index}" for index in range(8)]
    assert [x for x in figures if x.endswith(": samples")] == [f"x{n}: samples" for n in (7, 6)]
