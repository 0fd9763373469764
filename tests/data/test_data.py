import platform

import numpy as np
import pytest

import fmfm_keras as fk
from fmfm_keras.data import store
from fmfm_keras.sources import spool
from tests.support import python

ROWS = 20_000
SORTED = {"y": np.arange(ROWS) >= 15_000, "x": np.arange(ROWS) % 7, "row": np.arange(ROWS)}


@pytest.fixture(scope="module")
def numbered():
    """Its row weights are the rows' numbers, so that a batch tells which rows it holds."""
    return fk.FieldEncoder.fit(fk.Schema([fk.Categorical("x")], "y", weight="row"), SORTED)


def row_numbers(weights):
    return np.rint(np.asarray(weights, np.float64) * np.mean(SORTED["row"]))  # the dataset divides by their mean


def order(data):
    return np.concatenate([row_numbers(weights) for _, _, weights in data])


def test_without_shuffling_rows_keep_their_order(numbered):
    data = fk.dataset(SORTED, numbered, 3000)
    assert len(data) == 7
    np.testing.assert_array_equal(order(data), np.arange(ROWS))


@pytest.mark.parametrize("chunk_rows", [1500, 1 << 17])
def test_shuffling_mixes_a_sorted_file_by_the_seed(numbered, chunk_rows, monkeypatch):
    monkeypatch.setattr(store, "CHUNK_ROWS", chunk_rows)
    monkeypatch.setattr(spool, "_MEMORY_BYTES", 50_000)
    data, twin, other = (fk.dataset(SORTED, numbered, 500, shuffle=True, seed=seed) for seed in (1, 1, 2))
    first, second = order(data), order(data)
    for rows in (first, second):
        np.testing.assert_array_equal(np.sort(rows), np.arange(ROWS))
        assert np.abs(rows.reshape(-1, 500).mean(axis=1) / ROWS - 0.5).max() < 0.06
    np.testing.assert_array_equal(order(twin), first)
    assert np.mean(first == second) < 0.01 > np.mean(first == order(other))
    tokens = np.array(numbered.vocabulary("x").tokens.to_pylist(), int)
    for features, labels, weights in data.as_numpy_iterator():
        rows = row_numbers(weights)
        np.testing.assert_array_equal(labels[:, 0], rows >= 15_000)
        np.testing.assert_array_equal(tokens[features["ids"][:, 0] - 1], rows % 7)


def test_the_synthetic_log_is_seeded_and_draws_by_its_probabilities():
    log = fk.synthetic_log(50_000, seed=3, click_rate=0.05)
    assert log.table == fk.synthetic_log(50_000, seed=3, click_rate=0.05).table
    clicks, likely = log.table["click"].to_numpy(), log.probabilities > 0.2
    assert clicks.mean() == pytest.approx(0.05, abs=0.004)
    assert clicks[likely].mean() == pytest.approx(log.probabilities[likely].mean(), abs=0.03)


@pytest.mark.skipif(platform.libc_ver()[0] != "glibc", reason="the setting is glibc's")
def test_a_pass_leaves_the_allocator_keeping_large_blocks():
    """TensorFlow's `from_generator` would have each one mapped anew, and faulted in page by page."""
    script = """
import ctypes, fmfm_keras as fk
class Info(ctypes.Structure):
    _fields_ = [(f"field{i}", ctypes.c_size_t) for i in range(10)]
libc, log = ctypes.CDLL(None), fk.synthetic_log(100).table
libc.mallinfo2.restype = Info
list(fk.dataset(log, fk.FieldEncoder.fit(fk.Schema.infer(log, "click"), log)))
mapped = libc.mallinfo2().field4
for _ in range(40):
    libc.malloc(20 << 20)
print((libc.mallinfo2().field4 - mapped) >> 20)"""
    assert int(python("-c", script).stdout) < 20
