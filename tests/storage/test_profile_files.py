"""Reading and detecting tables of allele profiles."""

import gzip

import numpy as np
import pandas as pd
import pytest

from gapmend.imputation import InputError
from gapmend.storage.filesystem.streams import open_input
from gapmend.storage.formats.profiles import detect_profiles, parse_profiles, read_profiles

LOCI = ["adk", "aroE", "fumC", "gdh", "pgm"]
EXPECTED = [[1, 2, 3, 4, 5], [1, 0, 7, 4, 0], [6, 2, 0, 4, 5]]
HEADER = "|".join(LOCI)
TABLES = {
    "chewbbaca": f"FILE|{HEADER}\na|1|2|3|INF-4|*5\nb|1|LNF|INF-*7|4|PLOT3\nc|6|2|NIPHEM|4|*5",
    "extracted": f"FILE|{HEADER}\na|1|2|3|4|5\nb|1|0|7|4|0\nc|6|2|0|4|5",
    "grapetree": f"## v1\n#Name|ST|{HEADER}|#x\na|9|1|2|3|4|5|1\nb|8|1|-|7|4|0|2\nc|7|6|2|-1|4|5|3",
    "enterobase": f"Name|Collection Year|ST|HC0 (indistinguishable)|HC5|{HEADER}\n"
    "a|2001|9|1|1|1|2|3|4|5\nb|2002|-8|2|1|1|-12|7|4|-\nc|2003|7|3|3|6|2|0|4|5",
    "bigsdb": f"isolate|disease|{HEADER}|ST (MLST)|clonal_complex (MLST)\n"
    "a|carrier|1|2|3|4|5|1|ST-1 complex\nb||1|2;3|7|4||2|\nc|invasive|6|2|N|4|5||",
    "seqsphere": f"Perc. Good Targets|Sample ID|Complex Type|{HEADER}\n"
    "100|a|1|1|2|3|4|5\n60.0|b|2|1|? (not found)|7|4|? (failed)\n80.5|c|3|6|2|?|4|5",
    "mlst": "a|x|1|adk(1)|aroE(2)|fumC(3)|gdh(4)|pgm(5)\nb|x|-|adk(1)|aroE(~2)|fumC(7)|gdh(4)|"
    "pgm(5?)\nc|x|-|adk(6)|aroE(2)|fumC(3,8)|gdh(4)|pgm(5)",
    "mlst legacy": f"FILE|SCHEME|ST|{HEADER}\na|x|1|1|2|3|4|5\nb|x|-|1|~2|7|4|-\nc|x|-|6|2|3,8|4|5",
    "pandas": f"|ST|{HEADER}\na|1|1|2.0|3.0|4|5.0\nb|2|1||7.0|4|\n\nc|3|6|2.0||4|5.0",
    "reordered": f"{HEADER}|FILE\n1|2|3|4|5|a\n1|0|7|4|0|b\n6|2|0|4|5|c",
    "r": f"ST|{HEADER}\na|1|1|2|3|4|5\nb|2|1|NA|7|4|NA\nc|3|6|2|NA|4|5",
}


def encode_table(text):
    return text.replace("|", "\t").encode() + b"\n"


@pytest.mark.parametrize("program", TABLES)
def test_program_conventions(program):
    profiles = parse_profiles(data := encode_table(TABLES[program]))
    assert detect_profiles(data)
    assert profiles.values.tolist() == EXPECTED
    assert profiles["taxon"].values.tolist() == list("abc")
    assert profiles["locus"].values.tolist() == LOCI


@pytest.mark.parametrize("suffix", ["csv", "tsv.gz", "xlsx", "utf16.txt"])
def test_containers(tmp_path, suffix):
    path, data = tmp_path / f"alleles.{suffix}", encode_table(TABLES["chewbbaca"])
    if suffix == "xlsx":
        rows = [line.split("|") for line in TABLES["chewbbaca"].splitlines()]
        cells = [[int(x) if x.isdigit() else x for x in row] for row in rows]
        pd.DataFrame(cells).to_excel(path, header=False, index=False)
    else:
        csv = b"\xef\xbb\xbf" + data.replace(b"\t", b";").replace(b"\n", b"\r\n")
        encoded = {"csv": csv, "tsv.gz": gzip.compress(data)}
        path.write_bytes(encoded.get(suffix, data.decode().encode("utf-16")))
    assert read_profiles(path).values.tolist() == EXPECTED
    with open_input(path) as data:
        assert detect_profiles(data)


