"""Each real file, compared with an independent reference parser."""

import gzip
import re

import numpy as np
import pandas as pd
import pytest

from gapmend.imputation import InputError
from gapmend.storage import read_distances, read_layer, read_prior, read_targets

# Each file: the text after which its values start, their shape, and the missing-value sentinel.
MATRICES = {
    "dambe_katydids24.dis": ("24", "lower", None),
    "dambe_utf16_201.dis.gz": ("201", "lower", None),
    "fastani_lower.matrix": ("5", "lower", None),
    "iqtree_raxml59.mldist": ("59", "square", 9),
    "mash_dist_table.tsv": ("\n", "square", 1),
    "mash_triangle.txt": ("16", "lower", 1),
    "mega_humans15.meg": ("#South_Amerind", "lower", None),
    "mega_mammals6.meg": ("#Perissodactyla", "lower", None),
    "mega_mtdna70.meg": ("[70] #", "lower", None),
    "nexus_lower10_cr.nex": ("matrix", "lower", None),
    "nexus_woodmouse15.nxs": ("triangle=both;", "square", None),
    "phylip_lower14.dist": ("14", "lower", None),
    "phylip_lower_wrapped.dist": ("20", "lower", None),
    "phylip_square5.dist": ("5", "square", None),
    "phylip_square_wrapped.dist": ("20", "square", None),
    "skani_lower.txt": ("4", "lower", 0),
    "skani_square.txt": ("4", "square", 0),
}
PAIR_TABLES = ["fastani_pairs.tsv", "mash_dist.tsv", "mash_dist_reads.tsv", "skani_pairs.tsv"]
# Each file: options for pandas, and a pattern for its sample column names.
LAYERS = {
    "GSE42872_series_matrix.txt.gz": ({"comment": "!"}, "^GSM"),
    "cbioportal_data_expression_median.txt": ({}, "^TCGA"),
    "diann_report.pg_matrix.tsv": ({}, r"\.d$"),
    "firehose_KIRC_mirnaseq.data.txt": ({"skiprows": [1]}, r"^TCGA.*\.1$"),
    "firehose_READ_rppa.txt": ({}, "^TCGA"),
    "l1000_v1.2.gct": ({"skiprows": 2}, "^LJP"),
    "maxquant_dotted_proteinGroups.txt": ({}, "^LFQ"),
    "maxquant_proteinGroups.txt": ({}, "^LFQ"),
    "maxquant_ubilength_proteinGroups.txt.gz": ({}, "^LFQ"),
    "metabolomics_targeted_lcms.csv": ({"sep": ","}, "^cmpd"),
    "p100_v1.3.gct": ({"skiprows": [0, 1, *range(3, 22)]}, "^PM7"),
    "xena_KIRC_miRNA_GA_gene.tsv": ({}, "^TCGA"),
}
CASES = [
    *("fragpipe-protein", "diann-precursors", "diann-long", "olink-long", "mzmine-quant"),
    *("metaboanalyst-label-row", "metaboanalyst-label-column", "r-samples-in-rows"),
    *("illumina-detection", "genomestudio-profile", "maxquant-silac"),
]


def test_every_real_file_is_covered(data):
    actual = {
        path.name
        for directory in ("phylo/formats", "omics/raw")
        for path in (data / directory).iterdir()
    }
    tested_separately = {
        "dambe_two_matrices7.dis",
        "nexus_layouts8.nex",
        "metabolomics_cachexia.csv",
    }
    assert actual == {*MATRICES, *PAIR_TABLES, *LAYERS, *tested_separately, "SOURCE.txt"}


@pytest.mark.parametrize("name", MATRICES)
def test_matrices(data, name):
    (start, shape, sentinel), path = MATRICES[name], data / "phylo/formats" / name
    text = (
        gzip.decompress(path.read_bytes()).decode("utf-16") if "utf16" in name else path.read_text()
    )
    tokens = re.sub(r"\[.*?]", "", text.partition(start)[2]).partition(";")[0].split()
    cells = [token for token in tokens if re.fullmatch(r"[\d.?]+|NA", token)]
    expected = pd.to_numeric(pd.Series(cells), errors="coerce").to_numpy(float, copy=True)
    expected[expected == sentinel] = np.nan
    expected = 1 - expected / 100 if "ani" in name else expected
    distance = read_distances(path)
    assert all(taxon in text for taxon in distance["taxon"].values)
    values = distance.values
    actual = values[np.tril_indices(len(values), -1)] if shape == "lower" else values.ravel()
    np.testing.assert_allclose(actual, expected, atol=1e-12)


