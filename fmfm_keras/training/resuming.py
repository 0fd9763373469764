"""What a run takes over from a checkpoint, so that it goes on as it began whatever has changed in between."""

import dataclasses

import keras

from fmfm_keras.features import Schema
from fmfm_keras.sources import Stored
from fmfm_keras.training import building
from fmfm_keras.training.arguments import Arguments
from fmfm_keras.training.checkpoint import Checkpoint, State
from fmfm_keras.training.holdout import Split, SplitRule
from fmfm_keras.training.identity import Identity, differences
from fmfm_keras.training.preparing import Preparation, PreparedData
from fmfm_keras.training.settings import Rules, Settings
from fmfm_keras.training.splitting import split_by

_SAME_START = (
    "A model of your own must start from the same weights: call keras.utils.set_random_seed before building it."
)


class NewRun:
    """A run with no checkpoint to go on from.

    Attributes:
        arguments: Those to run with.
        preparation: What is settled about the data.
    """

    def __init__(self, arguments: Arguments) -> None:
        self.arguments, self.preparation = arguments, Preparation()

    def check_data(self, data: PreparedData) -> None:
        """Raise if this is not the data that the run began with."""

    def model(self, data: PreparedData) -> keras.Model:
        return building.build_model(self.arguments, data)

    def settings(self, model: keras.Model, data: PreparedData) -> Settings:
        return building.choose_settings(self.arguments, model, data)

    def result(self, trained: keras.Model) -> keras.Model:
        """What `train` returns, once `model` has been trained."""
        return trained

    def state(self, identity: Identity, data: PreparedData, settings: Settings) -> State:
        """What its checkpoints hold, besides its progress."""
        return {
            "identity": identity,
            "data": digests_of(data),
            "settings": dataclasses.asdict(settings),
            "split": data.split,
        }


class ResumedRun(NewRun):
    """A run whose checkpoint holds its encoder, its split and its settings."""

    def __init__(self, arguments: Arguments, identity: Identity, checkpoint: Checkpoint, stored: State) -> None:
        self._checkpoint, self._stored = checkpoint, stored
        if changed := differences(stored["identity"], identity):
            advice = _SAME_START if arguments.own_model and "the starting model's weights" in changed else ""
            raise checkpoint.belongs_to_another_run(changed, advice)
        self.arguments = arguments
        encoder = None if arguments.own_model else checkpoint.encoder()
        self.preparation = Preparation(encoder, split=self.split)

    def split(self, arguments: Arguments, rows: Stored, schema: Schema) -> Split:
        return split_by(SplitRule(**self._stored["split"]), arguments, rows, schema)

    def check_data(self, data: PreparedData) -> None:
        if changed := differences(self._stored["data"], digests_of(data)):
            raise self._checkpoint.belongs_to_another_run(changed)

    def model(self, data: PreparedData) -> keras.Model:
        return super().model(data) if self.arguments.starting_model else self._checkpoint.model()

    def settings(self, model: keras.Model, data: PreparedData) -> Settings:
        stored = self._stored["settings"]
        return building.with_asked_length(Settings(**stored | {"rules": Rules(**stored["rules"])}), self.arguments)


def digests_of(data: PreparedData) -> State:
    return {"training data": [data.training.digest(), data.encoder.digest], "validation data": data.validation.digest()}
