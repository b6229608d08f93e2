"""The scanning kernel against ``float``, and each reader's fast path against its general parser."""

import numpy as np
import pytest
import xarray as xr

from gapmend.imputation import InputError
from gapmend.storage import read_annotated_layer, read_distances
from gapmend.storage.formats.distances import mega, nexus, phylip
from gapmend.storage.tables import delimited, scanning

NEXUS = "#NEXUS\nbegin taxa; taxlabels a 'b c' d; end;\nbegin distances; dimensions ntax=3;"
MEGA = "#MEGA\n!Format DataType=distance;\n[1] #a\n[2] #b\n[3] #c\n"
# The text of each file, and whether the kernel parses it.
MATRICES = [
    ("3\na 0 0.1 NA\n b\t0.1  0 2e-1 \n\nc NA 0.2 0", True),
    ("3\r\na\r\nb 0.1\r\nc ? 0.2\r\n", True),
    ("3\na 0.1 0.3\nb 0.2\nc\n", True),
    ("3\nStrain 1\nStrain 2 0.1\nStrain 3 0.3 0.2\n", True),
    ("3\na\u00a0x\nb 0.1\nc 0.3 0.2\n", True),
    ("3\na\nb 0,1\nc 0,3 0,2\n", False),
    ("3\na\nb 0.1\nc 0.3 0.2x\n", False),
    (f"{NEXUS} matrix\n[1] a 0\n[2] 'b c' 0.1 0\n[3] d ? 0.2 0\n;\nend;", True),
    (f"{NEXUS} format nolabels nodiagonal triangle=upper; matrix\n0.1 0.3\n0.2\n;\nend;", True),
    (f"{NEXUS} format missing=9; matrix\na 0\nb 0.1 0\nd 9 0.2 0\n;\nend;", False),
    (f"{NEXUS} matrix\na 0\n'b''c' 0.1 0\n'd;' 0.3 0.2 0\n;\nend;", False),
    (f"{NEXUS} matrix\na[x] 0\nb 0.1 0\nd 0.3 0.2 0\n;\nend;", True),
    (f"{NEXUS} matrix\na 0\nb 0.1 0\nd 0.3 0.2\n;\nend;", True),
    (f"{MEGA}[  1  2  3 ]\n[1]\n[2] 0.1\n[3] ? 0.2 [0.01]\n", True),
    (f"{MEGA}!Title\n0.1\n0.3 0.2\n", False),
]
LAYERS = [
    ('gene,chr,s1,s2\n"a,b",1,1.5,NA\nc,X,,-2e3\n\n d ,2,#N/A,7', True),
    ("gene;s1;s2\r\na;1,5;2,25\r\nb;3;\r\n", True),
    ('gene,s1,s2\n"a""b",1.5,2\nc,3,4\n', False),
    ("gene\ts1\ts2\na\t1.5\t<0.1\nb\t3\t4\n", False),
    ("gene\ts1\ts2\na\t1.5\t2\nb\t3\nc\t1\t2\t3\n", True),
    ("gene\ts1\ts2\na\t1.5\t9007199254740994\nb\t3\t4\n", True),
]


@pytest.fixture
def enable_scanning(monkeypatch):
    def set_limits():
        monkeypatch.setattr(scanning, "MIN_SCANNED_BYTES", 1)
        monkeypatch.setattr(scanning, "_PART_BYTES", 8)

    return set_limits


def scan_numbers(cells):
    data = " ".join(cells).encode()
    lines = scanning.scan_lines(data, slice(None), scanning.Syntax(), [False], len(cells))
    return lines and lines.numbers


@pytest.mark.parametrize("template", ["{!r}", "{:.18e}", "{:.15E}", "{:.3g}"])
@pytest.mark.parametrize("powers", [(-200, -3), (-3, 12), (30, 200)])
def test_numbers_are_correctly_rounded(enable_scanning, template, powers):
    enable_scanning()
    rng = np.random.default_rng(0)
    values = rng.normal(size=5_000) * 10.0 ** rng.integers(*powers, 5_000)
    cells = [*map(template.format, values.tolist()), "-0", "1.", ".5", "0e999", "007"]
    assert scan_numbers(cells).tobytes() == np.array(list(map(float, cells))).tobytes()


@pytest.mark.parametrize(
    "cell", ["9007199254740993", "1e-320", "1e400", "1" * 20, "1e", "e1", "1.2.3", "--1", "xxNA"]
)
def test_ties_extremes_and_text_are_refused(enable_scanning, cell):
    enable_scanning()
    assert scan_numbers(["1", cell]) is None


@pytest.mark.parametrize(
    ("read", "text", "is_scanned"),
    [(read_distances, *x) for x in MATRICES] + [(read_annotated_layer, *x) for x in LAYERS],
)
def test_fast_path_matches_general_parser(
    tmp_path, monkeypatch, enable_scanning, read, text, is_scanned
):
    def read_result():
        try:
            return read(path)
        except InputError as error:
            return xr.DataArray(str(error))

    def record_scan(*arguments):
        scans.append(scanning.scan_lines(*arguments))
        return scans[-1]

    (path := tmp_path / "input.txt").write_bytes(text.encode())
    expected, scans = read_result(), []
    for module in (delimited, mega, nexus, phylip):
        monkeypatch.setattr(module, "scan_lines", record_scan)
    enable_scanning()
    xr.testing.assert_identical(read_result(), expected)
    assert any(scans) == is_scanned
