"""One matrix, alignment or layer, saved in each format that gapmend reads."""

import gzip
import warnings
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path

import anndata
import mudata
import numpy as np
import pandas as pd
import xarray as xr
from dropping import format_fasta, get_gene_indices

from gapmend.storage.formats import writers

FileWriters = Iterator[tuple[str, Callable[[Path], object]]]  # file name, writer function


def make_text_writer(*parts: bytes | str) -> Callable[[Path], object]:
    return lambda path: path.write_bytes(
        b"".join(x.encode() if isinstance(x, str) else x for x in parts)
    )


def iter_matrix_writers(distance: xr.DataArray) -> FileWriters:
    names, table = distance["taxon"].values, distance.to_pandas()
    count, rows = b"".join(writers.format_phylip(distance)).split(b"\n", 1)
    yield "matrix.phy", make_text_writer(count, "\n", rows)
    commands = "begin distances;", f"dimensions ntax={len(names)};", "format triangle=both;"
    header = "\n".join(["#NEXUS", *commands, "matrix\n"])
    yield "matrix.nex", make_text_writer(header, rows, ";\nend;")
    lower = (" ".join(map(str, row[:n])) + "\n" for n, row in enumerate(distance.values))
    yield "matrix.meg", make_text_writer("#MEGA\n", *(f"#{name}\n" for name in names), *lower)
    yield "matrix.csv", table.to_csv
    pairs = table.where(np.tri(len(table), k=-1, dtype=bool)).stack().dropna()
    yield "pairs.csv", pairs.rename("distance").to_csv


def iter_alignment_writers(alignment: xr.DataArray) -> FileWriters:
    (taxa, sites), gene = alignment.shape, get_gene_indices(alignment)
    rows = format_fasta(alignment).replace(b"\n", b" ").replace(b">", b"\n")
    yield "genes.fasta", make_text_writer(format_fasta(alignment))
    yield "genes.phy", make_text_writer(f"{taxa} {sites}", rows)
    header = f"#NEXUS\nbegin data; dimensions ntax={taxa} nchar={sites}; matrix"
    yield "genes.nex", make_text_writer(header, rows, ";\nend;")

    def write_gene_files(path: Path) -> None:
        path.mkdir()
        for index in range(gene.max() + 1):
            (path / f"{index}.fasta").write_bytes(format_fasta(alignment[:, gene == index]))

    yield "folder", write_gene_files


def iter_layer_writers(layer: pd.DataFrame) -> FileWriters:
    def format_tsv(index_name: str, table: pd.DataFrame = layer) -> bytes:
        return b"".join(writers.format_delimited(table.reset_index(names=index_name)))

    def write_h5mu(path: Path) -> None:
        with warnings.catch_warnings(action="ignore"):
            mudata.MuData({"x": annotated}).write(path)

    (features, samples), rows = layer.shape, format_tsv("id").split(b"\n", 1)[1]
    labelled = layer.set_axis(layer.index.astype(object)).set_axis(
        layer.columns.astype(object), axis=1
    )
    annotated = anndata.AnnData(labelled.T)
    yield "layer.tsv", make_text_writer(format_tsv("id"))
    yield "layer.tsv.gz", make_text_writer(gzip.compress(format_tsv("id"), 1))
    yield "decimal commas.csv", partial(layer.to_csv, sep=";", decimal=",")
    yield "layer.xlsx", layer.to_excel
    yield "layer.gct", make_text_writer(f"#1.3\n{features}\t{samples}\t0\t0\n", format_tsv("id"))
    geo_parts = '!Series_title\t"x"\n', format_tsv("ID_REF"), "!series_matrix_table_end\n"
    yield "geo.txt", make_text_writer(*geo_parts)
    lfq_table = layer.add_prefix("LFQ intensity ")
    yield "maxquant.txt", make_text_writer(format_tsv("Protein IDs", lfq_table))
    yield "diann.tsv", make_text_writer(format_tsv("Protein.Group"))
    yield "cbioportal.txt", make_text_writer(format_tsv("Hugo_Symbol"))
    header = format_tsv("Hybridization REF", layer[:0])
    subheader = "gene_id" + "\tnormalized_count" * samples + "\n"
    yield "firehose.txt", make_text_writer(header, subheader, rows)
    yield "layer.parquet", layer.to_parquet
    yield "layer.h5ad", annotated.write_h5ad
    yield "layer.h5mu", write_h5mu
