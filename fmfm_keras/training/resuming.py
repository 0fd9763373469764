"""What a run takes over from a checkpoint, so that it goes on as it began whatever has changed in between."""

import dataclasses
from dataclasses import replace

import keras

from fmfm_keras.sources import Conventions, Files, Source, listing
from fmfm_keras.sources.reader import given_parts
from fmfm_keras.team import ALONE
from fmfm_keras.training import building, format_1
from fmfm_keras.training.arguments import Arguments
from fmfm_keras.training.checkpoint import Checkpoint, State
from fmfm_keras.training.holdout import SplitRule
from fmfm_keras.training.identity import Identity, differences, digest_of_weights
from fmfm_keras.training.preparing import Preparation, PreparedData
from fmfm_keras.training.settings import Rules, Settings, recipe_of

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
        return building.choose_settings(self.arguments, model, data.training.rows)

    def state(self, identity: Identity, data: PreparedData, settings: Settings) -> State:
        """What its checkpoints hold, besides its progress."""
        return {
            "identity": identity,
            "data": _digests(data),
            "settings": dataclasses.asdict(settings),
            "split": dataclasses.asdict(data.split),
            "files in the order of text": self._lists_files_as_format_1,
        }

    _lists_files_as_format_1 = False


class ResumedRun(NewRun):
    """A run whose checkpoint holds its encoder, its split and its settings."""

    def __init__(self, arguments: Arguments, identity: Identity, checkpoint: Checkpoint, stored: State) -> None:
        self._checkpoint, self._stored = checkpoint, stored
        if changed := differences(stored["identity"], identity):
            advice = _SAME_START if arguments.own_model and "the starting model's weights" in changed else ""
            raise checkpoint.belongs_to_another_run(changed, advice)
        self._lists_files_as_format_1 = stored["files in the order of text"]
        self.arguments = _with_files_as_in_format_1(arguments) if self._lists_files_as_format_1 else arguments
        encoder = None if arguments.own_model else checkpoint.encoder()
        self.preparation = Preparation(encoder, split=SplitRule(**stored["split"]))

    def check_data(self, data: PreparedData) -> None:
        if changed := differences(self._stored["data"], _digests(data)):
            raise self._checkpoint.belongs_to_another_run(changed)

    def model(self, data: PreparedData) -> keras.Model:
        return super().model(data) if self.arguments.starting_model else self._checkpoint.model()

    def settings(self, model: keras.Model, data: PreparedData) -> Settings:
        stored = self._stored["settings"]
        return building.with_asked_length(Settings(**stored | {"rules": Rules(**stored["rules"])}), self.arguments)


class MigratedRun(NewRun):
    """A run of format version 1, whose checkpoint holds only digests of its encoder and its data.

    The data is prepared again as it was then: with shards in the order of their text, with text taken as it is
    written, and with rows held out by their numbers. From its first save on it is a checkpoint like any other.
    """

    _lists_files_as_format_1 = True

    def __init__(self, arguments: Arguments, checkpoint: Checkpoint, stored: State) -> None:
        self._checkpoint, self._stored = checkpoint, stored["settings"]
        asked = {
            "batch_size": arguments.batch_size or self._stored["batch_size"],
            "monitor": arguments.monitor,
            "seed": arguments.seed,
            "negative rows kept": arguments.kept_rate,
            "valid_sampled_rate": arguments.valid_kept_rate,
            "replicas": arguments.strategy.num_replicas_in_sync,
            "pretrained": arguments.starting_model is not None,
            "warm_start": arguments.warm_start and digest_of_weights(arguments.warm_start),
        }
        if changed := differences(self._stored, asked) + ["pretrained"] * bool(arguments.pretrained):
            raise checkpoint.belongs_to_another_run(changed)
        self.arguments = _with_files_as_in_format_1(arguments)
        self.preparation = Preparation(conventions=Conventions(version=1), splits_as_format_1=True)

    def check_data(self, data: PreparedData) -> None:
        if changed := differences(self._stored, _digests(data)):
            raise self._checkpoint.belongs_to_another_run(
                changed,
                "It is of version 0.2.0, and has been left as it is. If the data is the same, a column may be "
                "inferred as another kind today: declare it as it was then, with overrides=.",
            )

    def model(self, data: PreparedData) -> keras.Model:
        data.encoder.recipe = format_1.Recipe.like(data.encoder.recipe)
        try:
            return super().model(data)
        finally:
            del data.encoder.recipe

    def settings(self, model: keras.Model, data: PreparedData) -> Settings:
        stored = {name: self._stored[name] for name in ("batch_size", "epochs", "patience")}
        settings = format_1.settings_as_then(super().settings(model, data), recipe_of(model, data.training.rows))
        return building.with_asked_length(replace(settings, **stored), self.arguments)


def run_for(arguments: Arguments, identity: Identity, checkpoint: Checkpoint) -> NewRun:
    if not checkpoint.stored:
        return NewRun(arguments)
    if checkpoint.stored["format_version"] == 1:
        return MigratedRun(arguments, checkpoint, checkpoint.stored)
    return ResumedRun(arguments, identity, checkpoint, checkpoint.stored)


def _digests(data: PreparedData) -> State:
    return {"training data": [data.training.digest(), data.encoder.digest], "validation data": data.validation.digest()}


def _with_files_as_in_format_1(arguments: Arguments) -> Arguments:
    """Shards were read in the order of their text then, and each worker read all of them."""

    def listed(source: Source) -> list[Source]:
        parts: list[Source] = []
        for part in given_parts(source):
            files = sorted(listing.matches(part), key=lambda file: file.info.path) if isinstance(part, Files) else None
            parts += [part] if files is None else [replace(file, matched=False) for file in files]
        return parts

    valid = None if arguments.valid is None else listed(arguments.valid)
    return replace(arguments, source=listed(arguments.source), valid=valid, team=ALONE)
