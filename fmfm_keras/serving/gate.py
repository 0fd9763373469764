"""Stops an export that is clearly worse than the live version."""

import math
from pathlib import Path

from fmfm_keras import defaults, sources
from fmfm_keras.errors import DataError, WorseModelError
from fmfm_keras.scoring.comparing import compare_predictors
from fmfm_keras.scoring.evaluating import labelled_predictor
from fmfm_keras.scoring.exports import version_folder
from fmfm_keras.sources import Source

_HIGHER_IS_BETTER = {"auc": True, "group_auc": True, "log_loss": False, "rmse": False}


def refuse_if_worse(staged: Path, base: Path, source: Source, group: str | None, sampled_rate: float) -> None:
    """Measures the written export itself, so that quantising counts too."""
    new, live = labelled_predictor(staged, None, sampled_rate), version_folder(base)
    old = labelled_predictor(live, new.schema, 1.0) if live else None
    reasons = []
    for label, measures in compare_predictors(new, old, source, group, sampled_rate).items():
        for measure, found in measures.items():
            if measure in ("auc", "rmse") and math.isnan(found["low"]):
                raise DataError(
                    f'Nothing was published: {sources.name_of(source)} cannot tell which model is better at "{label}", '
                    "since it lacks a class or has too few rows. Pass more rows."
                )
            # A first version is held only to what guessing does: it cannot know this data's click rate.
            if measure in _HIGHER_IS_BETTER and (live or measure != "log_loss") and _is_clearly_worse(measure, found):
                reasons.append(
                    f'The {measure} of "{label}" is {found["new"]:.4g} against {found["old"]:.4g} (a difference of '
                    f"{found['low']:+.3g} to {found['high']:+.3g}, at 95%)."
                )
    if reasons:
        rival = f"the live version, {live}" if live else "guessing"
        raise WorseModelError(
            f"Nothing was published: on {sources.name_of(source)} the new model is clearly worse than {rival}. "
            f"{' '.join(reasons)} Check its training data, or export it without the comparison."
        )


def _is_clearly_worse(measure: str, found: dict[str, float]) -> bool:
    if _HIGHER_IS_BETTER[measure]:
        return found["high"] < -defaults.GATE_TOLERANCE
    return found["low"] > defaults.GATE_TOLERANCE * found["old"]
