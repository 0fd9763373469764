"""The gate: it stops an export that would break the live version's clients, or that predicts clearly worse."""

import json
import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from fmfm_keras import defaults, sources
from fmfm_keras.errors import GateError, TooFewRowsError, WorseModelError
from fmfm_keras.scoring.comparing import Comparison, Differences
from fmfm_keras.scoring.evaluating import check_one_column, labelled_predictor
from fmfm_keras.scoring.exports import ExportPredictor
from fmfm_keras.scoring.intervals import CONFIDENCE
from fmfm_keras.scoring.measures import check_rates
from fmfm_keras.scoring.predicting import unwrapped
from fmfm_keras.scoring.scored import check_sampled_label
from fmfm_keras.serving import interface
from fmfm_keras.sources import Source

REPORT_FILE = "assets.extra/gate.json"

# A loss is a fall of the AUC, or a rise of the log loss or the RMSE as a share of the rival's.
_SEGMENT_TOLERANCE = 0.01  # two good models differ more on one segment than on all rows
_MOST_DOUBT = 0.05  # rows that leave so large a loss open are too few
_FEWEST_EXAMPLES = 50  # of each class, in all rows and in a segment that is checked

_RIVALS = {"live": "the live version", "constant": "guessing a constant"}

type Results = dict[str, Differences]
"""By rival."""


@dataclass(frozen=True)
class Gate:
    """The arguments of `export` that describe the check."""

    source: Source
    group: str | None
    by: str | None
    sampled_rate: float
    allow_new_inputs: bool

    def __post_init__(self) -> None:
        check_one_column(group=self.group, by=self.by)
        check_rates(sampled_rate=self.sampled_rate)

    def check(self, new: ExportPredictor, live: Path | None) -> None:
        """Raises, or writes the report into the new export. It measures that, so that quantising counts too."""
        check_sampled_label(new.schema.targets, self.sampled_rate)
        old = labelled_predictor(live, new.schema, 1.0) if live else None
        comparison, segments = Comparison.of(new, old, self.source, self.sampled_rate, self.group, self.by)
        rivals = ({"live": comparison} if live else {}) | {"constant": comparison.with_constant()}
        overall = {rival: own.differences() for rival, own in rivals.items()}

        large = {name: rows for name, rows in segments.items() if _labels_with_enough_rows(comparison.take(rows))}
        confidence = 1 - (1 - CONFIDENCE) / max(len(large), 1)  # Bonferroni: more segments bring no more false alarms
        by_segment = {
            name: {rival: _of_segment(own.take(rows), confidence) for rival, own in rivals.items()}
            for name, rows in large.items()
        }

        def figures(results: Results) -> dict[str, Any]:
            return {rival: unwrapped(new.schema, differences) for rival, differences in results.items()}

        report = {
            "live_version": str(live) if live else None,
            "rows": len(comparison.new.weights),
            **figures(overall),
            "segments": {name: {"rows": len(large[name]), **figures(own)} for name, own in by_segment.items()},
        }
        report = json.loads(json.dumps(report), parse_constant=lambda _: None)  # strict JSON has no NaN
        try:
            self._refuse_breaking_changes(new.folder, live)
            self._refuse_too_few(comparison)
            self._refuse_losses(overall, by_segment, live)
            self._refuse_doubt(overall, new.schema.labels)
        except GateError as error:
            error.report = report
            raise
        (new.folder / REPORT_FILE).write_text(json.dumps(report, indent=2), encoding="utf-8")

    def _refuse_breaking_changes(self, staged: Path, live: Path | None) -> None:
        if live is None:
            return
        if changes := interface.lost_outputs(staged, live):
            advice = "If no client uses that, export once without the gate."
        elif not self.allow_new_inputs and (changes := interface.new_inputs(staged, live)):
            advice = "If the clients are ready for that, pass allow_new_inputs=True, or --allow-new-inputs."
        else:
            return
        raise WorseModelError(
            f"Nothing was published: the new version would fail the clients of {live}. {_some_of(changes)} {advice}"
        )

    def _refuse_too_few(self, comparison: Comparison) -> None:
        for label in comparison.new.schema.labels:
            if (count := comparison.new.examples_of_rarer_class(label)) < _FEWEST_EXAMPLES:
                kind = "examples of the rarer class" if comparison.new.is_probability(label) else "examples"
                cause = f"It has {count:,} {kind}, and the gate needs {_FEWEST_EXAMPLES}."
                raise self._too_few_rows(label, cause if count else "It lacks a class, or the label.")

    def _refuse_losses(self, overall: Results, by_segment: dict[str, Results], live: Path | None) -> None:
        for rival in overall:
            losses = [f"The {loss}." for loss in _clear_losses(overall[rival], defaults.GATE_TOLERANCE)]
            for name, results in by_segment.items():
                for loss in _clear_losses(results[rival], _SEGMENT_TOLERANCE):
                    losses.append(f'Where "{self.by}" is {name!r}, the {loss}.')
            if losses:
                named = f"{_RIVALS[rival]}, {live}" if rival == "live" else _RIVALS[rival]
                raise WorseModelError(
                    f"Nothing was published: on {sources.name_of(self.source)} the new model is clearly worse than "
                    f"{named}. {_some_of(losses)} Check its training data, and whether that was down-sampled. "
                    "To publish it all the same, export it without the gate."
                )

    def _refuse_doubt(self, overall: Results, labels: tuple[str, ...]) -> None:
        for rival, differences in overall.items():
            for label, measure, found in _gated(differences):
                if label not in labels or measure == "group_auc":  # they rest on only a part of the rows
                    continue
                _, most = _loss_interval(measure, found)
                if math.isnan(most):
                    raise self._too_few_rows(label, f"Its {measure} has no interval, as when few groups have clicks.")
                if rival == "live" and measure != "log_loss" and most > _MOST_DOUBT:
                    cause = f"The {_figures(label, measure, found)}, which leaves a large loss open."
                    raise self._too_few_rows(label, cause)

    def _too_few_rows(self, label: str, cause: str) -> TooFewRowsError:
        return TooFewRowsError(
            f"Nothing was published: {sources.name_of(self.source)} has too few rows to tell how well the new model "
            f'predicts "{label}". {cause} Pass more rows.'
        )


