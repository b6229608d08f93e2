"""Similarities, ceilings, cutoffs, pair columns and companion files are inferred from content."""

from itertools import combinations, permutations, product

import numpy as np
import pandas as pd
import pytest
import skbio
import xarray as xr
from hypothesis import given
from hypothesis import strategies as st
from samples import SPECIAL_NAMES, run_r

from gapmend.imputation import InputError
from gapmend.imputation.schema import MissingReason, as_distances
from gapmend.storage import read_distances
from gapmend.storage.formats import writers
from gapmend.storage.formats.distances.taxon_names import escape_taxon_names, unescape_taxon_names

NAMES = [f"g{letter}" for letter in "ABCDEFGHI"]
FILES = [f"{name}.fna" for name in NAMES]
IDS = [str(2401 + 7 * index) for index in range(len(NAMES))]


def simulate_distances(seed=0, noise=0.02, count=9):
    """Return noisy distances on a clock-like tree, with a maximum of 0.19."""
    rng, values = np.random.default_rng(seed), np.zeros((count, count))
    clades = [[index] for index in range(count)]
    for height in np.sort(rng.uniform(0.1, 1, count - 1)):
        first, second = (clades.pop(rng.integers(len(clades))) for _ in range(2))
        values[np.ix_(first, second)] = height
        clades.append(first + second)
    values *= np.exp(rng.normal(0, noise, values.shape))
    return ((values + values.T) * 0.1913 / values.max()).round(6)


DISTANCES = simulate_distances()
IS_FAR = np.sort(DISTANCES[np.triu_indices(9, 1)])[-4] <= DISTANCES  # 4 pairs
CENSORED = np.where(IS_FAR, np.inf, DISTANCES)
COUNTS = (DISTANCES * 2000).round()


def format_phylip(values, names=NAMES, format_spec=".6f", *, lower=False):
    rows = (
        "\t".join([name, *(f"{x:{format_spec}}" for x in row[: index if lower else None])])
        for index, (name, row) in enumerate(zip(names, values, strict=True))
    )
    return f"{len(names)}\n" + "\n".join(rows) + "\n"


def format_csv(values, names=NAMES):
    return pd.DataFrame(values, names, names).to_csv()


def format_pairs(template, header="", *, names=NAMES, values=DISTANCES, order="triangle"):
    indices = range(len(names))
    pairs = {
        "triangle": combinations(indices, 2),
        "directed": permutations(indices, 2),
        "square": product(indices, indices),
    }[order]
    rows = [
        template.format(
            a=names[i], b=names[j], d=x, s=1 - x, p=100 - 100 * x, n=900 + 7 * i + j, i=i, j=j
        )
        for i, j in pairs
        if np.isfinite(x := values[i, j])
    ]
    return "\n".join([header] * bool(header) + rows) + "\n"


def assert_distances(actual, expected, names=NAMES, atol=1e-9):
    """In ``expected``, infinity is a right-censored pair, and NaN any other missing pair."""
    assert sorted(actual["taxon"].values) == sorted(names)
    actual = actual.sel(taxon=names, taxon_b=names)
    is_far = actual["reason"].isin([MissingReason.TOO_FAR, MissingReason.TOO_FAR_OR_NO_OVERLAP])
    np.testing.assert_allclose(np.where(is_far, np.inf, actual), expected, atol=atol)


