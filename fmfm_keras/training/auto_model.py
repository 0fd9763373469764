"""`model="auto"`: trains a few candidates on the same rows, and averages those that help."""

import os
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import keras
import numpy as np

from fmfm_keras import defaults
from fmfm_keras.errors import attach_model
from fmfm_keras.features import Label, encoder_of, input_layer_of
from fmfm_keras.models.blending import blend
from fmfm_keras.scoring.scored import Scored
from fmfm_keras.training.bias_calibration import calibrate_bias
from fmfm_keras.training.config import Config
from fmfm_keras.training.reporting import say
from fmfm_keras.training.resume import opened_run
from fmfm_keras.training.start import NewModel
from fmfm_keras.training.trainer import Trainer
from fmfm_keras.training.validation import Monitor, Validation, mean_quality

_FOLDS = 8
_FEWEST_A_FOLD = 10  # examples of the rarer class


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
    trainer: Trainer
    scored: Scored
    validation: Validation
    was_stopped: bool

    @property
    def name(self) -> str:
        return str(self.trainer.model.name)


def best_of_candidates(config: Config, checkpoint_dir: str | os.PathLike[str] | None) -> keras.Model:
    """The data is prepared once. Each candidate has a folder of its own below `checkpoint_dir`."""
    if config.epochs == 0:
        raise ValueError('model="auto" cannot choose without training. Leave out epochs=0.')
    config = replace(config, columns=replace(config.columns, memory=config.columns.memory is not False))
    candidates: list[_Candidate] = []
    notes = []
    for name in defaults.CANDIDATES:
        if candidates and config.is_out_of_time():
            notes.append(f"No time was left for {name}.")
            continue
        try:
            candidates.append(_tried(name, candidates, config, checkpoint_dir))
        except BaseException as error:
            if not candidates:
                raise
            if not isinstance(error, ValueError | MemoryError | FloatingPointError):
                best = max(candidates, key=lambda each: each.validation.score)
                attach_model(error, best.trainer.model, "The best candidate that had finished")
                raise
            notes.append(f"{name} could not be trained: {error}")
    members = _needed(candidates, config)
    first = members[0].trainer
    model, record = first.model, input_layer_of(first.model).record
    assert record is not None
    tried = [_report(each.name, each.validation, each.was_stopped) for each in candidates]
    if len(members) > 1:
        with config.distribution.scope():
            model = blend([each.trainer.model for each in members])
        model.history = first.model.history
        calibrate_bias(model, [first.data.training], config.sampling.in_training, first.is_on_kernels)
        tried.append(_report(_name(members), _validated(members, config), was_stopped=False))
    reason = " ".join([f"Chose {_name(members)}.", *_why_left_out(candidates, members), *notes])
    input_layer_of(model).record = replace(record, settings=record.settings | {"tried": tried, "reason": reason})
    if config.verbose:
        for row in tried:
            ending = ", stopped as a loser" if row["stopped"] else ""
            shown = ", ".join(f"{name} {value:.4f}" for name, value in row.items() if isinstance(value, float))
            say(f"{row['model']}: {shown}{ending}")
        say(reason)
    first.learn_held_out_rows(model)
    return model


def _tried(
    name: str, earlier: Sequence[_Candidate], config: Config, checkpoint_dir: str | os.PathLike[str] | None
) -> _Candidate:
    labels = Monitor.of(config.monitor, config.labels).labels
    leader = max((mean_quality(each.validation.measures, labels) for each in earlier), default=-np.inf)
    stopper = _StopLoser(leader, labels)
    if config.verbose:
        say(f"Trying {name}.")
    config = replace(config, start=NewModel(name, schema=config.start.schema), callbacks=[*config.callbacks, stopper])
    with opened_run(config, checkpoint_dir and Path(checkpoint_dir, name)) as run:
        data = earlier[0].trainer.data if earlier else run.prepare_data()
        trainer = run.build_trainer(data)
        trainer.fit()
    scored = Scored.of(trainer.model, data.validation.chunks(), on_kernels=trainer.is_on_kernels)
    scored = scored.pooled(data.validation.workers)
    validation = Validation.of(scored, data.encoder, config.monitor, config.sampling.in_validation)
    return _Candidate(trainer, scored, validation, stopper.has_stopped)


def _needed(candidates: Sequence[_Candidate], config: Config) -> list[_Candidate]:
    """All are averaged, but for those that validation shows to add next to nothing.

    On a few hundred clicks, validation cannot tell which candidate is best, and their mean is better than its pick.
    """
    members = list(candidates)
    while len(members) > 1:
        rests = ([other for other in members if other is not each] for each in members)
        most_losses = [(_most_loss(rest, members, config), rest) for rest in rests]
        loss, rest = min(most_losses, key=lambda found: found[0])
        if not loss < defaults.CLEAR_GAIN:
            break
        members = rest
    return members


def _most_loss(rest: Sequence[_Candidate], members: Sequence[_Candidate], config: Config) -> float:
    """How much worse `rest` may be than `members`: the mean over folds of the validation rows, plus its error."""
    scored = members[0].scored
    if min(map(scored.examples_of_rarer_class, scored.schema.labels)) < _FEWEST_A_FOLD * _FOLDS:
        return np.inf
    folds = np.array_split(np.random.default_rng(0).permutation(len(scored.weights)), _FOLDS)
    losses = [_validated(members, config, rows).score - _validated(rest, config, rows).score for rows in folds]
    return float(np.nan_to_num(np.mean(losses) + np.std(losses, ddof=1) / _FOLDS**0.5, nan=np.inf))


def _why_left_out(candidates: Sequence[_Candidate], members: Sequence[_Candidate]) -> list[str]:
    names = [each.name for each in candidates if each.name not in [member.name for member in members]]
    return [f"Validation shows that {' and '.join(names)} would add next to nothing."] if names else []


def _validated(members: Sequence[_Candidate], config: Config, rows: np.ndarray | None = None) -> Validation:
    """Of the mean of their logits."""
    scored = [each.scored if rows is None else each.scored.take(rows) for each in members]
    first, logits = scored[0], [each.logits() for each in scored]
    predictions = {}
    for label in first.schema.targets:
        mean = np.mean([own[label.name] for own in logits], axis=0)
        predictions[label.name] = 1 / (1 + np.exp(-mean)) if label.is_probability else mean
    encoder = encoder_of(members[0].trainer.model)
    return Validation.of(
        replace(first, predictions=predictions), encoder, config.monitor, config.sampling.in_validation
    )


def _name(members: Sequence[_Candidate]) -> str:
    return " + ".join(each.name for each in members)


def _report(name: str, validation: Validation, was_stopped: bool) -> dict[str, object]:
    return {"model": name, **validation.measures, "stopped": was_stopped}
