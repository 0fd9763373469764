"""`compare`: two models on the same rows."""

from dataclasses import replace
from typing import Any

import numpy as np

from fmfm_keras import sources
from fmfm_keras.errors import DataError
from fmfm_keras.scoring import intervals
from fmfm_keras.scoring.evaluating import labelled_predictor, read_labelled, score_batches
from fmfm_keras.scoring.exports import lacks_schema
from fmfm_keras.scoring.predicting import unwrapped
from fmfm_keras.scoring.predictors import AnyModel, Predictor, with_predictions
from fmfm_keras.scoring.scored import Predictions, Scored, concatenated
from fmfm_keras.sources import Source, Stored

type Differences = dict[str, dict[str, dict[str, float]]]
"""By label and measure, what `intervals.difference` gives."""

_FEWEST_GROUPS = 10


def compare(
    new: AnyModel,
    old: AnyModel,
    source: Source,
    *,
    group: str | None = None,
    sampled_rate: float = 1.0,
    label: str | None = None,
) -> dict[str, Any]:
    """How much better or worse `new` is than `old`, with paired 95% intervals.

    Args:
        new: A Keras model, its file, or an export's folder. Its schema gives the labels and the row weights.
        old: Another. It may have other fields.
        source: Labelled data that neither has trained on.
        group: A column, such as the user, whose rows are not independent of each other. The intervals then take
            whole groups as their units, and "group_auc" is added.
        sampled_rate: The share of the negative rows that `source` has kept, if it was down-sampled.
        label: The label column, if both are exports of version 0.2.0.

    Returns:
        For each of "auc", "log_loss" and "calibration", a dict of "new", "old", their "difference", and the "low" and
        "high" ends of its interval. A number has "rmse", "mae" and "mean_error". For a list of labels, one such dict
        for each that both models predict.
    """
    if lacks_schema(new) and not lacks_schema(old):
        second = labelled_predictor(old, label, sampled_rate)
        first = labelled_predictor(new, second.schema, sampled_rate)
    else:
        first = labelled_predictor(new, label, sampled_rate)
        second = labelled_predictor(old, first.schema, 1.0)
    return unwrapped(first.schema, compare_predictors(first, second, source, group, sampled_rate))


def compare_predictors(
    new: Predictor, old: Predictor | None, source: Source, group: str | None, sampled_rate: float
) -> Differences:
    """Without `old`, the comparison is with each label's mean."""
    shared = _shared_labels(new, old)
    more = [*(old.schema.input_columns if old else ()), *([group] if group else [])]
    try:
        rows = Stored(sources.read(source, new.schema.request().with_more(more, new.conventions)), source)
    except DataError as error:
        for name in set(old.schema.input_columns if old else ()) - set(new.schema.input_columns):
            if f'no column "{name}"' in str(error):
                raise DataError(f"{error} The old model needs it. An empty column stands for missing values.") from None
        raise
    scored, groups = score_batches(new, read_labelled(new, rows, [group]), source, group)
    if groups is not None and (count := len(np.unique(groups))) < _FEWEST_GROUPS:
        raise DataError(
            f'"{group}" has {count} values, and an interval needs at least {_FEWEST_GROUPS} groups. Name a finer '
            "column, such as the user. For the measures of each segment, call fk.evaluate with by=."
        )
    theirs = _predictions_of(old, rows) if old else _means_of(scored, sampled_rate)
    other = replace(scored, predictions=scored.predictions | {name: theirs[name] for name in shared})
    names = [*shared, *(name for name, chain in new.schema.joints.items() if set(chain) <= set(shared))]
    scored, other = scored.with_joints(), other.with_joints()
    return {name: differences_of(scored, other, name, sampled_rate, groups) for name in names}


def differences_of(
    new: Scored, old: Scored, name: str, sampled_rate: float, groups: np.ndarray | None = None
) -> dict[str, dict[str, float]]:
    """For each measure of the label `name`."""
    own_groups = None if groups is None else groups[new.rows_with(name)]
    ours, theirs = (
        intervals.estimates(*each.known(name, sampled_rate), new.is_probability(name), own_groups)
        for each in (new, old)
    )
    return {measure: intervals.difference(ours[measure], theirs[measure]) for measure in ours}


def _shared_labels(new: Predictor, old: Predictor | None) -> list[str]:
    theirs = (old or new).schema.targets
    shared = [label.name for label in new.schema.targets if any(map(label.means_the_same_as, theirs))]
    if old and not shared:
        raise ValueError(
            f"The models predict different things: {list(new.schema.targets)} and {list(old.schema.targets)}. "
            "Call fk.evaluate on each instead."
        )
    return shared


def _predictions_of(predictor: Predictor, rows: Stored) -> Predictions:
    batches = predictor.schema.read(rows, labelled=False, conventions=predictor.conventions)
    pieces = with_predictions(predictor, ((batch, None) for batch in batches))
    return concatenated([predictions for _, predictions in pieces], predictor.schema.labels)


def _means_of(scored: Scored, sampled_rate: float) -> Predictions:
    means = {}
    for name in scored.labels:
        labels, _, weights = scored.known(name, sampled_rate)
        means[name] = np.full(len(scored.weights), labels @ weights / (weights.sum() or 1))
    return means
