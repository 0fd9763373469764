"""Gives a trained model a memory of exact pairs of ids, where that clearly lowers its log loss in validation.

The counts come from the training rows and their weights from the validation rows, so no row meets its own label.
"""

import itertools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import keras
import numpy as np
import pyarrow as pa

from fmfm_keras import defaults
from fmfm_keras.data.store import RowStore
from fmfm_keras.features import encoder_of
from fmfm_keras.layers._shared.pair_memory import SIGNS, PairMemory, signs_of
from fmfm_keras.layers._shared.pairs import Pair
from fmfm_keras.models.heads import with_memory
from fmfm_keras.scoring.scored import Scored
from fmfm_keras.training.logistic import Logistic
from fmfm_keras.training.pair_counts import NOTHING, Examples, PairCounts, counted_on
from fmfm_keras.training.preparing import PreparedData

_CANDIDATES = 48  # pairs
_SAMPLE_ROWS = 1 << 18  # of the training data, on which the candidates are tried
_VALID_ROWS = 1 << 16
_CHUNK_ROWS = 1 << 19
_SEED = 512_774_209  # not a common one, with which the data may have been drawn
_BEYOND_CHANCE = 20.0  # of the summed log loss. A useless pair gains so much once in twenty million times.
_LEAST_NEWS = 0.8  # of the share of validation rows that should be the first of their kind

type Counts = dict[Pair, PairCounts]


@dataclass(frozen=True)
class Judge:
    """Validation rows with the model's logits, on which it is seen what counts can add.

    Attributes:
        well_known: For each column, whether an id would have its place in the vocabulary with one row less.
    """

    examples: Examples
    problem: Logistic
    well_known: list[np.ndarray]

    @classmethod
    def of(cls, model: keras.Model, valid: RowStore, kept_rate: float, on_kernels: bool) -> Judge:
        random, share = np.random.default_rng(_SEED), _VALID_ROWS / valid.rows
        sample = (chunk.filter(random.random(len(chunk)) < share) for chunk in valid.chunks())
        table = pa.concat_batches(list(valid.team.pooled(sample)))
        scored = Scored.of(model, [table], on_kernels=on_kernels)
        ((label, logits),) = scored.logits().items()
        weights = scored.row_weights(kept_rate)
        weights *= weights.sum() / (weights @ weights)  # so that uneven weights count as the fewer rows that they are
        layout = encoder_of(model).layout
        assert layout.counts is not None
        counts = [layout.counts[spec.vocabulary] for spec in layout.singles]
        well_known = [own > max(own[1:].min(initial=np.inf), defaults.MIN_COUNT) + 0.5 for own in counts]
        return cls(Examples.of(table, 1.0), Logistic(logits, scored.labels[label], weights), well_known)

    @property
    def first_columns(self) -> np.ndarray:
        """For the scale and the shift."""
        return np.stack([self.problem.offsets, np.ones_like(self.problem.offsets)])

    def columns(self, pair: Pair, counts: PairCounts) -> np.ndarray:
        return np.ascontiguousarray(
            np.asarray(signs_of(keras.ops.convert_to_tensor(counts.at(self.examples.keys(pair))))).T
        )

    def was_counted(self, counts: Counts) -> bool:
        """Whether the counts clearly hold validation rows, as they do where the two files overlap."""
        return any(itertools.starmap(self._has_too_little_news, counts.items()))

    def _has_too_little_news(self, pair: Pair, own: PairCounts) -> bool:
        """A new row is the first of its combination and label as often as a counted row is the only one."""
        keys = self.examples.keys(pair)
        of_own_label = np.where(self.examples.clicks > 0, *own.at(keys).T)[keys > 0]
        first, second = own.combinations().ids.T
        counts = own.counts[self.well_known[pair[0]][first] & self.well_known[pair[1]][second]]
        expected = len(of_own_label) * counts[counts <= 1].sum() / max(counts.sum(), 1)
        return bool(np.sum(of_own_label == 0) < _LEAST_NEWS * expected - 3 * expected**0.5)

    def chosen(self, candidates: Counts) -> list[Pair]:
        """One at a time, the pair that adds most to those before it."""
        left = {pair: self.columns(pair, counts) for pair, counts in candidates.items()}
        columns, chosen = self.first_columns, list[Pair]()
        coefficients, logits = self.problem.fit(columns, np.zeros(len(columns)))
        least = max(_BEYOND_CHANCE, defaults.LEAST_MEMORY_GAIN * self.problem.losses(logits))
        while left and len(chosen) < defaults.MOST_REMEMBERED_PAIRS:
            gains = {pair: self._gain(own, logits) for pair, own in left.items()}
            best = max(gains, key=gains.__getitem__)
            if gains[best] < least:
                break
            wider = np.concatenate([columns, left.pop(best)])
            found, new_logits = self.problem.fit(wider, np.pad(coefficients, (0, SIGNS)))
            if self.problem.losses(logits) - self.problem.losses(new_logits) >= least:
                columns, coefficients, logits, chosen = wider, found, new_logits, [*chosen, best]
            left = {pair: own for pair, own in left.items() if gains[pair] >= least / 4}
        return chosen

    def _gain(self, own: np.ndarray, logits: np.ndarray) -> float:
        columns = np.concatenate([own, [logits, np.ones_like(logits)]])
        return self.problem.newton_step(columns, logits, np.zeros(len(columns)))[1]

    def all_columns(self, counts: Counts) -> np.ndarray:
        return np.concatenate([self.first_columns, *itertools.starmap(self.columns, counts.items())])

    def weights_for(self, counts: Counts) -> np.ndarray:
        """The scale less 1, the shift, and then the weights of each pair."""
        columns = self.all_columns(counts)
        return self.problem.fit(columns, np.zeros(len(columns)))[0]


