"""`compare`: two models on the same rows."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from fmfm_keras import sources
from fmfm_keras.errors import DataError
from fmfm_keras.scoring import intervals
from fmfm_keras.scoring.evaluating import check_one_column, labelled_predictor, score_source
from fmfm_keras.scoring.exports import lacks_schema
from fmfm_keras.scoring.measures import NO_GROUP
from fmfm_keras.scoring.predicting import unwrapped
from fmfm_keras.scoring.predictors import AnyModel, Predictor, all_predictions
from fmfm_keras.scoring.scored import Scored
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
            whole groups as their units, and "group_auc" is added. A row whose cell is empty is a unit by itself.
        sampled_rate: The share of the negative rows that `source` has kept, if it was down-sampled.
        label: The label column, if both are exports of version 0.2.0.

    Returns:
        For each of "auc", "log_loss" and "calibration", a dict of "new", "old", their "difference", and the "low" and
        "high" ends of its interval. A number has "rmse", "mae" and "mean_error". For a list of labels, one such dict
        for each that both models predict. The ends are NaN where too few clicks or groups bear on a measure.
    """
    check_one_column(group=group)
    if lacks_schema(new) and not lacks_schema(old):
        second = labelled_predictor(old, label, sampled_rate)
        first = labelled_predictor(new, second.schema, sampled_rate)
    else:
        first = labelled_predictor(new, label, sampled_rate)
        second = labelled_predictor(old, first.schema, 1.0)
    comparison, _ = Comparison.of(first, second, source, sampled_rate, group)
    return unwrapped(first.schema, comparison.differences())


@dataclass(frozen=True)
class Comparison:
    """Two models' predictions for the same rows.

    Attributes:
        labels: Those that both predict, with their joint probabilities.
    """

    new: Scored
    old: Scored
    labels: list[str]
    sampled_rate: float

    @classmethod
    def of(
        cls,
        new: Predictor,
        old: Predictor | None,
        source: Source,
        sampled_rate: float,
        group: str | None,
        by: str | None = None,
    ) -> tuple[Comparison, dict[str, np.ndarray]]:
        """Also gives the rows of each segment of `by`. Without `old`, the new model stands on both sides."""
        shared = _shared_labels(new, old)
        rows = _rows_for_both(new, old, source, [name for name in (group, by) if name])
        scored, segments = score_source(new, rows, group, by)
        groups = scored.groups
        if groups is not None and (count := len(np.unique(groups[groups != NO_GROUP]))) < _FEWEST_GROUPS:
            raise DataError(
                f'"{group}" has {count} values, and an interval needs at least {_FEWEST_GROUPS} groups. Name a finer '
                "column, such as the user. For the measures of each segment, call fk.evaluate with by=."
            )
        theirs = scored.predictions
        if old:
            theirs = all_predictions(old, old.schema.read(rows, labelled=False, conventions=old.conventions))
        other = replace(scored, predictions=scored.predictions | {name: theirs[name] for name in shared})
        labels = [*shared, *(name for name, chain in new.schema.joints.items() if set(chain) <= set(shared))]
        return cls(scored.with_joints(), other.with_joints(), labels, sampled_rate), segments

    def with_constant(self) -> Comparison:
        """In place of the old model, one that predicts each label's mean in these rows."""
        means = {}
        for name in self.new.labels:
            labels, _, weights = self.new.known(name, self.sampled_rate)
            means[name] = np.full(len(self.new.weights), labels @ weights / (weights.sum() or 1))
        return replace(self, old=replace(self.new, predictions=means), labels=list(means))

    def take(self, rows: np.ndarray) -> Comparison:
        return replace(self, new=self.new.take(rows), old=self.old.take(rows))

    def differences(self, confidence: float = intervals.CONFIDENCE) -> Differences:
        found = {}
        for name in self.labels:
            new, old = self.new.estimates(name, self.sampled_rate), self.old.estimates(name, self.sampled_rate)
            found[name] = {measure: intervals.difference(new[measure], old[measure], confidence) for measure in new}
        return found


def _rows_for_both(new: Predictor, old: Predictor | None, source: Source, extra: list[str]) -> Stored:
    theirs = old.schema.input_columns if old else ()
    try:
        return Stored(sources.read(source, new.schema.request().with_more([*theirs, *extra], new.conventions)), source)
    except DataError as error:
        for name in set(theirs) - set(new.schema.input_columns):
            if f'no column "{name}"' in str(error):
                raise DataError(f"{error} The old model needs it. An empty column stands for missing values.") from None
        raise


def _shared_labels(new: Predictor, old: Predictor | None) -> list[str]:
    theirs = (old or new).schema.targets
    shared = [label.name for label in new.schema.targets if any(map(label.means_the_same_as, theirs))]
    if old and not shared:
        raise ValueError(
            f"The models predict different things: {list(new.schema.targets)} and {list(old.schema.targets)}. "
            "Call fk.evaluate on each instead."
        )
    return shared
