"""The sparse form of a distance matrix, and the readers' paths for large files."""

import tracemalloc

import numpy as np
import pandas as pd
import pytest
import scipy.sparse
import xarray as xr

from gapmend.imputation import InputError
from gapmend.imputation.pair_schema import as_pairs, expand_pairs, get_unlisted_reasons
from gapmend.imputation.schema import MissingReason, as_distances
from gapmend.storage.formats.distances import read_distances, read_pairs
from gapmend.storage.formats.phylo_input import read_phylo_input

SKANI_HEADER = "Ref_file\tQuery_file\tANI\tAlign_fraction_ref\tRef_name\tQuery_name"


def simulate_matrix(count, missing=0.3):
    rng = np.random.default_rng(0)
    points = rng.random((count, 3))
    values = (np.abs(points[:, None] - points).max(axis=2) / 5).round(4)
    is_missing = np.triu(rng.random(values.shape) < missing, 1)
    names = [f"t{index}" for index in range(count)]
    return pd.DataFrame(np.where(is_missing | is_missing.T, np.nan, values), names, names)


def format_rows(matrix, template):
    entries = matrix.stack(future_stack=True).dropna().items()
    return [
        template.format(a=a, b=b, d=d, ani=f"{100 - 100 * d:.2f}", comma=str(d).replace(".", ","))
        for (a, b), d in entries
    ]


@pytest.fixture
def small_chunks(monkeypatch):
    monkeypatch.setattr("gapmend.storage.filesystem.streams.CHUNK_BYTES", 2000)


@pytest.mark.usefixtures("small_chunks")
@pytest.mark.parametrize(
    ("header", "template"),
    [
        (SKANI_HEADER, "./{a}\t{b}\t{ani}\t90\tcontig {a}\tcontig {b}"),
        ("", "{a}\t{b}\t{d}\t0\t456/1000"),
        ("a,b,identity", "{a},{b},{ani}%"),
        ("a;b;distance", "{a};{b};{comma}"),
        ("", "{a} {b}\t{d}"),
        ("distance,a,b", "{d},{a},{b}"),
    ],
)
def test_pair_table_is_read_in_chunks(file, header, template):
    matrix = simulate_matrix(30)
    path = file("\r\n".join([header, *format_rows(matrix, template)]))
    assert path.stat().st_size > 3 * 2000
    actual = read_distances(path).to_pandas()
    np.testing.assert_allclose(actual.loc[matrix.index, matrix.index], matrix, atol=1e-12)


@pytest.mark.usefixtures("small_chunks")
@pytest.mark.parametrize("blank_index", [0, 340])
@pytest.mark.parametrize(
    ("row", "message"),
    [
        ("t1,t2,x", "'x' is not a number"),
        ("t29,t29,1", "different value"),
        ("t1,,1", "name is empty"),
    ],
)
def test_error_in_a_later_chunk_names_its_line(file, blank_index, row, message):
    lines = ["a,b,distance", *format_rows(simulate_matrix(30), "{a},{b},{d}")]
    lines.insert(blank_index, "")
    lines.insert(350, row)
    with pytest.raises(InputError, match=f"line 351: .*{message}"):
        read_pairs(file("\n".join(lines)))


def test_large_pair_table_stays_sparse(file):
    count = 20_001
    path = file("a,b,ANI\n" + "".join(f"g{i},g{i + 1},99\n" for i in range(count - 1)))
    tracemalloc.start()
    pairs = read_phylo_input(path)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < count**2 / 10
    assert dict(pairs.sizes) == {"taxon": count, "pair": count - 1}
    assert pairs.attrs["unlisted_reason"] == MissingReason.TOO_FAR
    assert "An absent row is read as too far: 199,990,000 pairs." in pairs.attrs["notes"]
    with pytest.raises(InputError, match=r"20,001 taxa are past the limit .* use read_pairs"):
        read_distances(path)


def test_unlisted_pairs_of_a_search_have_two_reasons(file):
    pairs = read_pairs(file("query,reference,ANI\nq1,r1,99\nq2,r2,98\nq1,r2,97\n"))
    taxa = pairs.indexes["taxon"]
    first, second = taxa.get_indexer(["q1", "q2", "r1"]), taxa.get_indexer(["q2", "r1", "r2"])
    expected = [MissingReason.NOT_COMPARED, MissingReason.TOO_FAR, MissingReason.NOT_COMPARED]
    assert get_unlisted_reasons(pairs, first, second).tolist() == expected
    assert expand_pairs(as_pairs(pairs))["reason"].values[first, second].tolist() == expected


