"""The attribute ``units`` of a distance matrix."""

import pytest

from gapmend.imputation.schema import as_distances
from gapmend.storage import read_distances

COUNTS, FRACTIONS = "a\tb\t3\na\tc\t7\nb\tc\t8\n", "a\tb\t0.13\na\tc\t0.27\nb\tc\t0.28\n"
IDENTITIES = "a\tb\t97.3\na\tc\t91.7\nb\tc\t91.8\n"
SQUARE = "\ta\tb\tc\na\t0\t3\t7\nb\t3\t0\t8\nc\t7\t8\t0\n"
MEGA = "#mega\n!Format DataType=Distance;\n!Description\n {}\n;\n#a\n#b\n#c\n0.13\n0.27 0.28\n"


@pytest.mark.parametrize(
    ("text", "format", "expected"),
    [
        (FRACTIONS.replace("\n", "\t0\t40/1000\n"), None, "Mash distance"),
        (IDENTITIES.replace("\n", "\t900\t1000\n"), None, "1 - ANI"),
        (IDENTITIES, "skani", "1 - ANI"),
        (COUNTS, "skani-distance", "1 - ANI"),
        (FRACTIONS, "iqtree", "substitutions per site"),
        (IDENTITIES, "similarity", "1 - similarity"),
        ("x\ty\tANI (%)\n" + IDENTITIES, None, "1 - ANI"),
        ("x\ty\tMean AAI\n" + IDENTITIES, None, "1 - AAI"),
        ("x\ty\tANI\n" + IDENTITIES, "distance", None),
        ("x\ty\tSNPs\n" + COUNTS, None, "SNPs"),
        ("x\ty\tsnp_distance\n" + FRACTIONS, None, None),
        ("x\ty\tallele_distance\n" + COUNTS, None, "allele differences"),
        ("x\ty\tdistance\n" + COUNTS, None, None),
        (COUNTS, None, None),
        ("snp-dists 0.8.2" + SQUARE, None, "SNPs"),
        ("cgmlst-dists" + SQUARE, None, "allele differences"),
        (SQUARE, None, None),
        (MEGA.format("Model/Method = Kimura 2-parameter model"), None, "substitutions per site"),
        (MEGA.format("Model/Method ---- p-distance"), None, "differences per site"),
        (MEGA.format("Model/Method = Nei-Gojobori method (Jukes-Cantor)"), None, None),
        (MEGA.format("Model/Method = p-distance\n To Include = R = s/v"), None, None),
        (MEGA.format("Allele frequencies"), None, None),
    ],
)
def test_units_are_set_only_if_stated(tmp_path, text, format, expected):
    (path := tmp_path / "distances.txt").write_text(text)
    distances = read_distances(path, format)
    assert ("units" in distances.attrs) == bool(expected)
    assert distances.attrs.get("units") == expected


@pytest.mark.parametrize(("name", "expected"), [("x.mdist", "1 - IBS"), ("x.txt", None)])
def test_plink_extension_determines_units(tmp_path, name, expected):
    (tmp_path / name).write_text("0\t0.13\t0.27\n0.13\t0\t0.28\n0.27\t0.28\t0\n")
    (tmp_path / f"{name}.id").write_text("f\ta\nf\tb\nf\tc\n")
    assert read_distances(tmp_path / name).attrs.get("units") == expected


def test_as_distances_preserves_units():
    matrix = as_distances([[0, 1], [1, 0]])
    assert not matrix.attrs
    for container in (matrix, matrix.to_dataset()):
        assert as_distances(container.assign_attrs(units="SNPs")).attrs == {"units": "SNPs"}
