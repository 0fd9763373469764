"""`evaluate`: a model's measures on labelled data."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import pyarrow.compute as pc

from fmfm_keras import sources
from fmfm_keras.data.pipeline import check_positive
from fmfm_keras.errors import DataError
from fmfm_keras.features import Schema
from fmfm_keras.features.labels import Labels, as_labels
from fmfm_keras.scoring import measures, ranking
from fmfm_keras.scoring.exports import UNNAMED_LABEL
from fmfm_keras.scoring.predicting import unwrapped
from fmfm_keras.scoring.predictors import AnyModel, Predictor, all_predictions, predictor_of
from fmfm_keras.scoring.scored import Scored, check_sampled_label, concatenated
from fmfm_keras.sources import Batch, Source
from fmfm_keras.sources.values.cells import Column
from fmfm_keras.sources.values.keys import keys_of, tokens_in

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
    scored, segments = score_source(predictor, source, group, by)
    if by is None:
        return unwrapped(predictor.schema, _measures_of(scored, sampled_rate, k))
    results: dict[str, Any] = {}
    for name, rows in segments.items():
        found = _measures_of(scored.take(rows), sampled_rate, k)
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


def score_source(
    predictor: Predictor, source: Source, group: str | None = None, by: str | None = None
) -> tuple[Scored, dict[str, np.ndarray]]:
    """The predictions for a labelled source, and the rows of each segment of `by`, the largest first."""
    schema, segments = predictor.schema, _Segments()
    request = schema.request().with_more([name for name in (group, by) if name], predictor.conventions)
    labels, weights, groups = [], [], []

    def batches() -> Iterator[Batch]:
        negatives: dict[str, float] = {}
        for batch in sources.not_empty(sources.read(source, request), source):
            clean = schema.cleaned(batch, True, negatives)
            table = clean.table  # its columns are copied, so that it can be freed
            labels.append({name: table[name].to_numpy().copy() for name in schema.labels})
            weights.append(table[schema.weight].to_numpy().copy() if schema.weight else np.ones(len(table), np.float32))
            if group:
                tokens = tokens_in(Column.of(batch, group))
                groups.append(np.where(pc.equal(tokens, ""), measures.NO_GROUP, keys_of(tokens)))
            if by:
                segments.add(Column.of(batch, by))
            yield clean

    predictions = all_predictions(predictor, batches())
    scored = Scored(schema, predictions, concatenated(labels, schema.labels), np.concatenate(weights))
    if not scored.weights.any():
        raise DataError(f"Every row of {sources.name_of(source)} has weight 0.")
    scored.is_counted = _are_counts(scored.weights, schema, scored.labels[schema.labels[0]])
    scored.groups = np.concatenate(groups) if group else None
    return scored, segments.rows() if by else {}


def _are_counts(weights: np.ndarray, schema: Schema, first_label: np.ndarray) -> bool:
    """Counts and impressions are whole numbers. One weight for each class is a class weight or a sampling weight."""
    if schema.weight is None or (weights % 1).any():
        return False
    if any(label.kind == "rate" for label in schema.targets):
        return True
    by_class = (weights[(weights > 0) & rows] for rows in (first_label == 0, first_label != 0))
    return any(len(own) and own.min() < own.max() for own in by_class)


def _measures_of(scored: Scored, sampled_rate: float, k: int) -> dict[str, dict[str, float]]:
    """For each label and each joint probability, on the rows that have it."""
    scored, results = scored.with_joints(), {}
    for name in scored.labels:
        labels, predictions, weights = scored.known(name, sampled_rate)
        is_probability = scored.is_probability(name)
        measure = measures.of_probabilities if is_probability else measures.of_numbers
        results[name] = measure(labels, predictions, weights)
        if scored.groups is None:
            continue
        groups = scored.groups[scored.rows_with(name)]
        if is_probability:
            results[name]["group_auc"] = measures.auc(labels, predictions, weights, groups)
        if sampled_rate == 1:  # a rank among the rows that were kept says little of the rank among all
            rows = (weights > 0) & (groups != measures.NO_GROUP)
            counts = None if any(label.kind == "rate" for label in scored.schema.targets) else scored.counts(name)
            places = None if counts is None else counts[rows]  # a row of rates is one item, however often it was shown
            results[name] |= ranking.at_k(labels[rows], predictions[rows], groups[rows], k, is_probability, places)
    return results


class _Segments:
    """Numbers each row's value in a column."""

    def __init__(self) -> None:
        self._numbers: dict[str, int] = {}
        self._parts: list[np.ndarray] = []

    def add(self, column: Column) -> None:
        tokens = tokens_in(column)
        numbers = [self._numbers.setdefault(name, len(self._numbers)) for name in tokens.dictionary.to_pylist()]
        self._parts.append(np.array(numbers, np.int32).take(tokens.indices))
        if len(self._numbers) > MOST_SEGMENTS:
            raise DataError(
                f'"{column.name}" has more than {MOST_SEGMENTS:,} values, which is the limit for by=. '
                "For measures within each user or request, pass group=."
            )

    def rows(self) -> dict[str, np.ndarray]:
        """The rows of each segment, the largest first."""
        numbers = np.concatenate(self._parts)
        ends = np.cumsum(np.bincount(numbers, minlength=len(self._numbers)))
        segments = zip(self._numbers, np.split(np.argsort(numbers, kind="stable"), ends[:-1]))
        return dict(sorted(((name, rows) for name, rows in segments if len(rows)), key=lambda each: -len(each[1])))
