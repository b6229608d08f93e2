"""One distance matrix in every supported layout."""

import re

from numpy import nan

MATRIX = [[0, 0.1, nan, 0.3], [0.1, 0, 0.4, 0.5], [nan, 0.4, 0, 0.6], [0.3, 0.5, 0.6, 0]]
LOWER = "4\nA\nB 0.1\nC . 0.4\nD 0.3 .5 0.6\n"
CSV = ",A,B,C,D\nA,0,0.1,NA,0.3\nB,0.1,0,0.4,0.5\nC,NA,0.4,0,0.6\nD,0.3,0.5,0.6,0\n"
NEXUS = "#NEXUS\nbegin taxa; dimensions ntax = 4; taxlabels A 'B' C D; end;\nBEGIN DISTANCES;"
MEGA = "#MEGA\n!Title a\n b;\n!Format DataType=Distance {};\n[1] #A\n[2] #B\n#C\n#D\n"

VARIANTS = {
    "dis": LOWER,
    "square": "  4\nA 0 .1 -1.0 .3\nB .1 0 .4 .5\nC -1.0 .4 0 .6\nD .3 .5 .6 0\n",
    "lower with diagonal": "4 4\nA 0\nB .1 0\nC ? .4 0\nD .3 .5 .6 0",
    "upper": "4\nA .1 NaN .3\nB .4 .5\nC .6\nD\n",
    "upper with diagonal": "4\nA 0 .1 NA .3\nB 0 .4 .5\nC 0 .6\nD 0\n",
    "wrapped": "4\nA 0 .1\n . .3\nB .1 0\n .4 .5\nC . .4 0\n .6\nD\n .3 .5 .6 0\n",
    "bom and crlf": "\ufeff" + LOWER.replace("\n", " \r\n\r\n"),
    "utf-16": LOWER.encode("utf-16"),
    "decimal commas": LOWER.replace(" .5", " 0.5").replace("0.", "0,"),
    "csv": CSV,
    "title and empty rows": "Distances, by Ann\n\n" + CSV.replace("\n", "\n,,,,\n"),
    "header in another case": CSV.replace(",A,B,C,D", ",a,b,c,d"),
    "margin": "".join(f",{line}\n" for line in CSV.splitlines()),
    "semicolons": CSV.replace(",", ";").replace(".", ","),
    "write.table": CSV[1:].replace(",", " "),
    "lower with dashes": "taxon\tA\tB\tC\tD\nA\t-\nB\t.1\t-\nC\t\t.4\t-\nD\t.3\t.5\t.6\t-\n",
    "zero-padded triangle": ",A,B,C,D\nA,0,.1,,.3\nB,0,0,.4,.5\nC,0,0,0,.6\nD,0,0,0,0\n",
    "lower without diagonal": ",A,B,C\nB,.1\nC,NA,.4\nD,.3,.5,.6\n",
    "upper without diagonal": ",B,C,D\nA,.1,NA,.3\nB,,.4,.5\nC,,,.6\n",
    "shuffled columns": "x,D,C,B,A\nA,.3,,.1,0\nB,.5,.4,0,.1\nC,.6,0,.4,\nD,0,.6,.5,.3\n",
    "no row names": re.sub(r"(?m)^\w?,", "", CSV),
    "no header": CSV.partition("\n")[2],
    "named rows, lower": "A\nB,.1\nC,NA,.4\nD,.3,.5,.6\n",
    "named rows, with diagonal": "Title,,,,\nA,0,,,\nB,.1,0,,\nC,NA,.4,0,\nD,.3,.5,.6,0\n",
    "last column first": ",D,A,B,C\nA,.3,0,.1,\nB,.5,.1,0,.4\nC,.6,,.4,0\nD,0,.3,.5,.6\n",
    "footnote": CSV + "Note: K2P,,,,\n",
    "melted": ",Var1,Var2,value,se\n1,A,B,.1,1\n2,B,C,.4,1\n3,A,D,.3,1\n4,D,B,.5,1\n5,C,D,.6,1\n",
    "pairs": "a,b,distance\nA,B,.1\nB,C,.4\nA,D,.3\nD,B,.5\nC,D,.6\nB,A,.1\nA,C,NA\n",
    "nexus": NEXUS + "format missing=x; matrix A 0 B .1 0 [a [nested] one] C x .4 0 D .3 .5 .6 0;",
    "nexus, no labels": NEXUS + "format triangle = upper nolabels; format nodiagonal;"
    "matrix .1 ? .3 .4 .5 .6; end;",
    "nexus, interleaved": NEXUS + "format interleave; matrix\nA 0\nB .1 0\nC ? .4\nD .3 .5\n"
    "C 0\nD .6 0;end;",
    "mega": MEGA.format("") + "[ 1 2 3 4]\n[2] 0.1\n[3] n/c 0.4\n[4] 0.3 0.5 0.6\n",
    "mega, upper": MEGA.format("DataFormat=UpperRight") + "0.1 ? 0.3\n[0.01] 0.4 0.5\n0.6\n",
}
