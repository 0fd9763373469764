"""Decides from a checkpoint's folder whether a run is new or goes on."""

import contextlib
import os
from collections.abc import Iterator

from fmfm_keras.migrations.runs import migrated_run
from fmfm_keras.training.checkpoint import Checkpoint
from fmfm_keras.training.config import Config
from fmfm_keras.training.identity import identity_of, record_at_start, remember_start
from fmfm_keras.training.runs import ResumedRun, Run
from fmfm_keras.workers import local_replicas


@contextlib.contextmanager
def opened_run(config: Config, folder: str | os.PathLike[str] | None) -> Iterator[Run]:
    """A new run, or the one that is saved in `folder`. No other run can use the folder meanwhile."""
    if folder is None:
        yield Run(config)
        return
    workers = config.distribution.workers
    with contextlib.ExitStack() as stack:
        with workers.failing_together():
            checkpoint = stack.enter_context(
                Checkpoint.locked(folder, 0 in local_replicas(config.distribution.strategy))
            )
            stored = checkpoint.stored
            if not workers.agrees_on(stored and [stored["progress"][name] for name in ("epoch", "step")]):
                raise ValueError("The workers see different checkpoints. Give them one checkpoint_dir that they share.")
            identity = identity_of(config)
            if stored:
                run = migrated_run(config, checkpoint, identity, stored) or ResumedRun(
                    config, checkpoint, identity, stored
                )
            else:
                run = Run(config, checkpoint, identity)
        if config.start.model and config.start.is_in_place:  # it may be passed again, with the weights that it has then
            record = record_at_start(config.start) if stored else config.start.record
            stack.callback(remember_start, config.start.model, identity, record)
        yield run
