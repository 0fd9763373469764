"""Which examples a model has learned, so that neither a later run nor the gate judges it by them."""

import hashlib
from collections.abc import Iterable
from dataclasses import replace

import numpy as np

from fmfm_keras.features import Field, Schema
from fmfm_keras.features.examples import hashes_of_numbers, mixed
from fmfm_keras.features.record import SeenRows
from fmfm_keras.workers import WorkerGroup

_REMEMBERED_EXAMPLES = 50_000
OVERLAP = 0.01  # of the rows; with fewer that were trained on before, the data counts as new


def key_fields(seen: SeenRows, schema: Schema) -> list[Field]:
    """The fields by which `seen` knows its examples. Empty if it knows none, or if one has been dropped since."""
    fields = {field.name: field for field in schema.fields if field.columns}
    return [fields[name] for name in seen.key] if seen.key and set(seen.key) <= set(fields) else []


def positions_of(seen: SeenRows, hashes: np.ndarray) -> np.ndarray:
    salt = mixed(np.array([seen.seed % 2**64], np.uint64))
    return (mixed(hashes + salt) >> np.uint64(32)).astype(np.int64)


def learned_share(seen: SeenRows, hashes: Iterable[np.ndarray], workers: WorkerGroup) -> float:
    """The share of these rows whose example the model has trained on, as it has where a window of days moves on."""
    sampled = learned = 0
    for batch in hashes:
        positions = positions_of(seen, batch)
        positions = positions[positions < seen.complete_below]
        sampled, learned = sampled + len(positions), learned + int(np.isin(positions, seen.positions).sum())
    sampled, learned = workers.total(sampled), workers.total(learned)
    return learned / sampled if sampled else 1.0


def digest_of(examples: Iterable[tuple[np.ndarray, np.ndarray]]) -> int:
    """Of the hashes and the labels of all rows, in their order."""
    state = hashlib.sha256()
    for hashes, labels in examples:
        state.update(hashes + hashes_of_numbers(labels))
    return int.from_bytes(state.digest()[:7])


def with_examples(seen: SeenRows, examples: Iterable[tuple[np.ndarray, np.ndarray]], workers: WorkerGroup) -> SeenRows:
    """`seen`, after a run on these hashes and labels."""
    for hashes, labels in examples:
        seen = _with_positions(seen, positions_of(seen, hashes), label_bits(labels))
    seen = replace(seen, complete_below=min(workers.values(seen.complete_below)))
    return _with_positions(seen, workers.joined(seen.positions), workers.joined(seen.labels))


def _with_positions(seen: SeenRows, positions: np.ndarray, labels: np.ndarray) -> SeenRows:
    positions, labels = np.concatenate([seen.positions, positions]), np.concatenate([seen.labels, labels])
    is_sampled = positions < seen.complete_below
    distinct, places = np.unique(positions[is_sampled], return_inverse=True)
    bits = np.zeros(len(distinct), np.uint8)
    np.bitwise_or.at(bits, places, labels[is_sampled])
    bound = int(distinct[_REMEMBERED_EXAMPLES]) if len(distinct) > _REMEMBERED_EXAMPLES else seen.complete_below
    kept = distinct < bound
    return replace(seen, positions=distinct[kept].astype(np.uint32), labels=bits[kept], complete_below=bound)


def label_bits(labels: np.ndarray) -> np.ndarray:
    """The first bit for 0, the second for 1, and one of the other six for any other value."""
    places = np.select([labels == 0, labels == 1], [0, 1], 2 + (hashes_of_numbers(labels) % np.uint64(6)).astype(int))
    return (1 << places).astype(np.uint8)