SKANI_HEADER = "Ref_file\tQuery_file\tANI\tAlign_fraction_ref\tRef_name\tQuery_name"
NO_DIAGONAL = np.where(np.eye(9), np.nan, 1)
LAYOUTS = {
    "fraction similarities": (format_csv(np.where(IS_FAR, 0, 1 - DISTANCES)), CENSORED),
    "percent identities": (format_csv(100 - 100 * DISTANCES), DISTANCES),
    "identities with a blank diagonal": (format_csv((1 - DISTANCES) * NO_DIAGONAL), DISTANCES),
    "identities in PHYLIP": (format_phylip(100 - 100 * DISTANCES, lower=True), DISTANCES),
    "Clustal identities": (
        "#\n#  Percent Identity  Matrix\n#\n\n"
        + "".join(
            f"  {index + 1}: {name}  {'  '.join(f'{x:.4f}' for x in 100 - 100 * row)}\n"
            for index, (name, row) in enumerate(zip(NAMES, DISTANCES, strict=True))
        ),
        DISTANCES,
    ),
    "ceiling of 1": (format_csv(np.where(IS_FAR, 1, DISTANCES)), CENSORED),
    "ceiling of 3": (format_phylip(np.where(IS_FAR, 3, 13 * DISTANCES)), 13 * CENSORED),
    "ceiling of 5": (format_csv(np.where(IS_FAR, 5, 23 * DISTANCES)), 23 * CENSORED),
    "ceiling of 0.75": (format_csv(np.where(IS_FAR, 0.75, 3 * DISTANCES)), 3 * CENSORED),
    "isolated ceiling": (format_csv(np.where(IS_FAR, 34.538776, DISTANCES)), CENSORED),
    "ceiling of counts": (
        format_csv(np.where(IS_FAR, 999, COUNTS)),
        np.where(IS_FAR, np.inf, COUNTS),
    ),
    "Jaccard distances up to 1": (format_csv(x := np.where(IS_FAR, 1, 5 * DISTANCES)), x),
    "counts up to 3": (format_phylip(x := np.ceil(15 * DISTANCES)), x),
    "ultrametric tree": (
        format_phylip(x := simulate_distances(noise=0) * 2 / 0.1913, format_spec=".9f"),
        x,
    ),
    "large distances": (format_pairs("{a} {b} {d}", values=(x := 500 * DISTANCES)), x),
    "identity pairs": (format_pairs("{a}\t{b}\t{p:.4f}", values=CENSORED), CENSORED),
    "fraction pairs": (format_pairs("{a},{b},{s}", order="directed"), DISTANCES),
    "skani -E": (
        format_pairs("{a}\t{b}\t{p:.4f}\t80.5\tchr {a}\tchr {b}", SKANI_HEADER, values=CENSORED),
        CENSORED,
    ),
    "skani -E -i": (
        format_pairs("all.fa\tall.fa\t{p:.4f}\t80.5\t{a}\t{b}", SKANI_HEADER),
        DISTANCES,
    ),
    "BLAST": (
        format_pairs("{a}\t{b}\t{p:.4f}\t{n}\t3\t0\t1\t{n}\t1\t{n}\t1e-50\t{n}", order="square"),
        DISTANCES,
    ),
    "RAxML": (format_pairs("{a} {b} \t {d}"), DISTANCES),
    "coverage before identity": (
        format_pairs("{a},{b},0.{n},{s}", "query,reference,alignment_coverage,ani"),
        DISTANCES,
    ),
    "counts between names": (
        format_pairs(
            "{a}\t{n}\t{b}\t{n}\t{p}\t1.{n}", "A\tGenes in A\tB\tGenes in B\tMean AAI\tStd AAI"
        ),
        DISTANCES,
    ),
    "family and individual ids": (
        format_pairs(" pop  {a} pop  {b} OT 0.{n}  {s}", " FID1 IID1 FID2 IID2 RT PI_HAT DST"),
        DISTANCES,
    ),
    "indices before names": (
        format_pairs("{i}\t{j}\t{a}\t{b}\t{s}\t0.{n}", "qidx\tridx\tquery\treference\tani\tqcov"),
        DISTANCES,
    ),
    "length before counts": (
        format_pairs("{a} {b} {n} {d:.0f}", values=COUNTS, order="square"),
        COUNTS,
    ),
    "commented header": (
        format_pairs("{a} {b} {p} {n} 99.{n}", "# seq1 seq2 %id nid %match"),
        DISTANCES,
    ),
    "percent signs": (format_pairs("{a},{b},{p}%"), DISTANCES),
    "similarity column name": (format_pairs("{a},{b},{s}", "x,y,similarity"), DISTANCES),
    "BioEdit": (format_csv(1 - DISTANCES).replace(",1.0", ",ID"), DISTANCES),
    "capped counts": (format_csv(np.where(IS_FAR, 400, COUNTS)), np.where(IS_FAR, np.inf, COUNTS)),
    "PHYLIP with a title": ("Distances, by Ann\n\n" + format_phylip(DISTANCES), DISTANCES),
    "counts and lengths": (format_pairs("{a}\t{b}\t{d:.0f}\t{n}\t2000", values=COUNTS), COUNTS),
}


