"""Runs a model over encoded rows."""

import itertools
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace

import keras
import numpy as np
import pyarrow as pa

from fmfm_keras.data import encoded
from fmfm_keras.data.targets import sampling_weights
from fmfm_keras.features import Label, Schema, encoder_of
from fmfm_keras.models.wiring import check_wiring, numbers_per_example, require_probabilities
from fmfm_keras.scoring import intervals
from fmfm_keras.scoring.scorers import plain_scorer, scorer_on_kernels
from fmfm_keras.workers import WorkerGroup

type Predictions = dict[str, np.ndarray]
"""A `(rows,)` for each label."""

BATCH_SIZE = 2048
_BATCH_NUMBERS = 4_000_000

_PLAIN_NUMBERS = 100_000_000  # so many are scored before loading the kernels is worth its half second


def rows_at_once(numbers: int) -> int:
    """For scoring examples that each take so many numbers."""
    return min(max(_BATCH_NUMBERS // numbers, 16), BATCH_SIZE)


def predicted_batches(
    model: keras.Model, tables: Iterable[pa.RecordBatch], batch_size: int | None = None, on_kernels: bool = False
) -> Iterator[tuple[pa.RecordBatch, Predictions]]:
    """The rows in batches, each with its predictions.

    `on_kernels` is for a caller that has loaded them already. Otherwise only many rows are scored there.
    """
    check_wiring(model)
    labels = encoder_of(model).schema.targets
    batches = encoded.rebatch(tables, batch_size or rows_at_once(numbers_per_example(model)))
    for table, outputs in _scored_batches(model, batches, on_kernels):
        for label, scores in zip(labels, outputs):
            if label.is_probability:
                require_probabilities(scores)
        yield table, {label.name: scores for label, scores in zip(labels, outputs)}


def _scored_batches(
    model: keras.Model, tables: Iterator[pa.RecordBatch], on_kernels: bool
) -> Iterator[tuple[pa.RecordBatch, Sequence[np.ndarray]]]:
    if not on_kernels:
        score, rows_left = plain_scorer(model), _PLAIN_NUMBERS // numbers_per_example(model)
        while rows_left > 0 and (table := next(tables, None)) is not None:
            yield table, score(table)
            rows_left -= len(table)
    if (table := next(tables, None)) is not None:
        with scorer_on_kernels(model) as score:
            for each in itertools.chain([table], tables):
                yield each, score(each)


def concatenated(parts: Sequence[Predictions], names: Sequence[str]) -> Predictions:
    return {name: np.concatenate([part[name] for part in parts] or [np.zeros(0, np.float32)]) for name in names}


def check_sampled_label(labels: Sequence[Label], kept_rate: float) -> None:
    if kept_rate != 1 and not labels[0].is_binary:
        raise ValueError(
            f'Down-sampling drops rows whose first label is 0, and "{labels[0].name}" is not binary. '
            "Name a binary label first, or use row weights."
        )


@dataclass
class Scored:
    """The predictions for some examples, with their labels and weights. NaN is a missing label.

    Attributes:
        is_counted: Whether each weight is the number of examples that its row stands for.
        groups: A number for each row's group, such as its user, if a column of groups was named.
    """

    schema: Schema
    predictions: Predictions
    labels: dict[str, np.ndarray]
    weights: np.ndarray
    is_counted: bool = False
    groups: np.ndarray | None = None

    @classmethod
    def of(cls, model: keras.Model, tables: Iterable[pa.RecordBatch], on_kernels: bool = False) -> Scored:
        """For encoded rows with labels. The arguments are those of `predicted_batches`."""
        schema = encoder_of(model).schema
        outputs, labels, weights = [], [], [np.zeros(0, np.float32)]
        for table, predictions in predicted_batches(model, tables, on_kernels=on_kernels):
            outputs.append(predictions)
            labels.append({name: values.copy() for name, values in encoded.labels_of(table, schema).items()})
            weights.append(encoded.weights_of(table).copy())  # copies, so that the table can be freed
        names = schema.labels
        return cls(schema, concatenated(outputs, names), concatenated(labels, names), np.concatenate(weights))

    def pooled(self, workers: WorkerGroup) -> Scored:
        """With the examples of the other workers."""
        return self._map_columns(workers.joined)

    def take(self, rows: np.ndarray) -> Scored:
        return self._map_columns(lambda column: column[rows])

    def _map_columns(self, change: Callable[[np.ndarray], np.ndarray]) -> Scored:
        predictions = {name: change(column) for name, column in self.predictions.items()}
        labels = {name: change(column) for name, column in self.labels.items()}
        groups = None if self.groups is None else change(self.groups)
        return replace(self, predictions=predictions, labels=labels, weights=change(self.weights), groups=groups)

    def with_joints(self) -> Scored:
        """With a further label for each joint probability. It is 0 wherever one of its labels is."""
        labels = self.schema.with_joints(self.labels)
        for name, chain in self.schema.joints.items():
            labels[name][np.any([self.labels[link] == 0 for link in chain], axis=0)] = 0
        return replace(self, predictions=self.schema.with_joints(self.predictions), labels=labels)

    def is_probability(self, name: str) -> bool:
        return all(label.is_probability for label in self.schema.targets if label.name == name)

    def logits(self) -> Predictions:
        """A number stands for itself."""
        logits = dict(self.predictions)
        for name in filter(self.is_probability, self.predictions):
            chances = np.clip(self.predictions[name].astype(np.float64), 1e-9, 1 - 1e-7)
            logits[name] = np.log(chances / (1 - chances))
        return logits

    def row_weights(self, sampled_rate: float) -> np.ndarray:
        """The examples' weights, with each negative one standing for those that were dropped."""
        return self.weights * sampling_weights(self.labels, sampled_rate)

    def rows_with(self, name: str) -> np.ndarray | slice:
        """Selects the examples that have this label."""
        is_missing = np.isnan(self.labels[name])
        return ~is_missing if is_missing.any() else slice(None)

    def known(self, name: str, sampled_rate: float) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The labels, the predictions and the weights of those examples."""
        rows = self.rows_with(name)
        weights = self.row_weights(sampled_rate)
        if name in self.schema.joints:
            weights = self._weights_for_joint(self.schema.joints[name], weights)
        return self.labels[name][rows], self.predictions[name][rows], weights[rows]

    def counts(self, name: str) -> np.ndarray | None:
        """How many examples each row with this label stands for. None where each is one."""
        return self.weights[self.rows_with(name)].astype(np.float64) if self.is_counted else None

    def estimates(self, name: str, sampled_rate: float) -> dict[str, intervals.Estimate]:
        """The measures of one label, with what their intervals need."""
        groups = None if self.groups is None else self.groups[self.rows_with(name)]
        labels, predictions, weights = self.known(name, sampled_rate)
        return intervals.estimates(labels, predictions, weights, self.is_probability(name), groups, self.counts(name))

    def examples_of_rarer_class(self, name: str) -> int:
        """For a label that is a number, all examples that have it."""
        labels, _, weights = self.known(name, 1.0)
        counts, has_weight = self.counts(name), weights > 0
        if not self.is_probability(name):
            return round(has_weight.sum() if counts is None else counts.sum())
        if counts is None:
            return int(min(np.sum(has_weight & (labels > 0)), np.sum(has_weight & (labels < 1))))
        return round(min(counts @ labels, counts @ (1 - labels)))

    def _weights_for_joint(self, chain: Sequence[str], weights: np.ndarray) -> np.ndarray:
        """The clicks that have the next label stand for those that lack it too. Else clicks would seem too rare."""
        for condition, label in itertools.pairwise(chain):
            is_asked = self.labels[condition] == 1
            asked, answered = weights[is_asked].sum(), weights[is_asked & ~np.isnan(self.labels[label])].sum()
            if answered:
                weights = np.where(is_asked, weights * (asked / answered), weights)
            elif asked:  # nothing is known of this label
                return np.zeros_like(weights)
        return weights
