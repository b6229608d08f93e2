"""Readers of a job's outputs, and a writer of its input."""

import json
from pathlib import Path

import pandas as pd
from samples import format_fasta, get_sequences


def read_summary(directory="out"):
    return json.loads(Path(directory, "summary.json").read_text())


def read_table(source, **options):
    return pd.read_table(source, float_precision="round_trip", **options)


def read_files(directory="out"):
    return {str(path): path.read_bytes() for path in Path(directory).rglob("*") if path.is_file()}


def write_fasta(alignment, path="x.fasta"):
    Path(path).write_text(format_fasta(get_sequences(alignment)))
