"""What a run goes by: from the measures of each label to one score and one loss."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from fmfm_keras.features import FieldEncoder, Label
from fmfm_keras.scoring import measures
from fmfm_keras.scoring.scored import Scored

_GOES_BY_LOSS = {"auc": False, "r2": False, "log_loss": True, "rmse": True}


@dataclass(frozen=True)
class Monitor:
    """What `monitor=` names: the labels that count, and whether their loss does, or else their AUC or R²."""

    labels: tuple[Label, ...]
    goes_by_loss: bool

    @classmethod
    def of(cls, name: str, labels: Sequence[Label]) -> Monitor:
        choices = {label.name: cls((label,), False) for label in labels}
        for measure, by_loss in _GOES_BY_LOSS.items():
            choices |= {f"{label.name}_{measure}": cls((label,), by_loss) for label in labels}
            choices[measure] = cls(tuple(labels), by_loss)
        if not isinstance(name, str) or name not in choices:
            raise ValueError(
                f'monitor must be "auc" or "log_loss" ("r2" or "rmse" for a number), one of the labels '
                f'{[label.name for label in labels]}, or both, as in "{labels[0].name}_log_loss". Got {name!r}.'
            )
        return choices[name]


@dataclass(frozen=True)
class Validation:
    """How some weights did on the validation rows.

    Attributes:
        measures: Two for each label, such as "auc" and "log_loss". With several labels, each name has its label first.
        loss: Of the monitored labels, as training counts it.
        constant_loss: The same for a model that predicts each label's mean.
        score: What is monitored: their `mean_quality`, or minus that loss.
    """

    measures: dict[str, float]
    loss: float
    constant_loss: float
    score: float

    @classmethod
    def of(cls, scored: Scored, encoder: FieldEncoder, monitor_name: str, kept_rate: float) -> Validation:
        labels = encoder.schema.targets
        monitor = Monitor.of(monitor_name, labels)
        all_weight = scored.row_weights(kept_rate).sum()
        shown: dict[str, float] = {}
        loss = constant_loss = 0.0
        for label in labels:
            values, predictions, weights = scored.known(label.name, kept_rate)
            if label.is_probability:
                own = measures.of_probabilities(values, predictions, weights, ties_close_ones=True)
                names, own_loss, own_constant = (
                    ("auc", "log_loss"),
                    own["log_loss"],
                    measures.constant_log_loss(values, weights),
                )
            else:
                own, unit = measures.of_numbers(values, predictions, weights), 2 * encoder.deviation_of(label.name) ** 2
                names, own_loss, own_constant = (
                    ("r2", "rmse"),
                    own["rmse"] ** 2 / unit,
                    measures.variance(values, weights) / unit,
                )
            shown |= {f"{label.name}_{name}" if len(labels) > 1 else name: own[name] for name in names}
            if label in monitor.labels:
                share = float(weights.sum() / all_weight) * (label.loss_weight if len(monitor.labels) > 1 else 1)
                loss, constant_loss = loss + share * own_loss, constant_loss + share * own_constant
        return cls(shown, loss, constant_loss, -loss if monitor.goes_by_loss else mean_quality(shown, monitor.labels))


def mean_quality(shown: Mapping[str, float], labels: Sequence[Label]) -> float:
    """The mean AUC of some labels, with R² for a number, from the `measures` of a validation."""
    names = ["auc" if label.is_probability else "r2" for label in labels]
    qualities = [shown[name if name in shown else f"{label.name}_{name}"] for label, name in zip(labels, names)]
    return float(np.average(qualities, weights=[label.loss_weight for label in labels]))
