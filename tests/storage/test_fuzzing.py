"""A corrupt file is read or raises ``InputError``. GAPMEND_EXAMPLES scales the iteration count."""

import os
import random
import warnings
from contextlib import suppress

import distance_files
import fsspec
import layer_files
import pytest

from gapmend import storage
from gapmend.imputation import InputError

DISTANCES = [
    *distance_files.VARIANTS.values(),
    "a.fa\tb.fa\t0.1\t0\t5/1000\nb.fa\tc.fa\t1\t1\t0/1000\n",
    "Ref_file\tQuery_file\tANI\na\tb\t98.5\n",
    "#query\ta\tb\nc\t0.1\t1\n",
    "2\na.fa\t100.00\t0.00\nb.fa\t0.00\t100.00\n",
]
LAYERS = [*layer_files.SAME.values(), layer_files.MAXQUANT]
PAIRS = [
    "protein1 protein2 combined_score\n9606.A 9606.B 950\n",
    "miRNA,Target Gene,Support Type\nmiR-1,A,Functional MTI\nmiR-2,B,\n",
]
TREES = ["((a:1,'b''c':2e-1)90:1,[x]c,d_e);"]

MUTATION_TOKENS = [
    *"\n\r\t ,;\"'[]()#!=.-0|:\0é²",
    "",
    "\n\n",
    "1e999",
    "9" * 30,
    "NA",
    "<LOD",
    "#1.3",
    "-1",
]
READERS = [
    (storage.read_distances, DISTANCES),
    (storage.read_annotated_layer, LAYERS),
    (storage.read_prior, PAIRS),
    (storage.read_targets, PAIRS),
    (storage.read_sample_sheet, PAIRS),
    (storage.read_tree, TREES),
]


def perturb_text(texts, rng):
    text = rng.choice(texts)
    for _ in range(rng.randint(1, 4)):
        start, source = rng.randint(0, len(text)), rng.choice(texts)
        fragment = source[rng.randrange(len(source)) :][: rng.randint(0, 20)]
        deleted_count = rng.choice([0, 1, 1, 3, 10, 1000])
        inserted = rng.choice([fragment, *rng.sample(MUTATION_TOKENS, 3)])
        text = text[:start] + inserted + text[start + deleted_count :]
    return text


@pytest.mark.parametrize(("read", "corpus"), READERS, ids=[read.__name__ for read, _ in READERS])
def test_corrupt_file_is_read_or_rejected(read, corpus):
    rng, texts = random.Random(0), [text for text in corpus if isinstance(text, str)]
    for _ in range(10 * int(os.environ.get("GAPMEND_EXAMPLES", 50))):
        text = perturb_text(texts, rng)
        fsspec.filesystem("memory").pipe_file("fuzz", text.encode())
        try:
            with suppress(InputError), warnings.catch_warnings(action="error"):
                read("memory://fuzz")
        except Exception as error:
            raise AssertionError(f"{error!r} on {text!r}") from error
