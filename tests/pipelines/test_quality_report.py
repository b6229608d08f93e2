"""Quality control in the summary and the report."""

import base64
import json
from itertools import combinations
from pathlib import Path
from xml.etree import ElementTree

import dask.array as da
import numpy as np
import pandas as pd
import pytest
import xarray as xr

from gapmend.pipelines.reporting.figures.points import draw_point_labels
from gapmend.pipelines.reporting.figures.style import create_panels
from gapmend.pipelines.reporting.omics import figures
from gapmend.pipelines.reporting.omics.layer_values import read_layer_values

MARKUP = "_<script>$x$"
TEXT_BOXES = """[...document.querySelectorAll("text")].map(x => x.getBoundingClientRect())
    .map(x => [x.left, x.top + 0.2 * x.height, x.right, x.bottom - 0.2 * x.height])"""

LINE_COUNTS = """cells => cells.map(cell => {
    const range = new Range();
    range.selectNodeContents(cell);
    return range.getClientRects().length;
})"""


def simulate_values(feature_count, sample_count):
    rng = np.random.default_rng(0)
    return rng.normal(20, 2, (feature_count, 1)) + rng.normal(0, 0.2, (feature_count, sample_count))


def make_layer(values, imputed, **groupings):
    coords = {name: ("sample", levels) for name, levels in groupings.items()}
    coords["sample"] = [f"{MARKUP}{n}" for n in range(values.shape[1])]
    coords["excluded"] = ("feature", np.zeros(len(values), bool))
    cell = ("feature", "sample")
    return xr.Dataset({"value": (cell, values), "imputed": (cell, imputed)}, coords)


def simulate_differential_table(count, contrasts):
    rng = np.random.default_rng(0)
    changes, p = rng.normal(size=count), rng.uniform(0.1, 1, count)
    p[:4] = 0, 1e-300, 1e-5, np.nan
    lower, upper = changes - 1, changes + 1
    lower[2], upper[3:5] = -np.inf, np.inf
    columns = {"log2_fold_change": changes, "lower": lower, "upper": upper, "p": p, "q": p}
    table = pd.DataFrame({"feature": [f"{MARKUP}{n}" for n in range(count)], **columns})
    return pd.concat([table.assign(contrast=name) for name in contrasts])


def get_texts(svg):
    return [x.text for x in ElementTree.fromstring(svg).iterfind(".//{*}text")]


def check_layout(browser, svg):
    """Check that no texts overlap, and that all are inside the figure."""
    page = browser.new_page(offline=True)
    page.set_content(svg[svg.index(b"<svg") :].decode())
    boxes, frame = np.array(page.evaluate(TEXT_BOXES)), page.locator("svg").bounding_box()
    page.close()
    positions = boxes.reshape(-1, 2) - [frame["x"], frame["y"]]
    assert (positions >= 0).all() and (positions <= [frame["width"], frame["height"]]).all()
    for a, b in combinations(boxes, 2):
        assert (np.maximum(a[:2], b[:2]) >= np.minimum(a[2:], b[2:])).any()


