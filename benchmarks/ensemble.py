"""The ensemble's error on glioma miRNA, and its time on a cohort of the paper's size.

python benchmarks/ensemble.py error DATA/omics/cohorts
python benchmarks/ensemble.py time
"""

import subprocess
import sys
import tempfile
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from pathlib import Path

import pandas as pd
from measuring import GAPMEND, Layers, mask_random, read_cohort, time_call

from gapmend.imputation import impute_omics, simulate_cohort
from gapmend.imputation.evaluation.scores import compute_nrmse
from gapmend.imputation.registry import BASES

MASK_COUNT = 10


def measure_errors(cohort: Layers, seed: int) -> dict[str, float]:
    observed = cohort | mask_random({"mirna": cohort["mirna"]}, 0.05, seed)
    methods = {base: {"method": base} for base in BASES}
    methods |= {f"ensemble on {base}": {"method": "ensemble", "base": base} for base in BASES}
    ground_truth, mask = cohort["mirna"].values, observed["mirna"].isna().values
    return {
        name: compute_nrmse(
            ground_truth, impute_omics(observed, **options)["mirna"]["value"].values, mask
        )
        for name, options in methods.items()
    }


def report_errors(cohorts: Path) -> None:
    for name in ("gbm55", "gbm100"):
        measure = partial(measure_errors, read_cohort(cohorts / name))
        with ProcessPoolExecutor(2) as pool:
            runs = pd.DataFrame(pool.map(measure, range(MASK_COUNT)))
        differences = runs.sub(runs["ensemble on lls"], axis=0)
        table = {"nrmse": runs.mean(), "standard error": runs.sem()}
        table["difference from default"] = differences.mean()
        table["paired standard error"] = differences.sem()
        print(f"\n{name}\n{pd.DataFrame(table).round(4).to_string()}", flush=True)


def report_times() -> None:
    layers = simulate_cohort(50, mrna=5939, mirna=104, methylation=5013).layers
    with tempfile.TemporaryDirectory() as directory:
        for name, layer in layers.items():
            layer.to_csv(f"{directory}/{name}.csv")
        command = [GAPMEND, "omics", "-o", "out", "--overwrite"]
        command += [f"{name}={name}.csv" for name in layers] + ["--network", "mirna:mrna"]
        command += ["--method", "ensemble"]
        for base in BASES:
            run = partial(subprocess.check_output, [*command, "--base", base], cwd=directory)
            print(f"ensemble on {base}: {time_call(run)[1]:.0f} s", flush=True)


if __name__ == "__main__":
    report_errors(Path(sys.argv[2])) if sys.argv[1] == "error" else report_times()
