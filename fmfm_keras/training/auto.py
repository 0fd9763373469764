"""`model="auto"`: trains a few candidates on the same rows, and averages those that help."""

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

_FOLDS = 8
_FEWEST_A_FOLD = 10  # examples of the rarer class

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
    validation: Validation
    was_stopped: bool

    @property
    def name(self) -> str:
        return str(self.trained.model.name)


def best_of_candidates(arguments: Arguments, train_one: TrainOne) -> tuple[Trained, PreparedData]:
    """`train_one` trains the builder that its arguments name."""
    candidates: list[_Candidate] = []
    notes = []
    for name in defaults.CANDIDATES:
        if candidates and arguments.is_out_of_time():
            notes.append(f"No time was left for {name}.")
            continue
        try:
            candidate, data = _tried(name, candidates, arguments, train_one)
            candidates.append(candidate)
        except BaseException as error:
            if not candidates:
                raise
            if not isinstance(error, ValueError | MemoryError | FloatingPointError):
                error.model = max(candidates, key=lambda each: each.validation.score).trained.model  # type: ignore[attr-defined]
                error.add_note("The best candidate that had finished is this error's .model.")
                raise
            notes.append(f"{name} could not be trained: {error}")
    members = _needed(candidates, arguments)
    chosen = members[0].trained
    record = holder_of(chosen.model).record
    assert record is not None
    tried = [_report(each.name, each.validation, each.was_stopped) for each in candidates]
    if len(members) > 1:
        with arguments.scope():
            chosen = replace(chosen, model=blend([each.trained.model for each in members]))
        recentre(chosen.model, [data.training], arguments.kept_rate, chosen.is_on_kernels)
        tried.append(_report(_name(members), _validated(members, arguments), was_stopped=False))
    reason = " ".join([f"Chose {_name(members)}.", *_why_left_out(candidates, members), *notes])
    holder_of(chosen.model).record = replace(record, settings=record.settings | {"tried": tried, "reason": reason})
    if arguments.verbose:
        for row in tried:
            ending = ", stopped as a loser" if row["stopped"] else ""
            shown = ", ".join(f"{name} {value:.4f}" for name, value in row.items() if isinstance(value, float))
            say(f"{row['model']}: {shown}{ending}")
        say(reason)
    return chosen, data


def _tried(
    name: str, earlier: Sequence[_Candidate], arguments: Arguments, train_one: TrainOne
) -> tuple[_Candidate, PreparedData]:
    labels = Monitor.of(arguments.monitor, arguments.labels).labels
    leader = max((mean_quality(each.validation.measures, labels) for each in earlier), default=-np.inf)
    stopper = _StopLoser(leader, labels)
    if arguments.verbose:
        say(f"Trying {name}.")
    trained, data = train_one(replace(arguments, model=name, callbacks=[*arguments.callbacks, stopper]))
    scored = Scored.of(trained.model, data.validation.chunks(), on_kernels=trained.is_on_kernels)
    scored = scored.pooled(data.validation.team)
    validation = Validation.of(scored, data.encoder, arguments.monitor, arguments.valid_kept_rate)
    return _Candidate(trained, scored, validation, stopper.has_stopped), data


def _needed(candidates: Sequence[_Candidate], arguments: Arguments) -> list[_Candidate]:
    """All are averaged, but for those that validation shows to add next to nothing.

    On a few hundred clicks, validation cannot tell which candidate is best, and their mean is better than its pick.
    """
    members = list(candidates)
    while len(members) > 1:
        rests = ([other for other in members if other is not each] for each in members)
        most_losses = [(_most_loss(rest, members, arguments), rest) for rest in rests]
        loss, rest = min(most_losses, key=lambda found: found[0])
        if not loss < defaults.CLEAR_GAIN:
            break
        members = rest
    return members


def _most_loss(rest: Sequence[_Candidate], members: Sequence[_Candidate], arguments: Arguments) -> float:
    """How much worse `rest` may be than `members`: the mean over folds of the validation rows, plus its error."""
    scored = members[0].scored
    if min(map(scored.examples_of_rarer_class, scored.schema.labels)) < _FEWEST_A_FOLD * _FOLDS:
        return np.inf
    folds = np.array_split(np.random.default_rng(0).permutation(len(scored.weights)), _FOLDS)
    losses = [_validated(members, arguments, rows).score - _validated(rest, arguments, rows).score for rows in folds]
    return float(np.nan_to_num(np.mean(losses) + np.std(losses, ddof=1) / _FOLDS**0.5, nan=np.inf))


def _why_left_out(candidates: Sequence[_Candidate], members: Sequence[_Candidate]) -> list[str]:
    names = [each.name for each in candidates if each.name not in [member.name for member in members]]
    return [f"Validation shows that {' and '.join(names)} would add next to nothing."] if names else []


def _validated(members: Sequence[_Candidate], arguments: Arguments, rows: np.ndarray | None = None) -> Validation:
    """Of the mean of their logits."""
    scored = [each.scored if rows is None else each.scored.take(rows) for each in members]
    first, logits = scored[0], [each.logits() for each in scored]
    predictions = {}
    for label in first.schema.targets:
        mean = np.mean([own[label.name] for own in logits], axis=0)
        predictions[label.name] = 1 / (1 + np.exp(-mean)) if label.is_probability else mean
    encoder = encoder_of(members[0].trained.model)
    return Validation.of(replace(first, predictions=predictions), encoder, arguments.monitor, arguments.valid_kept_rate)


def _name(members: Sequence[_Candidate]) -> str:
    return " + ".join(each.name for each in members)


def _report(name: str, validation: Validation, was_stopped: bool) -> dict[str, object]:
    return {"model": name, **validation.measures, "stopped": was_stopped}
