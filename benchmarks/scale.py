"""Time and memory of the whole command, compared with ape's bionjs.

python benchmarks/scale.py DATA/phylo/alignments SCRATCH [TAXA ...]
"""

import os
import subprocess
import sys
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import numpy as np
from masking import compute_tn93_matrix, mask_pairs
from measuring import GAPMEND

from gapmend.imputation.schema import as_distances
from gapmend.storage.formats.writers import format_phylip

SOURCES = {1_288: "raxml1288", 2_000: "raxml2000"}
MAX_APE_TAXA = 1_288
BIONJS_SCRIPT = """
d <- as.matrix(read.table(commandArgs(TRUE)[1], skip = 1, row.names = 1))
ape::write.tree(ape::bionjs(d), commandArgs(TRUE)[2])
"""


def write_matrix(alignments: Path, taxon_count: int, path: Path) -> None:
    """Mask 30% of the pairs at random."""
    distance = compute_tn93_matrix(alignments, SOURCES[taxon_count], taxon_count)
    with path.open("wb") as file:
        file.writelines(
            format_phylip(as_distances(mask_pairs(np.round(distance, 7), "random", 30, 0)))
        )


def measure_command(*command: object) -> tuple[float, float]:
    """Return the duration in seconds, and the peak RSS in GiB."""
    start = time.perf_counter()
    process = subprocess.Popen(list(map(str, command)), stdout=subprocess.DEVNULL)
    _, status, usage = os.wait4(process.pid, 0)
    if status:
        raise RuntimeError(f"{command[0]} failed")
    return time.perf_counter() - start, usage.ru_maxrss / 2**20


if __name__ == "__main__":
    scratch = Path(sys.argv[2])
    for taxon_count in map(int, sys.argv[3:] or SOURCES):
        if not (matrix := scratch / f"{taxon_count}.phy").exists():
            # A child inherits this process's peak RSS, so write the input in a subprocess.
            with ProcessPoolExecutor(1) as pool:
                pool.submit(write_matrix, Path(sys.argv[1]), taxon_count, matrix).result()
        command = GAPMEND, "phylo", matrix, "-o", scratch / "out", "--overwrite"
        seconds, memory = measure_command(*command)
        print(f"{taxon_count} taxa: {seconds:.1f} s, {memory:.2f} GiB", flush=True)
        if taxon_count <= MAX_APE_TAXA:
            command = "Rscript", "-e", BIONJS_SCRIPT, matrix, scratch / "bionjs.nwk"
            ape_seconds, _ = measure_command(*command)
            print(f"  bionjs: {ape_seconds:.1f} s ({ape_seconds / seconds:.1f}x)", flush=True)
