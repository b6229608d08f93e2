"""The two papers' experiments, from the job files in studies/, reduced to run on two cores.

python benchmarks/claims.py DATA SCRATCH [EXPERIMENT...]
"""

import contextlib
import sys
from collections.abc import Iterator
from pathlib import Path

import pandas as pd
from scipy.stats import ttest_rel

from gapmend.imputation.registry import BASES
from gapmend.pipelines.config import read_job_file
from gapmend.pipelines.jobs.stages import JobRun

STUDIES = Path(__file__).resolve().parents[1] / "studies"
StudySpec = tuple[str, str, dict[str, object]]  # label, job file name, overrides


def iter_experiments(data: Path) -> Iterator[tuple[str, list[StudySpec]]]:
    paper, glioma = data / "phylo/paper", data / "omics/cohorts/gbm55"

    def make_simulation_overrides(directory: Path, **overrides: object) -> dict[str, object]:
        files = {
            "input": directory / "alignment.fasta.gz",
            "reference": directory / "reference.nwk",
        }
        return {key: str(path) for key, path in files.items()} | {"replicates": 1} | overrides

    def make_cohort_studies(job: str, **overrides: object) -> list[StudySpec]:
        layers = {x: str(glioma / f"{x}.tsv.gz") for x in ("mirna", "mrna", "methylation")}
        return [("gbm55", f"cohort-{job}", {"layers": layers, "replicates": 10} | overrides)]

    small_sets = "mtdnapri7", "baculovirus9", "carnivores10", "katydids24"
    matrices = {
        x: {"input": str(paper / x / "complete.dis"), "missing": [0.1, 0.3, 0.6]}
        for x in small_sets
    }
    yield "small", [(name, "trees-random", overrides) for name, overrides in matrices.items()]
    mammals = sorted(paper.glob("mammals37/*/rep0[1-5]"))
    studies = [
        (x.parent.name, "trees-block", make_simulation_overrides(x, seed=n))
        for n, x in enumerate(mammals)
    ]
    yield "mammals", studies
    yield "rates", make_cohort_studies("rates", gaps=["random"], missing=[0.01, 0.05, 0.2])
    yield "runs", make_cohort_studies("rates", gaps=["runs"], missing=[0.05])
    yield "samples", make_cohort_studies("samples", sample_counts=[10, 30])
    yield "noise", make_cohort_studies("noise", noise=[1.0])
    methods = ["auto", "knn", "lls", "ensemble:knn", "ensemble:lls"]
    yield "mrna", make_cohort_studies("mrna", gaps=["random"], missing=[0.05], methods=methods)
    yield "network", make_cohort_studies("network", missing=[0.01, 0.1], methods=methods)


def run_studies(studies: list[StudySpec], scratch: Path) -> pd.DataFrame:
    tables = []
    for index, (label, job, overrides) in enumerate(studies):
        output = scratch / str(index)
        if not (output / "summary.json").exists():
            config = read_job_file(
                str(STUDIES / f"{job}.toml"), overrides | {"output": str(output)}
            )
            with contextlib.redirect_stdout(None):
                JobRun(config).run_stages()
        tables.append(pd.read_table(output / "results.tsv").assign(set=label, study=index))
    return pd.concat(tables)


def print_results(table: pd.DataFrame) -> None:
    factors = [x for x in ("missing", "samples", "noise", "model", "layer", "set") if x in table]
    runs = table.set_index([*factors, "study", "replicate", "method"])
    print(f"{table['failure'].count()} failures in {len(table)} rows")
    for metric in ("tree_error", "nrmse", "auc", "seconds"):
        if metric in runs and len(by_method := runs[metric].unstack().dropna(how="all")):
            for keys in [[x] for x in factors] if metric == "tree_error" else [factors]:
                print(metric, by_method.groupby(keys).agg(["mean", "sem"]).round(4).T.to_string())
            pairs = [(f"ensemble:{x}", x) for x in BASES]
            pairs += [("auto", x) for x in by_method if x != "auto"]
            pairs += [(a, b) for a in ("mf", "ae") for b in ("lsq", "lasso")]
            for a, b in (pair for pair in pairs if {*pair} <= {*by_method} and metric != "seconds"):
                test = ttest_rel(by_method[a], by_method[b])
                print(f"{a} - {b}: {(by_method[a] - by_method[b]).mean():.4f}, p {test.pvalue:.1g}")
    if not (weights := runs.filter(like="weight_").dropna()).empty:
        print(weights.groupby(["layer", "method"]).mean().round(2))


if __name__ == "__main__":
    data, scratch = (Path(argument).resolve() for argument in sys.argv[1:3])
    for name, studies in iter_experiments(data):
        if name in sys.argv[3:] or not sys.argv[3:]:
            print(f"\n== {name}", flush=True)
            print_results(run_studies(studies, scratch / name))
