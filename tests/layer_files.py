"""One layer, in each supported text format and dialect."""

import pandas as pd
from numpy import nan

LAYER = pd.DataFrame(
    [[1.5, nan, 0], [-2, 1234.25, 6], [7, 8, nan]], ["NA", "007", "Müller"], ["a", "b", "c"]
)
CSV = "gene,a,b,c\nNA,1.5,NA,0\n007,-2,1234.25,6\nMüller,7,8,\n"
TSV = CSV.replace(",", "\t")
ROWS = TSV.splitlines()[1:]


def insert_columns(names, *cells):
    """Return the TSV with more columns after the first."""
    lines = [
        names + "\ta\tb\tc",
        *(row.replace("\t", "\t" + "\t".join(cells) + "\t", 1) for row in ROWS),
    ]
    return "\n".join(lines) + "\n"


SAME = {
    "csv": CSV,
    "tsv": TSV,
    "windows": ("\ufeff" + CSV.replace("\n", "\r\n")),
    "carriage returns": CSV.replace("\n", "\r"),
    "utf-16": TSV.encode("utf-16"),
    "cp1252": CSV.encode("cp1252"),
    "decimal commas": CSV.replace(",", ";").replace(".", ","),
    "mixed decimal separators": TSV.replace("1.5", "1,5"),
    "names last": "a,b,c,gene\n1.5,NA,0,NA\n-2,1234.25,6,007\n7,8,,Müller\n",
    "numbered rows": "".join(f"{n or ''},{x}\n" for n, x in enumerate(CSV.splitlines())),
    "line break in annotation": insert_columns("gene\tnote", '"two\nlines"'),
    "thousands": CSV.replace("1234.25", '"1,234.25"'),
    "european thousands": CSV.replace(",", ";").replace(".", ",").replace("1234", "1.234"),
    "spaces": CSV.replace(",", " , ").replace("-", "−"),
    "title": "My cohort\n# exported today\n\n" + CSV,
    "padded title and empty rows": "My cohort,,,\n" + CSV.replace("\n", "\n,,,\n"),
    "trailing separators": CSV.replace("\n", ",\n"),
    "trailing separators below the header": CSV.replace("\n", ",\n").replace("c,", "c"),
    "r write.table": '"a" "b" "c"\n"NA" 1.5 NA 0\n"007" -2 1234.25 6\n"Müller" 7 8 NA\n',
    "other sentinels": CSV.replace(",NA", ",#n/a").replace(",\n", ",Null\n"),
    "annotation": insert_columns("gene\tdescription", "some text"),
    "cbioportal": "#note\n" + insert_columns("Hugo_Symbol\tEntrez_Gene_Id", "7157"),
    "gct 1.2": "#1.2\n3\t3\n" + insert_columns("Name\tDescription", "5"),
    "gct 1.3": "#1.3\n3\t3\t1\t1\n"
    + insert_columns("id\tn", "-666").replace("c\n", "c\ndose\tna\t1\t2\t3\n", 1),
    "geo": '!Series_title\t"x"\n!Sample_title\t"p"\t"q"\t"r"\n!series_matrix_table_begin\n'
    + TSV.replace("\tNA", "\tnull")
    + "!series_matrix_table_end\n",
    "firehose": "Hybridization REF\ta\tb\tc\ngene_id" + "\tnormalized_count" * 3 + TSV[10:],
}
MAXQUANT = (
    "Protein IDs\tIntensity\tIntensity a\tLFQ intensity a\tLFQ intensity b\tReverse\tContaminant\n"
    "P1;P2\t9\t8\t0\t5\t\t\nP3\t9\t7\t0\t4\t\t+\n"
)
