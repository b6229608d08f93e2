"""The time to read each kind of large input, beside the peers that read its format.

python benchmarks/reading.py [DATA/omics] [--only layers|matrices|alignments] [--cpu-time]

A matrix's peer returns a labelled square array, as gapmend does. Where few programs read a format,
pandas also reads the same numbers as a table.
"""

import argparse
import gzip
import subprocess
import tempfile
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from functools import partial
from itertools import chain
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow.csv
import skbio
import xarray as xr
from measuring import Rows, print_table, run_r
from saving import iter_alignment_writers, iter_matrix_writers

from gapmend.imputation import simulate_supermatrix
from gapmend.storage import read_alignment, read_distances, read_layer
from gapmend.storage.formats import writers

Readers = dict[str, Callable[[], object]]  # gapmend's first
Cases = Iterator[tuple[str, Path, Readers]]
Shapes = Iterable[tuple[int, int]]
KINDS = "layers", "matrices", "alignments"
ALIGNMENT_SHAPES = (1_000, 10_000), (200, 50_000), (10_000, 1_000)
LAYER_SHAPES = (20_000, 100), (20_000, 500), (400_000, 50), (5_000, 4_000)
MATRIX_SIZES = (1_000, 6), (1_000, 17), (2_000, 6)  # taxa, and decimals
MAX_PHANGORN_BYTES = 10**7  # It is far slower than pandas.
MIN_REAL_BYTES, REPEAT_SECONDS, MAX_REPEATS = 600_000, 1.0, 9


def read_with_pyarrow(path: Path, delimiter: str = "\t") -> pyarrow.Table:
    return pyarrow.csv.read_csv(path, parse_options=pyarrow.csv.ParseOptions(delimiter=delimiter))


def pivot_pairs(read_table: Callable[[], pd.DataFrame]) -> pd.DataFrame:
    return read_table().set_index(["taxon", "taxon_b"])["distance"].unstack()


def iter_layer_cases(directory: Path, shapes: Shapes, data: Path | None) -> Cases:
    def make_case(label: str, path: Path) -> tuple[str, Path, Readers]:
        read = partial(read_layer, path, orientation="features-in-rows")
        return label, path, {"gapmend": read, "pyarrow": partial(read_with_pyarrow, path)}

    for feature_count, sample_count in shapes:
        rng = np.random.default_rng(feature_count)
        values = rng.normal(8, 2, (feature_count, sample_count)).round(5)
        values[rng.random(values.shape) < 0.05] = np.nan
        layer = pd.DataFrame(values, copy=False).add_prefix("sample")
        layer.insert(0, "gene", [f"gene{index}" for index in range(feature_count)])
        text = b"".join(writers.format_delimited(layer))
        for name, content in {"layer.tsv": text, "layer.tsv.gz": gzip.compress(text, 1)}.items():
            (directory / name).write_bytes(content)
            yield make_case(f"{name}, {feature_count:,} x {sample_count:,}", directory / name)
    for path in sorted(data.glob("cohorts/*/*.tsv.gz")) if data else ():
        if path.stat().st_size >= MIN_REAL_BYTES:
            yield make_case(f"{path.parent.name}/{path.name}", path)


def iter_matrix_cases(directory: Path, sizes: Shapes) -> Cases:
    for taxon_count, decimals in sizes:
        points = np.random.default_rng(taxon_count).random((2, taxon_count))
        values = np.hypot(*(np.subtract.outer(x, x) for x in points)).round(decimals)
        taxa = np.array([f"taxon{index}" for index in range(taxon_count)], object)
        distance = xr.DataArray(values, {"taxon": taxa, "taxon_b": taxa})
        for name, write in iter_matrix_writers(distance):
            write(directory / name)
        phylip, csv, pairs = (directory / x for x in ("matrix.phy", "matrix.csv", "pairs.csv"))
        floor: Readers = {"pandas": partial(pd.read_csv, csv, index_col=0)}
        peers: dict[str, Readers] = {
            "matrix.csv": floor | {"pyarrow": partial(read_with_pyarrow, csv, ",")},
            "matrix.phy": floor
            | {
                "scikit-bio": partial(
                    skbio.DistanceMatrix.read, str(phylip), "phylip_dm", strict=False
                )
            },
            "matrix.nex": floor,
            "matrix.meg": floor,
            "pairs.csv": {
                "pandas": partial(pivot_pairs, partial(pd.read_csv, pairs)),
                "pyarrow": partial(pivot_pairs, partial(pd.read_csv, pairs, engine="pyarrow")),
            },
        }
        for name, readers in peers.items():
            label, path = f"{name}, {taxon_count:,} taxa, {decimals} decimals", directory / name
            yield label, path, {"gapmend": partial(read_distances, path), **readers}


def iter_alignment_cases(directory: Path, shapes: Shapes) -> Cases:
    for taxon_count, site_count in shapes:
        alignment = simulate_supermatrix(taxon_count, genes=1, sites=site_count).alignment
        dict(iter_alignment_writers(alignment))["genes.fasta"](path := directory / "genes.fasta")
        peer = partial(skbio.TabularMSA.read, str(path), "fasta", constructor=skbio.DNA)
        readers: Readers = {"gapmend": partial(read_alignment, path), "scikit-bio": peer}
        yield f"{path.name}, {taxon_count:,} x {site_count:,}", path, readers


def time_readers(readers: Readers, clock: Callable[[], float]) -> dict[str, float]:
    """Return each reader's median seconds. They alternate, since a machine's speed drifts."""
    seconds: dict[str, list[float]] = {name: [] for name in readers}
    readers["gapmend"]()  # The first call loads the kernel.
    deadline = clock() + REPEAT_SECONDS
    for _ in range(MAX_REPEATS):
        for name, read in readers.items():
            start = clock()
            read()
            seconds[name].append(clock() - start)
        if clock() > deadline:
            break
    return {name: float(np.median(x)) for name, x in seconds.items()}


def measure_readers(
    directory: Path,
    is_large: bool = True,
    data: Path | None = None,
    kinds: Iterable[str] = KINDS,
    uses_cpu_time: bool = False,
) -> Rows:
    """Yield a row for each file. Without ``is_large``, each format has only its first size."""
    sizes = slice(None if is_large else 1)
    cases = {
        "layers": iter_layer_cases(directory, LAYER_SHAPES[sizes], data),
        "matrices": iter_matrix_cases(directory, MATRIX_SIZES[sizes]),
        "alignments": iter_alignment_cases(directory, ALIGNMENT_SHAPES[sizes]),
    }
    for label, path, readers in chain.from_iterable(map(cases.__getitem__, kinds)):
        seconds = time_readers(readers, time.process_time if uses_cpu_time else time.perf_counter)
        if path.suffix == ".nex" and path.stat().st_size <= MAX_PHANGORN_BYTES:
            with suppress(OSError, subprocess.CalledProcessError):  # without R or phangorn
                seconds["phangorn"] = run_r("read_nexus.R", path)[uses_cpu_time]
        actual = seconds.pop("gapmend")
        yield {
            "file": label,
            "MB": round(path.stat().st_size / 1e6, 1),
            "seconds": actual,
            "ratio": actual / min(seconds.values()),
            "peers": ", ".join(f"{name} {x:.3f}" for name, x in seconds.items()),
        }


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", nargs="?", type=Path)
    parser.add_argument("--only", nargs="+", choices=KINDS, default=KINDS)
    parser.add_argument("--cpu-time", action="store_true", help="for a busy machine")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        rows = measure_readers(Path(scratch), True, options.data, options.only, options.cpu_time)
        print_table(list(rows))