def test_hashes_keep_their_identity():
    first, second = "3f" * 20, "12" * 20
    text = f"FILE|x1|x2\na|{first}|4294967295\nb|{second}|-\nc|{first}|17\nd|1|17"
    profiles = parse_profiles(encode_table(text))
    assert profiles.values.T.tolist() == [[2, 3, 2, 1], [4294967295, 0, 17, 17]]


def test_unknown_numeric_column_beside_locus_tags_is_ignored_with_note():
    table = pd.DataFrame(np.ones((3, 40), int), list("abc")).add_prefix("lmo")
    table.insert(0, "Ward", [1, 2, 3])
    profiles = parse_profiles(table.assign(aroC=1).to_csv().encode())
    assert profiles.sizes["locus"] == 41
    assert "'Ward'" in profiles.attrs["notes"][1]


@pytest.mark.parametrize(
    "text",
    [
        "FILE|a|b|c|d|e\na|0|1|2|3|4\nb|1|0|2|3|4\nc|2|2|0|3|4\nd|3|3|3|0|4\ne|4|4|4|4|0",
        "ST|1|2|3|4|5\n1|0|1|2|3|4\n2|1|0|2|3|4\n3|2|2|0|3|4\n4|3|3|3|0|4\n5|4|4|4|4|0",
        "|X1.a|X2.a|X3.a|X4.a|X5.a\n" + "\n".join(f"{i}-a|1|1|1|1|1" for i in range(1, 6)),
        "a|b|c|d|e|f\n0|1|2|3|4|5\n1|0|2|3|4|5\n2|2|0|3|4|5\n3|3|3|0|4|5\n4|4|4|4|0|5\n5|5|5|5|5|0",
        "#query|a|b|c|d|e\nx|0|1|1|1|1\ny|1|1|0|1|1",
        "6\na\nb|1\nc|1|2\nd|1|2|3\ne|1|2|3|4\nf|1|2|3|4|5",
        "sample1|sample2|distance\na|b|1\na|c|2\nb|c|3",
        "sample1|sample2|distance\nALM|ASM|1\nLNF|PAMA|2",
        "1|2|5\n1|3|6\n2|3|7",
        "id1|id2|snps|a1|a2|a3|a4\n1|2|5|1|1|1|1\n3|4|6|1|1|1|1\n2|3|7|1|1|1|1\n1|3|7|1|1|1|1",
        "sample1|sample2|snps|n1|n2|n3|n4|n5\na|b|1|9|9|9|9|9\nb|c|2|9|9|9|9|9",
    ],
)
def test_integer_distances_are_not_profiles(text):
    assert not detect_profiles(encode_table(text))


def test_real_files(data):
    cases = [x for x in data.glob("cases/*/*") if x.with_name("expected.csv").exists()]
    assert cases
    for path in [*(data / "phylo" / "formats").iterdir(), *cases]:
        with open_input(path) as content:
            assert not detect_profiles(content)
    profiles = read_profiles(data / "phylo" / "profiles" / "agona67.profile")
    assert profiles.shape == (67, 3002) and (profiles == 0).sum() == 520


def test_unmarked_table_is_ambiguous():
    data = encode_table(TABLES["extracted"].replace("FILE", "sample"))
    with pytest.raises(InputError, match="--format profiles"):
        detect_profiles(data)
    assert parse_profiles(data).values.tolist() == EXPECTED


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("FILE|x1|x2", "only row"),
        ("FILE|ST\na|1", "0 loci"),
        ("a|1|2|3\nb|1|2|4\nc|1|2|4", "line 1 has allele calls"),
        ("FILE|x1|x2\na|1|2\na|1|3", "isolates are repeated: 'a'"),
        ("FILE|x1|x1\na|1|2", "loci are repeated: 'x1'"),
        ("FILE|x1|x2\na|1|2\nb|1", "line 3 has 2 cells"),
        ("FILE|x1|x2\na|1|2\n|1|3", "row 2 has no name"),
        ("FILE|x1|x2\na|1|2\nb|1|1.2E+09\nc|1|2", "isolate 'b', column 'x2': '1.2E.09'"),
        ("FILE|x1|x2\na|1.0E+00|2\nb|6.0E+00|2", "column 'x1': '1.0E.00'"),
        ("FILE|x1|x2\na|1|2\nTotal|1|2", "last row is named 'Total'"),
        ("FILE|x1|x2|x3\na|1|zz|1\nb|1|zz|1", "column 'x2': 'zz'"),
        ("a|x|1|adk(1)\nb|y|1|adk(1)", "different schemes"),
    ],
)
def test_invalid_tables(text, message):
    with pytest.raises(InputError, match=message):
        parse_profiles(encode_table(text))