@pytest.mark.parametrize("layout", LAYOUTS)
def test_layout_is_read_without_options(file, layout):
    text, expected = LAYOUTS[layout]
    assert_distances(read_distances(file(text)), expected)


@pytest.mark.parametrize("header", ["", "sample1\tsample2\tsnps", "x\ty\tz"])
@pytest.mark.parametrize("order", ["triangle", "square"])
def test_all_digit_ids_are_names(file, header, order):
    text = format_pairs("{a}\t{b}\t{d:.0f}", header, names=IDS, values=COUNTS, order=order)
    assert_distances(read_distances(file(text)), COUNTS, IDS)


@pytest.mark.parametrize("lower", [False, True])
@pytest.mark.parametrize(
    ("names", "expected"), [(FILES, CENSORED), (NAMES, CENSORED), (FILES, DISTANCES / 20)]
)
def test_skani_distances_are_percentages(file, names, expected, lower):
    text = format_phylip(np.minimum(100 * expected, 100), names, ".2f", lower=lower)
    assert_distances(read_distances(file(text)), expected, names, atol=6e-5)


def test_notes_list_each_conversion(file):
    assert read_distances(file(LAYOUTS["fraction similarities"][0])).attrs["notes"] == [
        "The value 0 is read as too far: 4 pairs.",
        "The values are similarities: distance = 1 - value.",
    ]
    assert read_distances(file(format_csv(DISTANCES))).attrs["notes"] == []
    (note,) = read_distances(file(LAYOUTS["Jaccard distances up to 1"][0])).attrs["notes"]
    assert "--format ceiling" in note


@pytest.mark.parametrize(
    ("text", "option", "keywords", "expected"),
    [
        ("a\tb\t98.5\n", "--format similarity", {"format": "similarity"}, 0.015),
        ("a\tb\t98.5\n", "--format distance", {"format": "distance"}, 98.5),
        ("x,y,similarity\na,b,0.9\n", "--format similarity", {"format": "similarity"}, 0.1),
        (",a,b\na,1,0.9\nb,0.5,1\n", "--format similarity", {"format": "similarity"}, 0.3),
        ("x,y,core,shell\na,b,0.1,0.3\n", "--columns 'core'", {"columns": "shell"}, 0.3),
        ("a b 900 0.25\na c 800 0.5\n", "--columns '3'", {"columns": [1, 2, 4]}, 0.25),
        ("2\na.fa\nb.fa\t100.00\n", "--format skani", {"format": "skani"}, 0),
        (
            format_csv(np.where(IS_FAR, 1, 3 * DISTANCES)),
            "--format ceiling",
            {"format": "ceiling"},
            0,
        ),
    ],
)
def test_ambiguity_error_names_the_option(file, text, option, keywords, expected):
    with pytest.raises(InputError, match=option):
        read_distances(file(text))
    distances = read_distances(file(text), **keywords)
    if keywords.get("format") == "ceiling":
        assert_distances(distances, 3 * CENSORED)
    else:
        assert distances[0, 1] == expected


@pytest.mark.parametrize(
    ("text", "keywords", "message"),
    [
        (",a,b\na,1,-0.4\nb,-0.4,1\n", {}, "correlations"),
        (",a,b\na,0.5,0.1\nb,0.1,0.5\n", {}, "diagonal must be"),
        ("a b 0.2\nb c 0.1\n", {"cutoff": 0.15}, "value 0.2 is beyond cutoff=0.15"),
        ("a b 0.2\n", {"cutoff": -1}, "positive number"),
        ("a b 0.2\n", {"columns": "ani"}, "unknown column 'ani'"),
        ("a b 0.2\n", {"columns": "1,2"}, "columns must be"),
        (
            "a b 250\n",
            {"format": "similarity"},
            "expected percentages or fractions; got the value 250",
        ),
        ("a,b,dist\n1.0,2,5\n2.0,3,6\n", {}, "may be one taxon"),
        ("#query\ta\tb\nc\t0.9\t0.2\nd\t0.8\t0.3\nTotal\t1.7\t0.5\n", {}, "at most 1"),
        (",a,b,c\na,0,0.1,1\nb,0.1,0,1\nc,1,1,1\n", {}, "diagonal must be"),
        ("0\n", {}, "declares 0 taxa"),
        ("0.1\n0.2\t0.3\n", {}, r"no names.*\.id"),
    ],
)
def test_invalid_input_is_rejected(file, text, keywords, message):
    with pytest.raises(InputError, match=message):
        read_distances(file(text), **keywords)


