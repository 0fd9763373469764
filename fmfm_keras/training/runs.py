"""A run makes the data, the model and the trainer. One that is resumed goes on as it began, whatever has changed."""

import contextlib
import dataclasses
import random
import threading
from collections.abc import Iterator

import keras

from fmfm_keras.data.splits.choosing import SplitOptions, split_by
from fmfm_keras.data.splits.split import Split, SplitRule
from fmfm_keras.features import Schema
from fmfm_keras.sources import Stored
from fmfm_keras.training.checkpoint import Checkpoint, State
from fmfm_keras.training.config import Config
from fmfm_keras.training.data import Preparation, PreparedData, prepare
from fmfm_keras.training.hyperparameters import Rules, Settings, chosen_settings, with_asked_length
from fmfm_keras.training.identity import Identity, differences, record_at_start
from fmfm_keras.training.pretrained import start_from
from fmfm_keras.training.trainer import Trainer

_seeding = threading.RLock()

_SAME_START = (
    "A model of your own must start from the same weights: call keras.utils.set_random_seed before building it."
)


class Run:
    """A run that begins now. `identity` is what its checkpoint will know it by."""

    def __init__(self, config: Config, checkpoint: Checkpoint | None = None, identity: Identity | None = None) -> None:
        self.config, self.checkpoint, self.identity = config, checkpoint, identity
        self.preparation = Preparation()

    def prepare_data(self) -> PreparedData:
        with self.config.distribution.workers.failing_together():
            return prepare(self.config, self.preparation)

    def build_trainer(self, data: PreparedData) -> Trainer:
        self.check_data(data)
        with self.config.distribution.scope(), seeded(self.config.seed):
            model = self.build_model(data)
        settings = self.settings(model, data)
        if self.checkpoint:
            self.checkpoint.describe(self.state(data, settings), model)
        return Trainer(self.config, model, data, settings, self.checkpoint)

    def check_data(self, data: PreparedData) -> None:
        """Raise if this is not the data that the run began with."""

    def build_model(self, data: PreparedData) -> keras.Model:
        config, start = self.config, self.config.start
        model = start.built(data.encoder, config.pretrained, config.sampling.in_training)
        start_from(model, config.pretrained, config.frozen, start.encoder if start.is_warm else None)
        return model

    def settings(self, model: keras.Model, data: PreparedData) -> Settings:
        return chosen_settings(self.config, model, data)

    def result(self, trained: keras.Model) -> keras.Model:
        """What `train` returns, once the model has been trained."""
        return trained

    def state(self, data: PreparedData, settings: Settings) -> State:
        """What its checkpoints hold, besides its progress."""
        chosen = dataclasses.asdict(settings)
        return {"identity": self.identity, "data": digests_of(data), "settings": chosen, "split": data.split}


class ResumedRun(Run):
    """A run whose checkpoint holds its encoder, its split and its settings."""

    checkpoint: Checkpoint

    def __init__(self, config: Config, checkpoint: Checkpoint, identity: Identity, stored: State) -> None:
        super().__init__(config, checkpoint, identity)
        self.stored, is_in_place = stored, config.start.is_in_place
        if changed := differences(stored["identity"], identity):
            advice = _SAME_START if is_in_place and "the starting model's weights" in changed else ""
            raise checkpoint.belongs_to_another_run(changed, advice)
        self.preparation = Preparation(None if is_in_place else checkpoint.encoder(), split=self.split)

    def split(self, options: SplitOptions, rows: Stored, schema: Schema) -> Split:
        options = dataclasses.replace(options, record=record_at_start(self.config.start))
        return split_by(SplitRule(**self.stored["split"]), options, rows, schema)

    def check_data(self, data: PreparedData) -> None:
        if changed := differences(self.stored["data"], digests_of(data)):
            raise self.checkpoint.belongs_to_another_run(changed)

    def build_model(self, data: PreparedData) -> keras.Model:
        return super().build_model(data) if self.config.start.model else self.checkpoint.model()

    def settings(self, model: keras.Model, data: PreparedData) -> Settings:
        stored = self.stored["settings"]
        return with_asked_length(Settings(**stored | {"rules": Rules(**stored["rules"])}), self.config)


@contextlib.contextmanager
def seeded(seed: int) -> Iterator[None]:
    """Keras draws the seeds of initializers and dropout from Python's generator, which is put back afterwards."""
    with _seeding:
        state = random.getstate()
        random.seed(seed)
        try:
            yield
        finally:
            random.setstate(state)


def digests_of(data: PreparedData) -> State:
    return {"training data": [data.training.digest(), data.encoder.digest], "validation data": data.validation.digest()}
