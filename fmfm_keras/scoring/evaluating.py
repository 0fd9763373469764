"""`evaluate`: a model's measures on labelled data."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pyarrow as pa

from fmfm_keras import sources
from fmfm_keras.data.pipeline import check_positive
from fmfm_keras.errors import DataError
from fmfm_keras.features import Schema
from fmfm_keras.features.labels import Labels, as_labels
from fmfm_keras.scoring import measures, ranking
from fmfm_keras.scoring.exports import UNNAMED_LABEL
from fmfm_keras.scoring.predicting import unwrapped
from fmfm_keras.scoring.predictors import AnyModel, Predictor, predictor_of, with_predictions
from fmfm_keras.scoring.scored import Scored, check_sampled_label, concatenated
from fmfm_keras.sources import Batch, Source
from fmfm_keras.sources.values.cells import Column
from fmfm_keras.sources.values.keys import keys_of, tokens_in
from fmfm_keras.sources.values.text import offsets_of

MOST_SEGMENTS = 10_000


def evaluate(
    model: AnyModel,
    source: Source,
    *,
    group: str | None = None,
    k: int = 10,
    by: str | None = None,
    sampled_rate: float = 1.0,
    label: str | None = None,
) -> dict[str, Any]:
    """Exact measures of the model on labelled data, with the schema's row weights.

    Args:
        model: A Keras model, its file, or an export's folder.
        source: The data.
        group: A column, such as the user or the request, within which rows are ranked. It need not be a field.
            Adds "group_auc", "ndcg@10", "mrr@10" and "recall@10". A row whose cell is empty is in no group.
        k: Where those rankings are cut.
        by: A column of segments. The result then has each of its values as a key, the most frequent first, with that
            segment's measures and its number of "rows".
        sampled_rate: The share of the negative rows that `source` has kept, if it was down-sampled.
        label: The label column of an export of version 0.2.0, which does not hold its name.

    Returns:
        "auc", "log_loss", "normalized_entropy" (log loss over that of the click rate alone) and "calibration"
        (predicted over observed clicks). For a number, "rmse", "mae", "r2" and "mean_error". For a list of labels,
        one such dict for each, and for each joint probability. A measure that needs a class that the rows lack is NaN.
    """
    check_positive(k=k)
    check_one_column(group=group, by=by)
    predictor = labelled_predictor(model, label, sampled_rate)
    segments = Segments(by)
    batches = segments.passing(read_labelled(predictor, source, [group, by]))
    scored, groups = score_batches(predictor, batches, source, group)
    if by is None:
        return unwrapped(predictor.schema, measures_of(scored, sampled_rate, groups, k))
    results: dict[str, Any] = {}
    for name, rows in segments.rows().items():
        found = measures_of(scored.take(rows), sampled_rate, None if groups is None else groups[rows], k)
        results[name] = unwrapped(predictor.schema, {label: own | {"rows": len(rows)} for label, own in found.items()})
    return results


def check_one_column(**columns: str | None) -> None:
    for argument, name in columns.items():
        if name is not None and not (isinstance(name, str) and name):
            raise ValueError(
                f"{argument} takes the name of one column, not {name!r}. For the combinations of several, add a column "
                "that joins their values."
            )


def labelled_predictor(model: AnyModel, like: Schema | Labels | None, sampled_rate: float) -> Predictor:
    measures.check_rates(sampled_rate=sampled_rate)
    predictor = predictor_of(model, like)
    labels = predictor.schema.labels
    if labels == (UNNAMED_LABEL,):
        raise ValueError(f'{model} was exported by version 0.2.0, and does not name its label. Pass label="click".')
    if like is not None and not isinstance(like, Schema) and tuple(each.name for each in as_labels(like)) != labels:
        raise ValueError(f"The model's label is {predictor.schema.label!r}, not {like!r}. Leave out label=.")
    check_sampled_label(predictor.schema.targets, sampled_rate)
    return predictor


def read_labelled(predictor: Predictor, source: Source, extra: Sequence[str | None] = ()) -> Iterator[Batch]:
    """In raw types. Each `extra` column is there once more as tokens, under `_as_tokens(name)`, whatever its role."""
    schema, names = predictor.schema, list(dict.fromkeys(name for name in extra if name))
    negatives: dict[str, float] = {}
    request = schema.request().with_more(names, predictor.conventions)
    for batch in sources.not_empty(sources.read(source, request), source):
        clean = schema.cleaned(batch, True, negatives)
        for name in names:
            clean = replace(clean, table=clean.table.append_column(_as_tokens(name), tokens_in(Column.of(batch, name))))
        yield clean


def _as_tokens(column: str) -> str:
    return f"{column} (as tokens)"


@dataclass(frozen=True)
class _Truth:
    labels: dict[str, np.ndarray]
    weights: np.ndarray
    groups: np.ndarray | None


def score_batches(
    predictor: Predictor, batches: Iterable[Batch], source: Source, group: str | None = None, warns: bool = True
) -> tuple[Scored, np.ndarray | None]:
    """Scores batches from `read_labelled`. With a `group`, also gives a number for each row's value in that column."""
    schema = predictor.schema

    def truth_of(table: pa.RecordBatch) -> _Truth:
        labels = {name: table[name].to_numpy().copy() for name in schema.labels}  # so that the table can be freed
        weights = table[schema.weight].to_numpy().copy() if schema.weight else np.ones(len(table), np.float32)
        return _Truth(labels, weights, _groups_of(table[_as_tokens(group)]) if group else None)

    noted = ((batch, truth_of(batch.table)) for batch in batches)
    truths, predictions = zip(*with_predictions(predictor, noted, warns=warns))
    labels = concatenated([truth.labels for truth in truths], schema.labels)
    weights = np.concatenate([truth.weights for truth in truths])
    if not weights.any():
        raise DataError(f"Every row of {sources.name_of(source)} has weight 0.")
    is_counted = _are_counts(weights, schema, labels[schema.labels[0]])
    scored = Scored(schema, concatenated(predictions, schema.labels), labels, weights, is_counted)
    return scored, np.concatenate([truth.groups for truth in truths]) if group else None