@pytest.mark.parametrize("count", [5, 6, 9, 20])
@pytest.mark.parametrize("template", ["{d}", "{s}", "{p}"])
def test_unlabelled_values_are_never_inverted(file, template, count):
    names, read_count = [f"t{index}" for index in range(count)], 0
    for seed in range(20):
        expected = simulate_distances(seed, count=count)
        text = format_pairs("{a} {b} " + template, names=names, values=expected)
        try:
            assert_distances(read_distances(file(text)), expected, names)
            read_count += 1
        except InputError as error:
            assert "--format similarity" in str(error)
    assert read_count == 20 or count < 9


def test_cutoff_marks_absent_pairs_as_too_far(file):
    path = file(format_pairs("{a} {b} {d}", values=CENSORED))
    without_cutoff = read_distances(path)
    assert_distances(without_cutoff, np.where(IS_FAR, np.nan, DISTANCES))
    assert "--cutoff" in without_cutoff.attrs["notes"][0]
    assert_distances(read_distances(path, cutoff=0.19), CENSORED)
    blank_path = file(format_csv(np.where(IS_FAR, np.nan, 100 - 100 * DISTANCES)))
    assert_distances(read_distances(blank_path, cutoff=80), CENSORED)


@pytest.mark.parametrize(
    ("rows", "expected"),
    [
        (DISTANCES, DISTANCES),
        (np.tril(DISTANCES), DISTANCES),
        ([row[:index] for index, row in enumerate(COUNTS) if index], COUNTS),
        ([1 - row[: index + 1] for index, row in enumerate(DISTANCES)], DISTANCES),
    ],
)
def test_companion_file_supplies_names(file, rows, expected):
    path = file("".join("\t".join(f"{x:g}" for x in row) + "\n" for row in rows), "x.mdist")
    file("".join(f"family\t{name}\n" for name in NAMES), "x.mdist.id")
    assert_distances(read_distances(path), expected)
    file("#FID\tIID\n" + "".join(f"{name}\t1\n" for name in NAMES), "x.mdist.id")
    assert_distances(read_distances(path), expected, [f"{name}_1" for name in NAMES])
    file("a\nb\n", "x.mdist.id")
    with pytest.raises(InputError, match=r"x\.mdist\.id has 2 names"):
        read_distances(path)


@given(name=st.text(" %20D=+-@,;'\"#\t\n\u00a0aü", min_size=1))
def test_escaping_is_reversible(name):
    (escaped,) = escape_taxon_names([name])
    assert escaped.split() == [escaped]
    assert not any(cell.startswith((*'=+-@"',)) for cell in escaped.replace(";", ",").split(","))
    assert unescape_taxon_names([escaped]) == [name]


def test_unescaped_names_are_not_decoded(file):
    names = ["a%20b", "%3D1", "50%", "a_b", "'=x", "a%41%", "%", "a%2", "x%%"]
    assert_distances(read_distances(file(format_phylip(DISTANCES, names))), DISTANCES, names)


def test_skbio_and_r_accept_escaped_names(file):
    names = [*(name for name in SPECIAL_NAMES if name != "NA"), "Homo sapiens #1"]
    expected = as_distances(pd.DataFrame(DISTANCES, names, names))
    path = file(b"".join(writers.format_phylip(expected)), "distances.phy")
    xr.testing.assert_equal(read_distances(path), expected)
    matrix = skbio.DistanceMatrix.read(str(path), format="phylip_dm")
    assert unescape_taxon_names(matrix.ids) == names
    script = """d <- as.matrix(read.table(args[1], skip = 1, row.names = 1))
        writeLines(ape::nj(as.dist(d))$tip.label)"""
    assert unescape_taxon_names(run_r(script, path).splitlines()) == names
