"""Studies on one and two workers: their durations, and whether the results are identical.

python benchmarks/workers.py DATA
"""

import subprocess
import sys
import tempfile
from functools import partial
from pathlib import Path

import pandas as pd
from measuring import GAPMEND, time_call


def main(data: Path) -> None:
    glioma = data / "omics/cohorts/gbm100"
    layers = [f"{name}={glioma / name}.tsv.gz" for name in ("mirna", "mrna")]
    alignment = data / "phylo/alignments/rbcl55/alignment.fasta.gz"
    for name, arguments in {"trees": ["phylo", alignment], "cohort": ["omics", *layers]}.items():
        seconds, results = [], []
        for workers in "12":
            with tempfile.TemporaryDirectory() as output:
                command = [GAPMEND, "study", *arguments, "--replicates", "40"]
                command += ["-o", output, "--workers", workers]
                run = partial(subprocess.run, command, check=True, capture_output=True)
                seconds.append(time_call(run)[1])
                results.append(pd.read_table(f"{output}/results.tsv").drop(columns="seconds"))
        (one, two), is_identical = seconds, results[0].equals(results[1])
        print(f"{name}: {one:.0f} s, {two:.0f} s, {one / two:.2f} times, identical: {is_identical}")


if __name__ == "__main__":
    main(Path(sys.argv[1]))
