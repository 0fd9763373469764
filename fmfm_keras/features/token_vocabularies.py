"""From the counts of tokens to the vocabularies that keep the frequent ones."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from fmfm_keras import defaults
from fmfm_keras.features.counting import TokenCounter
from fmfm_keras.features.vocabulary import Vocabulary
from fmfm_keras.workers import WorkerGroup


@dataclass(frozen=True)
class _Rule:
    min_count: int
    max_size: int | None


class TokenVocabularies:
    """Counts the tokens of all fields in one bounded memory. The tokens of `earlier` vocabularies keep their ids.

    Args:
        names: Of all the encoder's vocabularies, in their order.
        earlier: The vocabularies to extend, if any.
        max_absent: How many tokens per field keep their ids although the new data does not contain them.
        workers: The workers that each count a part of the data.
    """

    def __init__(
        self, names: list[str], earlier: Mapping[str, Vocabulary], max_absent: int, workers: WorkerGroup
    ) -> None:
        self._workers = workers
        self._slots = {name: slot for slot, name in enumerate(names)}
        self._earlier, self._max_absent = earlier, max_absent
        self._counter = TokenCounter()
        self._rules: dict[str, _Rule] = {}
        self._occurrences = dict.fromkeys(names, 0.0)
        self._waiting: list[tuple[int, pa.DictionaryArray, np.ndarray | None]] = []

    def declare(self, name: str, min_count: int, max_size: int | None) -> None:
        self._rules[name] = _Rule(min_count, max_size)
        if name in self._earlier and self._workers.is_chief:
            faded = defaults.COUNT_DECAY * self._earlier[name].counts
            self._counter.carry_over(self._slots[name], self._earlier[name].tokens, faded[1:])
            self._occurrences[name] += faded.sum()

    def add(self, name: str, tokens: pa.DictionaryArray, weights: np.ndarray | None) -> None:
        """Count a column of tokens. Without `weights`, each counts as one."""
        self._occurrences[name] += len(tokens) if weights is None else weights.sum(dtype=np.float64)
        self._waiting.append((self._slots[name], tokens, weights))

    def end_batch(self) -> None:
        """The columns of a batch are counted together, which costs less than one by one."""
        if self._waiting:
            self._counter.add(self._waiting)
        self._waiting = []

    def vocabularies(self) -> dict[str, Vocabulary]:
        kept: dict[str, list[pa.RecordBatch]] = {name: [] for name in self._rules}
        thresholds = np.array([self._rules[name].min_count if name in self._rules else 0 for name in self._slots])
        self.end_batch()
        occurrences = self._workers.summed(np.array(list(self._occurrences.values())))
        self._occurrences = dict(zip(self._occurrences, occurrences.tolist()))
        for part in self._counter.pooled(self._workers).totals():
            frequent = part["seen"].to_numpy() >= thresholds[part["slot"]]
            part = part.filter(frequent | (part["old_id"].to_numpy() > 0))
            for name, rule in self._rules.items():
                kept[name].append(part.filter(pc.equal(part["slot"], self._slots[name])))
                if rule.max_size and not self._earlier:
                    kept[name] = [_by_count(kept[name])[: rule.max_size]]
        return {name: self._vocabulary(name, kept.pop(name)) for name in self._rules}

    def _vocabulary(self, name: str, parts: list[pa.RecordBatch]) -> Vocabulary:
        total = self._occurrences[name]
        if not parts:
            return Vocabulary(np.array([total]), pa.array([], pa.string()))
        table = _by_count(parts)
        if self._earlier:
            table = table.take(_stable_order(table, self._rules[name].max_size, self._max_absent))
        counts = table["count"].to_numpy()
        return Vocabulary(np.concatenate([[max(total - counts.sum(), 0)], counts]), table["token"])


def _by_count(parts: list[pa.RecordBatch]) -> pa.RecordBatch:
    return pa.concat_batches(parts).sort_by([("count", "descending"), ("token", "ascending")])


def _stable_order(table: pa.RecordBatch, max_size: int | None, max_absent: int) -> np.ndarray:
    """The rows of `table` in the order of their ids. An old token keeps its id, or gives it to a new token."""
    old_ids, absent = table["old_id"].to_numpy(), table["seen"].to_numpy() == 0
    old = np.flatnonzero(old_ids)
    wanted = ~absent | (np.cumsum(absent) <= max_absent)
    if max_size:
        wanted &= np.cumsum(wanted) <= max_size
    order = np.empty(len(old), np.int64)
    order[old_ids[old] - 1] = old
    new = np.flatnonzero(wanted & (old_ids == 0))
    freed = old_ids[old[~wanted[old]]][::-1][: len(new)] - 1  # the rarest go first
    order[freed] = new[: len(freed)]
    return np.concatenate([order, new[len(freed) :]])
