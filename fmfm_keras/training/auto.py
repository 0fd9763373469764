"""`model="auto"`: trains a few candidates on the same rows, and keeps the best one or a blend."""

import itertools
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import keras
import numpy as np

from fmfm_keras import defaults
from fmfm_keras.features import Label, encoder_of, holder_of
from fmfm_keras.models.blending import blend
from fmfm_keras.scoring.scored import Scored
from fmfm_keras.training.arguments import Arguments
from fmfm_keras.training.preparing import PreparedData
from fmfm_keras.training.recentring import recentre
from fmfm_keras.training.reporting import say
from fmfm_keras.training.running import Trained
from fmfm_keras.training.validation import Monitor, Validation, mean_quality

type TrainOne = Callable[[Arguments], tuple[Trained, PreparedData]]


class _StopLoser(keras.callbacks.Callback):
    """Stops a candidate that is clearly behind the best so far, and has all but stopped catching up."""

    def __init__(self, leader: float, labels: Sequence[Label]) -> None:
        super().__init__()
        self._leader, self._labels, self._qualities, self.has_stopped = leader, labels, list[float](), False

    def on_test_end(self, logs: dict[str, float]) -> None:
        qualities = self._qualities
        qualities.append(mean_quality(logs, self._labels))
        if len(qualities) > defaults.PACE_CHECKS:
            pace = max(qualities[-1] - qualities[-1 - defaults.PACE_CHECKS], 0) / defaults.PACE_CHECKS
            if max(qualities) + defaults.CATCH_UP_CHECKS * pace < self._leader - defaults.LOSING_MARGIN:
                self.model.stop_training = self.has_stopped = True


@dataclass(frozen=True)
class _Candidate:
    trained: Trained
    scored: Scored
    was_stopped: bool

    @property
    def name(self) -> str:
        return str(self.trained.model.name)


def best_of_candidates(arguments: Arguments, train_one: TrainOne) -> tuple[Trained, PreparedData]:
    """`train_one` trains the builder that its arguments name."""
    candidates: list[_Candidate] = []
    for name in defaults.CANDIDATES:
        if candidates and arguments.is_out_of_time():
            break
        labels = Monitor.of(arguments.monitor, arguments.labels).labels
        leader = max(
            (mean_quality(_validated([each], arguments).measures, labels) for each in candidates), default=-np.inf
        )
        stopper = _StopLoser(leader, labels)
        if arguments.verbose:
            say(f"Trying {name}.")
        callbacks = [*arguments.callbacks, stopper]
        trained, data = train_one(replace(arguments, model=name, callbacks=callbacks))
        scored = Scored.of(trained.model, data.validation.chunks(), on_kernels=trained.is_on_kernels)
        candidates.append(_Candidate(trained, scored.pooled(data.validation.team), stopper.has_stopped))
    members, reason = _chosen(candidates, arguments)
    chosen = members[0].trained
    record = holder_of(chosen.model).record
    assert record is not None
    if len(members) > 1:
        with arguments.scope():
            chosen = replace(chosen, model=blend([each.trained.model for each in members]))
        recentre(chosen.model, [data.training], arguments.kept_rate, chosen.is_on_kernels)
    tried = [_report([each], arguments) for each in candidates] + [_report(members, arguments)] * (len(members) > 1)
    holder_of(chosen.model).record = replace(record, settings=record.settings | {"tried": tried, "reason": reason})
    if arguments.verbose:
        for row in tried:
            ending = ", stopped as a loser" if row["stopped"] else ""
            shown = ", ".join(f"{name} {value:.4f}" for name, value in row.items() if isinstance(value, float))
            say(f"{row['model']}: {shown}{ending}")
        say(reason)
    return chosen, data


def _chosen(candidates: Sequence[_Candidate], arguments: Arguments) -> tuple[Sequence[_Candidate], str]:
    """Each choice must clearly beat the simpler ones: the first candidate, another, then ever larger blends."""

    def score(members: Sequence[_Candidate]) -> float:
        return _validated(members, arguments).score

    chosen: Sequence[_Candidate] = candidates[:1]
    reason = f"Chose {chosen[0].name}, the simplest, since nothing was clearly better in validation."
    for size in range(1, len(candidates) + 1):
        best = max(itertools.combinations(candidates, size), key=score)
        if (gain := score(best) - score(chosen)) >= defaults.CLEAR_GAIN:
            reason = f"Chose {_name(best)}: its validation score is {gain:.4f} better than that of {_name(chosen)}."
            chosen = best
    if untried := defaults.CANDIDATES[len(candidates) :]:
        reason += f" No time was left for {', '.join(untried)}."
    return chosen, reason


def _validated(members: Sequence[_Candidate], arguments: Arguments) -> Validation:
    """Of the mean of their logits."""
    first, logits = members[0].scored, [each.scored.logits() for each in members]
    predictions = {}
    for label in first.schema.targets:
        mean = np.mean([own[label.name] for own in logits], axis=0)
        predictions[label.name] = 1 / (1 + np.exp(-mean)) if label.is_probability else mean
    encoder = encoder_of(members[0].trained.model)
    return Validation.of(replace(first, predictions=predictions), encoder, arguments.monitor, arguments.valid_kept_rate)


def _name(members: Sequence[_Candidate]) -> str:
    return " + ".join(each.name for each in members)


def _report(members: Sequence[_Candidate], arguments: Arguments) -> dict[str, object]:
    was_stopped = len(members) == 1 and members[0].was_stopped
    return {"model": _name(members), **_validated(members, arguments).measures, "stopped": was_stopped}