@pytest.mark.parametrize("name", PAIR_TABLES)
def test_pair_tables(data, name):
    path = data / "phylo/formats" / name
    rows = pd.read_csv(path, sep="\t", header=None, skiprows=int("skani" in name))
    distance = read_distances(path).to_pandas()
    expected = distance * np.nan
    for a, b, value in rows.iloc[:, :3].replace(r"^\./", "", regex=True).values:
        value = 1 - value / 100 if "ani" in name else np.nan if value == 1 else value
        expected.loc[a, b] = expected.loc[b, a] = value
    np.testing.assert_allclose(
        distance, expected.mask(np.eye(len(expected), dtype=bool), 0), atol=1e-12
    )


def test_multiple_matrices_are_rejected_but_read_separately(data, file):
    directory = data / "phylo/formats"
    with pytest.raises(InputError, match="second matrix"):
        read_distances(directory / "dambe_two_matrices7.dis")
    with pytest.raises(InputError, match="10 DISTANCES blocks"):
        read_distances(directory / "nexus_layouts8.nex")
    head, *blocks = (directory / "nexus_layouts8.nex").read_text().split("begin distances;")
    for block in blocks:
        text = f"{head}begin distances;{block}"
        if "triangle=both" in block:  # The synthetic square matrices are not symmetric.
            with pytest.raises(InputError, match="not symmetric"):
                read_distances(file(text))
        else:
            cells = np.triu_indices(8, 1) if "upper" in block[:60] else np.tril_indices(8, -1)
            assert read_distances(file(text)).values[cells].tolist() == list(range(1, 29))


@pytest.mark.parametrize("name", LAYERS)
def test_layers(data, name):
    (options, samples), path = LAYERS[name], data / "omics/raw" / name
    table = pd.read_csv(path, index_col=0, float_precision="round_trip", **{"sep": "\t"} | options)
    expected = table.filter(regex=samples)
    if "maxquant" in name:
        flagged = (table.filter(regex="Reverse|ontaminant|identified.by") == "+").any(axis=1)
        expected = expected.mask((expected == 0).values & ~flagged.values[:, None])
    expected = expected.T if "metabolomics" in name else expected
    layer = read_layer(path)
    np.testing.assert_array_equal(layer, expected)
    assert layer["feature"].values.tolist() == expected.index.astype(str).tolist()
    assert all(a in b for a, b in zip(layer["sample"].values, expected.columns, strict=True))


def test_cachexia_retains_duplicate_sample_id(data):
    path = data / "omics/raw/metabolomics_cachexia.csv"
    expected = pd.read_csv(path, index_col=0, float_precision="round_trip").iloc[:, 2:].T
    for layer in (read_layer(path), read_layer(path, annotations="Muscle loss*")):
        np.testing.assert_array_equal(layer, expected)
        assert layer["sample"].values.tolist() == expected.columns.tolist()
        assert layer["sample"].values.tolist().count("NETL_019_V1") == 2


@pytest.mark.parametrize("case", CASES)
def test_program_layouts_match_expected_tables(data, case):
    paths = sorted((data / "cases" / case).iterdir(), key=lambda path: path.stem != "expected")
    expected, actual = map(read_layer, paths)
    np.testing.assert_array_equal(actual, expected)
    for axis in ("feature", "sample"):
        assert actual[axis].values.tolist() == expected[axis].values.tolist()


@pytest.mark.parametrize("name", [x for x in LAYERS if not re.search("gct|GSE|lcms", x)])
def test_layer_dialect_variants(data, file, name):
    path = data / "omics/raw" / name
    table = pd.read_csv(path, sep="\t", header=None, dtype=str, keep_default_na=False)[:300]
    expected = read_layer(file(text := table.to_csv(sep="\t", header=False, index=False)))
    semicolons = table.to_csv(sep=";", header=False, index=False)
    for variant in (semicolons, text.lower(), text.upper(), "Title\n" + text.replace("\n", "\n\n")):
        np.testing.assert_array_equal(read_layer(file(variant)), expected)


def test_priors(data):
    def read_reference(name):
        return pd.read_csv(data / "omics/priors" / name, sep="\t", keep_default_na=False)

    links = read_prior(data / "omics/priors/string_links.tsv.gz")
    assert links.values.tolist() == [
        [a, b, x / 1000] for a, b, x in read_reference("string_links.tsv.gz").values
    ]
    supported = read_reference("mirtarbase.tsv.gz").query("~`Support Type`.str.startswith('Non')")
    for name, table in [
        ("mirtarbase.tsv.gz", supported[["miRNA", "Target Gene"]]),
        ("targetscan.tsv.gz", read_reference("targetscan.tsv.gz")),
    ]:
        actual = read_targets(data / "omics/priors" / name)
        assert set(map(tuple, actual.values)) == set(map(tuple, table.values))