def test_warnings_are_in_all_outputs(gapmend, browser, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    values = 2 ** (simulate_values(200, 8) + np.repeat([0, 1], 4))
    values[::2, 0] = np.nan
    names = [MARKUP, *"abcdefg"]
    pd.DataFrame(values, columns=names).add_prefix("P12345_" * 40, axis=0).to_csv("x.csv")
    design = {"sample": names, "condition": [MARKUP, "B", "C", "C"] * 2, "batch": [*"ppppqqqq"]}
    pd.DataFrame(design).to_csv("design.csv", index=False)
    stdout = gapmend("omics x=x.csv --design design.csv --contrast C:B --method knn -o out")
    summary = json.loads(Path("out/summary.json").read_text())
    layer, cautions = summary["layers"]["x"], summary["cautions"]
    assert layer["normalisation"]["median_spread"] == pytest.approx(1, abs=0.1)
    assert not layer["normalisation"]["is_normalised"]
    assert [x["sample"] for x in layer["outlier_samples"]] == [MARKUP]
    assert "normalise the table" in cautions[0] and f"values in '{MARKUP}'" in cautions[1]
    page = browser.new_page(offline=True)
    page.goto(Path("out/report.html").resolve().as_uri())
    assert page.locator(".warning").all_inner_texts() == cautions
    assert all(text in stdout for text in cautions)
    paragraphs = page.locator("p").all_inner_texts()
    assert paragraphs[:2] == cautions[:2] and paragraphs[2].startswith("x, C:B: ")
    assert "leave its condition blank" in cautions[1]
    assert MARKUP in page.locator("td").all_inner_texts() and not page.locator("script").count()
    assert page.evaluate("document.documentElement.scrollWidth <= innerWidth")
    assert page.locator("img").first.get_attribute("alt") == "x: differential abundance"
    svg = base64.b64decode(page.get_by_alt_text("x: samples").get_attribute("src").split(",")[1])
    texts = get_texts(svg)
    assert texts.count(MARKUP) == 5  # the outlier in both rows, the condition, and two PCAs
    assert {"Samples by condition", "Samples by batch", "PCA after imputation", "q"} <= set(texts)
    check_layout(browser, svg)


def test_complete_table_report(gapmend, browser, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    names, genes = list("abcdef"), [f"RPS{n}A" for n in range(50)]
    table = pd.DataFrame(simulate_values(50, 6), columns=names).assign(gene=genes)
    table.add_prefix("<b>P12345;" * 30, axis=0).to_csv("x.csv", index_label="id")
    design = {"sample": names, "condition": [*"AAABBB"], "age": [31, 52, 47, 38, 60, 44]}
    pd.DataFrame(design).to_csv("design.csv", index=False)
    gapmend("omics x=x.csv --design design.csv --contrast B:A -o out")
    text = json.loads(Path("out/summary.json").read_text())["methods_text"]
    assert "no value was imputed" in text and "adjusted for age" in text
    assert not any(x in text for x in ("were imputed", "imputation", "detection", "permutations"))
    page = browser.new_page(offline=True, viewport={"width": 1200, "height": 800})
    page.goto(Path("out/report.html").resolve().as_uri())
    line_counts = page.locator("td", has_text="RPS").evaluate_all(LINE_COUNTS)
    assert set(line_counts) == {1} and not page.locator("b").count()


@pytest.mark.parametrize("sample_count", [12, 13])
def test_pca_names_few_samples(browser, sample_count):
    values = simulate_values(100, sample_count)
    names = [f"s{n}" for n in range(sample_count)]
    (figure,) = figures._draw_layer("x", make_layer(values, values < 0).assign_coords(sample=names))
    assert set(names) & set(get_texts(figure.svg)) == set(names if sample_count == 12 else [])
    check_layout(browser, figure.svg)


def test_label_that_would_cover_markers_is_omitted():
    _, (axes,) = create_panels(3)
    axes.plot(*np.random.default_rng(0).uniform(size=(2, 5000)), "o")
    axes.set(xlim=(0, 2), ylim=(0, 1))
    draw_point_labels(axes, np.array([[0.5, 1.5], [0.5, 0.5]]), ["crowded", "isolated"])
    assert [text.get_text() for text in axes.texts] == ["isolated"]


def test_volcano_prefers_gene_names():
    table = simulate_differential_table(20, ["B:A"]).assign(gene=["RPS27A", *[""] * 19])
    (figure,) = figures._draw_contrasts("x", table, max_count=1)
    texts = get_texts(figure.svg)
    assert {"RPS27A", f"{MARKUP}1"} <= set(texts) and f"{MARKUP}0" not in texts


def test_many_samples_and_batches(browser):
    values = simulate_values(60, 2000)
    values[:, :20] += 2
    batches = np.array(["", *(f"plate {n % 50}" for n in range(1999))])
    (figure,) = figures._draw_layer("x", make_layer(values, values < 0, batch=batches))
    texts = get_texts(figure.svg)
    assert len(figure.svg) < 150_000 and "PCA after imputation" not in texts
    assert any(x.startswith(MARKUP) for x in texts) and texts[-1].endswith(" more")
    check_layout(browser, figure.svg)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(
    ("values", "figure_count"),
    [
        (simulate_values(100, 2), 1),
        (simulate_values(1, 3), 1),
        (np.ones((3, 4)), 1),
        (simulate_values(5, 1), 0),
        (np.full((3, 4), np.nan), 0),
    ],
)
def test_degenerate_layers(values, figure_count):
    assert len(list(figures._draw_layer("x", make_layer(values, values < 0)))) == figure_count


def test_large_layer_is_read_in_part(monkeypatch):
    monkeypatch.setattr("gapmend.imputation.chunks.CHUNK_CELLS", 320)
    values, chunks_read = simulate_values(3200, 10), []
    chunked = da.from_array(values, (32, -1)).map_blocks(
        lambda x: chunks_read.append(x) or x, meta=values[:0]
    )
    actual, expected = (read_layer_values(make_layer(x, values < 0)) for x in (chunked, values))
    np.testing.assert_array_equal(actual.values, expected.values)
    assert actual.values.size == 320 and len(chunks_read) == 16


@pytest.mark.filterwarnings("error")
def test_volcano_marks_on_off_features(browser):
    table = simulate_differential_table(20_000, [f"{MARKUP}:A", "C:A"])
    (figure,) = figures._draw_contrasts("x", table, max_count=1)
    expected = {f"{MARKUP}:A", f"{MARKUP}0", "q < 0.05 (2)", "q ≥ 0.05 (19,995)"}
    expected |= {"on/off, q < 0.05 (1)", "on/off, q ≥ 0.05 (1)", "−log10 p (capped at 50)"}
    assert expected <= set(get_texts(figure.svg)) and len(figure.svg) < 100_000
    assert "the first 1 of 2 contrasts" in figure.caption
    check_layout(browser, figure.svg)
    assert not list(figures._draw_contrasts("x", table.assign(p=np.nan), max_count=1))
