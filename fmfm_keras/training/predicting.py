"""`predict` and `evaluate`."""

import warnings
import weakref
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from typing import Any

import keras
import numpy as np
import pyarrow as pa
import tensorflow as tf

from fmfm_keras.data import encoded
from fmfm_keras.data.pipeline import check_positive, example_spec
from fmfm_keras.errors import DataError, UnknownValuesWarning
from fmfm_keras.features import FieldEncoder, encoder_of, ops
from fmfm_keras.features.layout import Features, list_keys
from fmfm_keras.layers.tables import numbers_a_row
from fmfm_keras.sources import Batch, Source, cells
from fmfm_keras.sources.reader import ahead
from fmfm_keras.sources.tensors import to_tensor
from fmfm_keras.training import scores
from fmfm_keras.training.sampling import check_rates
from fmfm_keras.training.wiring import check_inputs, probabilities_of

BATCH_SIZE = 2048
_BATCH_NUMBERS = 4_000_000

_scorers: weakref.WeakKeyDictionary[keras.Model, Callable[[Features], Any]] = weakref.WeakKeyDictionary()


def rows_at_once(numbers: int) -> int:
    """For scoring rows that each take so many numbers."""
    return min(max(_BATCH_NUMBERS // numbers, 16), BATCH_SIZE)


def _scorer(model: keras.Model) -> Callable[[Features], Any]:
    """The model as a graph, which is traced once."""
    if model not in _scorers:
        check_inputs(model)
        held = weakref.proxy(model)

        def score(features: Features) -> list[Any]:
            return probabilities_of(held, held(features, training=False))

        _scorers[model] = tf.function(score, autograph=False).get_concrete_function(example_spec(encoder_of(model), 1))
    return _scorers[model]


@dataclass
class Scored:
    """The probabilities of some rows, by label, with the labels and row weights where the rows had them."""

    probabilities: dict[str, np.ndarray]
    labels: dict[str, np.ndarray]
    weights: np.ndarray

    @classmethod
    def of(cls, model: keras.Model, tables: Iterable[pa.RecordBatch], batch_size: int | None = None) -> "Scored":
        batch_size = batch_size or rows_at_once(numbers_a_row(model))
        schema, score = encoder_of(model).schema, _scorer(model)
        outputs, labels, weights = [], [], []
        for table in encoded.rebatch(tables, batch_size):
            outputs.append([output.numpy() for output in score(encoded.tensors_of(table))])
            if encoded.label_key(0) in table.column_names:  # copies, which let the table go
                labels.append([values.astype(np.int8) for values in encoded.labels_of(table, schema).values()])
                weights.append(encoded.weights_of(table).copy())
        outputs = outputs or [[np.zeros(0, np.float32)] * len(schema.labels)]
        probabilities, known = (dict(zip(schema.labels, map(np.concatenate, zip(*part)))) for part in (outputs, labels))
        return cls(probabilities, known, np.concatenate(weights or [np.zeros(0)]))

    def weights_for(self, label: str, sampled_rate: float) -> np.ndarray:
        """The row weights, with each negative row standing for those that were dropped."""
        return self.weights * np.where(self.labels[label] > 0, 1, 1 / sampled_rate)

    def measures(
        self, sampled_rate: float, origin: str, groups: np.ndarray | None = None
    ) -> dict[str, dict[str, float]]:
        results = {}
        for name, labels in self.labels.items():
            weights = self.weights_for(name, sampled_rate)
            require_both_classes(name, weights[labels > 0].sum(), weights.sum(), origin)
            results[name] = scores.summary(labels, self.probabilities[name], weights)
            if groups is not None:
                results[name]["group_auc"] = scores.auc(labels, self.probabilities[name], weights, groups)
        return results


def require_both_classes(label: str, clicks: float, total: float, origin: str) -> None:
    if not 0 < clicks < total * (1 - 1e-12):
        raise DataError(
            f'Column "{label}" holds a single class in {origin}: every row is {int(clicks > 0)}. '
            "Both clicks and rows without one are needed."
        )


def watch_unknowns(encoder: FieldEncoder, tables: Iterable[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
    """Passes the tables on, then warns of fields whose values were nearly all unknown."""
    layout = encoder.layout
    unknown, total = np.zeros(len(layout.fields)), np.zeros(len(layout.fields))
    singles = [spec.number for spec in layout.singles]
    for table in tables:
        if singles:
            unknown[singles] += np.count_nonzero(encoded.features_of(table.select(["ids"]))["ids"] == 0, axis=0)
            total[singles] += len(table)
        for spec in layout.lists:
            ids = table[list_keys(spec.number)[0]].flatten().to_numpy()
            unknown[spec.number] += np.count_nonzero(ids == 0)
            total[spec.number] += len(ids)
        yield table
    for spec in layout.fields:
        counts, seen = encoder.vocabulary(spec.name).counts, total[spec.number]
        if seen >= 20 and unknown[spec.number] >= 0.9 * seen and counts[0] < 0.5 * counts.sum():
            warnings.warn(
                f'{unknown[spec.number] / seen:.0%} of the values of "{spec.name}" are unknown to the model, against '
                f"{counts[0] / counts.sum():.0%} in training. Check that the column is written as it was then.",
                UnknownValuesWarning,
                stacklevel=5,
            )


def encoded_tables(encoder: FieldEncoder, batches: Iterable[Batch], labelled: bool) -> Iterator[pa.RecordBatch]:
    return watch_unknowns(encoder, ahead(encoded.encode(encoder, batch, labelled) for batch in batches))


def _unwrapped(encoder: FieldEncoder, results: dict[str, Any]) -> Any:
    label = encoder.schema.label
    return results[label] if isinstance(label, str) else results


def predict(model: keras.Model, source: Source, batch_size: int | None = None) -> Any:
    """The click probability of each row, as a numpy `(rows,)` in the source's order. It needs no label column.

    For a schema with a list of labels, a dict with one such array for each. The batch size is at most 2,048 by
    default, and less for a model with many numbers a row.
    """
    check_positive(batch_size=1 if batch_size is None else batch_size)
    encoder = encoder_of(model)
    tables = encoded_tables(encoder, encoder.schema.read(source, labelled=False), labelled=False)
    return _unwrapped(encoder, Scored.of(model, tables, batch_size).probabilities)


def score_source(model: keras.Model, source: Source, group: str | None = None) -> tuple[Scored, np.ndarray | None]:
    """A labelled source, scored, and a number for each row's value in the column `group`."""
    encoder = encoder_of(model)
    groups: list[np.ndarray] = []

    def batches() -> Iterator[Batch]:
        for batch in encoder.schema.read(source, extra=group):
            if group:
                text = cells.categories(cells.Column.of(batch, group))
                groups.append(ops.keys(to_tensor(text.dictionary), np.zeros(1)).numpy()[text.indices])
            yield batch

    scored = Scored.of(model, encoded_tables(encoder, batches(), labelled=True))
    if not scored.labels:
        raise DataError("The source has no rows.")
    return scored, np.concatenate(groups) if group else None


def evaluate(model: keras.Model, source: Source, *, group: str | None = None, sampled_rate: float = 1.0) -> Any:
    """Exact measures of the model on labelled data, with the schema's row weights.

    Args:
        model: Built on an encoder.
        source: The data.
        group: A column, which need not be a field. Adds "group_auc": the mean AUC within its groups that hold
            both classes, weighted by their rows.
        sampled_rate: The share of the negative rows that `source` has kept, if it was down-sampled.

    Returns:
        "auc", "log_loss", "normalized_entropy" (log loss over that of the click rate alone) and "calibration"
        (predicted over observed clicks). For a schema with a list of labels, one such dict for each.
    """
    check_rates(sampled_rate=sampled_rate)
    scored, groups = score_source(model, source, group)
    return _unwrapped(encoder_of(model), scored.measures(sampled_rate, "the data", groups))