class Remembering:
    """Chooses and weighs the pairs for `model`, which has no memory and is trained.

    Args:
        earlier: The memory that the run began with. Its counts go on, faded.
        may_overlap: False where the validation rows are sure to be new to the counts.
    """

    def __init__(
        self, model: keras.Model, data: PreparedData, earlier: PairMemory | None, judge: Judge, may_overlap: bool
    ) -> None:
        self._model, self._mean_weight = model, data.encoder.totals.mean_weight
        sample = next(self._chunks(data.training, _SAMPLE_ROWS))
        candidates = {pair: PairCounts.of(sample, pair) for pair in _candidates(model)}
        before = _counts_of(earlier, defaults.COUNT_DECAY)
        candidates |= {pair: own + PairCounts.of(sample, pair) for pair, own in before.items()}
        chosen = [] if may_overlap and judge.was_counted(candidates) else judge.chosen(candidates)
        self._counts = {pair: before.get(pair, NOTHING) for pair in chosen}
        self._count(data.training)
        if may_overlap and judge.was_counted(self._counts):
            self._counts = {}
        self._weights = judge.weights_for(self._counts)

    @property
    def has_pairs(self) -> bool:
        return bool(self._counts)

    def _chunks(self, rows: RowStore, size: int) -> Iterator[Examples]:
        return (Examples.of(table, self._mean_weight) for table in rows.batches(size))

    def _count(self, rows: RowStore) -> None:
        if pairs := list(self._counts):
            most = defaults.MOST_COMBINATIONS // len(pairs)
            totals = counted_on(list(self._counts.values()), pairs, self._chunks(rows, _CHUNK_ROWS), most)
            self._counts = dict(zip(pairs, totals))

    def add_latest(self, rows: RowStore, judge: Judge) -> None:
        """The model has learned from the validation rows since, and with them their click rate, as the shift had."""
        columns = judge.all_columns(self._counts)
        problem = replace(judge.problem, offsets=judge.problem.offsets + self._weights @ columns)
        self._weights[1] += problem.fit(columns[1:2], np.zeros(1))[0][0]
        self._count(rows)

    def model(self) -> keras.Model:
        """The model with the memory, or itself if no pair was worth it."""
        if not self.has_pairs:
            return self._model
        entries = sum(len(own.keys) for own in self._counts.values())
        memory = PairMemory(list(self._counts), entries, name=self._model.layers[-1].name)
        remembering = with_memory(self._model, memory)
        memory.set_combinations([own.combinations() for own in self._counts.values()])
        _assign(memory, self._weights)
        return remembering


def weigh_again(memory: PairMemory, judge: Judge) -> None:
    """For a model that is trained in place, and so keeps its pairs and their counts."""
    if not judge.was_counted(counts := _counts_of(memory)):
        _assign(memory, judge.weights_for(counts))


def _assign(memory: PairMemory, weights: np.ndarray) -> None:
    memory.scale.assign(1 + weights[:1])
    memory.shift.assign(weights[1:2])
    memory.kernel.assign(weights[2:].reshape(-1, SIGNS))


def _counts_of(memory: PairMemory | None, fading: float = 1.0) -> Counts:
    if memory is None:
        return {}
    return {pair: PairCounts.remembered(own, fading) for pair, own in zip(memory.pairs, memory.get_combinations())}


def _candidates(model: keras.Model) -> Sequence[Pair]:
    """The pairs with the most combinations. Those with few are what the embeddings learn well."""
    layout = encoder_of(model).layout
    sizes = {column: layout.sizes[spec.vocabulary] for column, spec in enumerate(layout.singles) if spec.plain}
    largest = sorted(sizes, key=sizes.__getitem__, reverse=True)[:_CANDIDATES]
    pairs = itertools.combinations_with_replacement(sorted(largest), 2)
    return sorted(pairs, key=lambda pair: -sizes[pair[0]] * sizes[pair[1]])[:_CANDIDATES]