@pytest.mark.parametrize("separator", [",", " "])
def test_large_square_matches_its_values(file, separator):
    matrix = simulate_matrix(400)
    text = matrix.to_csv(sep=separator, na_rep="NA", header=separator == ",")
    path = file(text if separator == "," else f"400\n{text}")
    np.testing.assert_array_equal(read_distances(path), matrix)
    xr.testing.assert_identical(expand_pairs(read_pairs(path)), read_distances(path))


def test_every_input_type_gives_the_dense_matrix(monkeypatch):
    monkeypatch.setattr("gapmend.imputation.chunks.CHUNK_CELLS", 50)
    matrix = simulate_matrix(12).set_axis(range(12)).set_axis(range(12), axis=1)
    matrix.iloc[0, 1:] = matrix.iloc[1:, 0] = 0.0
    matrix.iloc[3, 5] = matrix.iloc[5, 3] = np.inf
    frame = matrix.stack(future_stack=True).dropna().reset_index()
    rows, columns, values = (frame[name].to_numpy() for name in frame)
    pairs = as_pairs(matrix)
    reversed_pairs = pairs.isel(pair=slice(None, None, -1))
    assert pairs.sizes["pair"] == (matrix.count().sum() - 12) // 2
    for table in (pairs, reversed_pairs, frame, scipy.sparse.coo_array((values, (rows, columns)))):
        xr.testing.assert_identical(as_pairs(table), pairs)
    xr.testing.assert_identical(expand_pairs(pairs), as_distances(matrix))


@pytest.mark.parametrize(
    ("rows", "message"),
    [
        ([["a", "b", -1]], "from 'a' to 'b' is negative"),
        ([["a", "b", 1], ["b", "a", 2]], "not symmetric: 'a' to 'b' is 1, but 2"),
        ([["a", "b", 1], ["a", "b", 2]], "entry 0: 'a' to 'b' has a different value"),
        ([["a", "b", 1], ["b", "b", 1]], "'b' to itself is 1"),
        ([["a", None, 1]], "a taxon name is empty"),
        ([["a", "b", "c"]], "must contain numbers"),
    ],
)
def test_invalid_pairs_are_rejected(rows, message):
    with pytest.raises(InputError, match=message):
        as_pairs(pd.DataFrame(rows))


def test_invalid_indices_and_shapes_are_rejected():
    pairs = as_pairs(simulate_matrix(5, missing=0))
    with pytest.raises(InputError, match="pair_taxon must contain integer indices below the 4"):
        as_pairs(pairs.isel(taxon=slice(4)))
    with pytest.raises(InputError, match="square sparse matrix"):
        as_pairs(scipy.sparse.eye_array(2, 3))


@pytest.mark.parametrize(
    ("rows", "expected"),
    [
        (["r.fa q.fa c1 c1", "r.fa p.fa c1 c2", "s.fa q.fa c2 c1"], "p.fa q.fa r.fa s.fa"),
        (["r.fa q.fa a x", "r.fa q.fa a y", "r.fa q.fa b x"], "a b x y"),
        (["r.fa q.fa c1 x", "s.fa q.fa c1 x", "s.fa q.fa c1 y"], "r.fa s.fa x y"),
        (["r.fa r.fa a b", "r.fa r.fa a c", "r.fa s.fa a d"], "a b c d"),
        (["all.fa all.fa a b"], "a b"),
    ],
)
def test_sequence_names_are_used_only_where_files_are_ambiguous(file, rows, expected):
    lines = [
        "{0}\t{1}\t{ani}\t80.5\t{2}\t{3}".format(*row.split(), ani=90.5 + index)
        for index, row in enumerate(rows)
    ]
    pairs = read_pairs(file("\n".join([SKANI_HEADER, *lines])))
    assert sorted(pairs["taxon"].values) == expected.split()


@pytest.mark.parametrize(
    ("rows", "is_search"),
    [
        ("ab bc cd ef", False),
        ("ab bc cd ef gg", False),
        ("ab bc cd ef aa", False),
        ("ab bc cd ef bb cc", False),
        ("ab cd aa bb cc dd", False),
        ("ax ay bx", True),
        ("ax as sx by ss", True),
        ("ax as sx by ss tt st ts", True),
    ],
)
def test_self_rows_do_not_make_a_triangle_a_search(file, rows, is_search):
    lines = [f"{a}.fa,{b}.fa,{100 if a == b else 97.5}" for a, b in rows.split()]
    pairs = read_pairs(file("\n".join(["query,reference,ANI", *lines])))
    assert ("is_query" in pairs) == is_search
    assert pairs.attrs["unlisted_reason"] == MissingReason.TOO_FAR