def _labels_with_enough_rows(comparison: Comparison) -> list[str]:
    return [name for name in comparison.labels if comparison.new.examples_of_rarer_class(name) >= _FEWEST_EXAMPLES]


def _of_segment(comparison: Comparison, confidence: float) -> Differences:
    return replace(comparison, labels=_labels_with_enough_rows(comparison)).differences(confidence)


def _gated(differences: Differences) -> Iterator[tuple[str, str, dict[str, float]]]:
    for label, measures in differences.items():
        for measure, found in measures.items():
            if measure in ("auc", "group_auc", "log_loss", "rmse"):
                yield label, measure, found


def _loss_interval(measure: str, found: dict[str, float]) -> tuple[float, float]:
    """The least and the most that the new model loses."""
    if measure.endswith("auc"):
        return -found["high"], -found["low"]
    rivals = found["old"] or 1.0
    return found["low"] / rivals, found["high"] / rivals


def _clear_losses(differences: Differences, tolerance: float) -> Iterator[str]:
    for label, measure, found in _gated(differences):
        least, _ = _loss_interval(measure, found)
        if least > tolerance:
            yield _figures(label, measure, found)


def _figures(label: str, measure: str, found: dict[str, float]) -> str:
    return (
        f'{measure} of "{label}" is {found["new"]:.4g} against {found["old"]:.4g} '
        f"(a difference of {found['low']:+.3g} to {found['high']:+.3g})"
    )


def _some_of(sentences: list[str], most: int = 6) -> str:
    return " ".join(sentences[:most]) + (f" There are {len(sentences) - most} more." if len(sentences) > most else "")
