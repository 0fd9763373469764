"""Takes a run through its steps: prepare, build and run, with or without a checkpoint."""

import contextlib
import os
from collections.abc import Callable
from pathlib import Path

import keras

from fmfm_keras.migrations.runs import migrated_run
from fmfm_keras.team import local_replicas
from fmfm_keras.training.arguments import Arguments
from fmfm_keras.training.building import seeded
from fmfm_keras.training.checkpoint import Checkpoint
from fmfm_keras.training.identity import Identity, identity_of, remember_start
from fmfm_keras.training.preparing import PreparedData, prepare
from fmfm_keras.training.resuming import NewRun, ResumedRun
from fmfm_keras.training.running import Trained, run


class Runner:
    """Trains one model, or several on data that it prepares once.

    Attributes:
        result: Turns the model that was trained last into the one to return.
    """

    result: Callable[[keras.Model], keras.Model]

    def __init__(self, checkpoint_dir: str | os.PathLike[str] | None) -> None:
        self._folder = None if checkpoint_dir is None else Path(checkpoint_dir)
        self._data: PreparedData | None = None
        self._identity: Identity | None = None

    def train(self, arguments: Arguments, subfolder: str = "") -> tuple[Trained, PreparedData]:
        if self._folder is None:
            return self._prepare_build_and_run(NewRun(arguments))
        with contextlib.ExitStack() as stack:
            with arguments.team.failing_together():
                writes = 0 in local_replicas(arguments.strategy)
                checkpoint = stack.enter_context(Checkpoint.locked(self._folder / subfolder, writes))
                if not arguments.team.agrees_on(
                    checkpoint.stored and [checkpoint.stored["progress"][name] for name in ("epoch", "step")]
                ):
                    raise ValueError(
                        "The workers see different checkpoints. Give them one checkpoint_dir that they share."
                    )
                self._identity = identity = identity_of(arguments)
                start = _run_for(arguments, identity, checkpoint)
            try:
                return self._prepare_build_and_run(start, checkpoint, identity)
            finally:
                self.note_weights(arguments)

    def note_weights(self, arguments: Arguments) -> None:
        """So that a model that was trained in place can be passed again, with the weights that it has now."""
        if arguments.own_model and self._identity:
            remember_start(arguments.own_model, self._identity)

    def train_candidate(self, arguments: Arguments) -> tuple[Trained, PreparedData]:
        return self.train(arguments, str(arguments.builder_name))

    def _prepare_build_and_run(
        self, start: NewRun, checkpoint: Checkpoint | None = None, identity: Identity | None = None
    ) -> tuple[Trained, PreparedData]:
        arguments = start.arguments
        with arguments.team.failing_together():
            self._data = data = self._data or prepare(arguments, start.preparation)
        start.check_data(data)
        with arguments.scope(), seeded(arguments.seed):
            model = start.model(data)
        settings = start.settings(model, data)
        if checkpoint and identity:
            checkpoint.describe(start.state(identity, data, settings), model)
        self.result = start.result
        return run(model, arguments, data, settings, checkpoint), data


def _run_for(arguments: Arguments, identity: Identity, checkpoint: Checkpoint) -> NewRun:
    if not (stored := checkpoint.stored):
        return NewRun(arguments)
    return migrated_run(arguments, identity, checkpoint, stored) or ResumedRun(arguments, identity, checkpoint, stored)
