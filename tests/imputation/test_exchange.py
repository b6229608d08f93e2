"""The shuffle of candidate rows between blocks, and the records that describe it."""

from collections import Counter
from dataclasses import dataclass

import numpy as np
import pytest
from scipy.sparse import csr_array

from gapmend.imputation.omics.auto.records import pack_records, read_record
from gapmend.imputation.omics.blocks import exchange
from gapmend.imputation.omics.blocks.candidates import CandidateSet
from gapmend.imputation.omics.blocks.context import BlockTask
from gapmend.imputation.omics.blocks.plan import Block

BLOCK_SIZE, WIDTHS = 20, {"a": 3, "b": 2}


@dataclass
class CountedArray:
    """An array in a store, which counts its reads."""

    values: np.ndarray
    counts: Counter

    @property
    def shape(self):
        return self.values.shape

    def __getitem__(self, rows):
        self.counts["requests"] += 1
        return self.values[rows]


class CountingRunner:
    def __init__(self):
        self.counts = Counter()

    def map_large(self, name, function, keys):
        results = [function(key)["rows"] for key in keys]
        self.counts["requests"] += len(results)
        self.counts["max_cells"] = max(self.counts["max_cells"], *(x.size for x in results), 0)
        return [{"rows": CountedArray(x, self.counts)} for x in results]


def run_exchange(block_count, draw_candidates):
    """Each row holds its feature's index. The last two blocks are a narrower layer."""
    runner, blocks, estimates, candidates = CountingRunner(), [], [], []
    for n in range(block_count):
        layer, first = ("a", 0) if n < block_count - 2 else ("b", block_count - 2)
        rows = slice((n - first) * BLOCK_SIZE, (n - first + 1) * BLOCK_SIZE)
        blocks.append(Block(n, layer, rows, first * BLOCK_SIZE))
        values = np.r_[blocks[n].span].astype(np.float32)[:, None].repeat(WIDTHS[layer], axis=1)
        estimates.append(CountedArray(values, runner.counts))
        candidates.append(np.unique(draw_candidates(n)))
    plan = exchange.plan_exchange(blocks, [x.shape[1] for x in estimates], candidates)
    segments = exchange.exchange_rows(blocks, estimates, plan, runner)
    for task, expected in zip(map(BlockTask, blocks, segments), candidates, strict=True):
        rows = task.read_candidates()
        assert all(x.shape[1] == WIDTHS[name] for name, x in rows.items())
        assert [index for x in rows.values() for index in x[:, -1]] == expected.tolist()
    return runner.counts


def test_requests_grow_linearly_with_blocks(monkeypatch):
    """As at 10,000 samples, a task's memory holds little more than one block's candidates."""
    monkeypatch.setattr(exchange, "MAX_TASK_CELLS", 1_000)
    monkeypatch.setattr(exchange, "MAX_FAN_IN", 8)
    rng, requests = np.random.default_rng(0), {}
    for count in (100, 400):
        counts = run_exchange(count, lambda _, n=count: rng.integers(n * BLOCK_SIZE, size=300))
        requests[count] = counts["requests"] / count
        assert counts["max_cells"] <= 1_000
    # Requests between all pairs of blocks would be about 95 and 210 for each block.
    assert requests[400] < 1.6 * requests[100] and requests[400] < 4 * 8


@pytest.mark.parametrize("block_count", [3, 50])
def test_memory_is_bounded_if_all_blocks_need_the_same_rows(monkeypatch, block_count):
    monkeypatch.setattr(exchange, "MAX_TASK_CELLS", 100)
    monkeypatch.setattr(exchange, "MAX_FAN_IN", 4)
    counts = run_exchange(block_count, lambda n: np.arange(10, 50 if n != 1 else 0))
    assert 0 < counts["max_cells"] <= 100


def test_blocks_without_candidates_make_no_request():
    assert not run_exchange(3, lambda _: np.empty(0, int))["requests"]


def test_records_round_trip():
    links = {"b": [csr_array(np.eye(3, dtype=bool))], "a": []}
    records = [CandidateSet(np.arange(n, dtype=np.int32), links) for n in (0, 3)]
    packed = pack_records([None, *records])
    assert packed.dtype == np.int64 and read_record(packed, 0, CandidateSet) is None
    for index, expected in enumerate(records, 1):
        actual = read_record(packed, index, CandidateSet)
        np.testing.assert_array_equal(actual.features, expected.features, strict=True)
        assert list(actual.links) == ["b", "a"] and not actual.links["a"]
        np.testing.assert_array_equal(actual.links["b"][0].toarray(), np.eye(3))