def _groups_of(tokens: pa.DictionaryArray) -> np.ndarray:
    is_empty = (np.diff(offsets_of(tokens.dictionary)) == 0).take(tokens.indices)
    return np.where(is_empty, measures.NO_GROUP, keys_of(tokens))


def _are_counts(weights: np.ndarray, schema: Schema, first_label: np.ndarray) -> bool:
    """Counts and impressions are whole numbers. One weight for each class is a class weight or a sampling weight."""
    if schema.weight is None or (weights % 1).any():
        return False
    if any(label.kind == "rate" for label in schema.targets):
        return True
    by_class = (weights[(weights > 0) & rows] for rows in (first_label == 0, first_label != 0))
    return any(len(own) and own.min() < own.max() for own in by_class)


def measures_of(
    scored: Scored, sampled_rate: float, groups: np.ndarray | None = None, k: int = 10
) -> dict[str, dict[str, float]]:
    """For each label and each joint probability, on the rows that have it."""
    scored, results = scored.with_joints(), {}
    for name in scored.labels:
        labels, predictions, weights = scored.known(name, sampled_rate)
        is_probability = scored.is_probability(name)
        measure = measures.of_probabilities if is_probability else measures.of_numbers
        results[name] = measure(labels, predictions, weights)
        if groups is None:
            continue
        own_groups = groups[scored.rows_with(name)]
        if is_probability:
            results[name]["group_auc"] = measures.auc(labels, predictions, weights, own_groups)
        if sampled_rate == 1:  # a rank among the rows that were kept says little of the rank among all
            rows = (weights > 0) & (own_groups != measures.NO_GROUP)
            counts = None if any(label.kind == "rate" for label in scored.schema.targets) else scored.counts(name)
            places = None if counts is None else counts[rows]  # a row of rates is one item, however often it was shown
            results[name] |= ranking.at_k(labels[rows], predictions[rows], own_groups[rows], k, is_probability, places)
    return results


class Segments:
    """Notes each passing row's value in a column."""

    def __init__(self, column: str | None) -> None:
        self._column = column
        self._numbers: dict[str, int] = {}
        self._parts: list[np.ndarray] = []

    def passing(self, batches: Iterable[Batch]) -> Iterator[Batch]:
        for batch in batches:
            if self._column:
                tokens = batch.table[_as_tokens(self._column)]
                numbers = [self._numbers.setdefault(name, len(self._numbers)) for name in tokens.dictionary.to_pylist()]
                self._parts.append(np.array(numbers, np.int32).take(tokens.indices))
            if len(self._numbers) > MOST_SEGMENTS:
                raise DataError(
                    f'"{self._column}" has more than {MOST_SEGMENTS:,} values, which is the limit for by=. '
                    "For measures within each user or request, pass group=."
                )
            yield batch

    def rows(self) -> dict[str, np.ndarray]:
        """The rows of each segment, the largest first."""
        if not self._parts:
            return {}
        numbers = np.concatenate(self._parts)
        ends = np.cumsum(np.bincount(numbers, minlength=len(self._numbers)))
        segments = zip(self._numbers, np.split(np.argsort(numbers, kind="stable"), ends[:-1]))
        return dict(sorted(((name, rows) for name, rows in segments if len(rows)), key=lambda each: -len(each[1])))
