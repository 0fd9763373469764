"""Runs that began with an earlier format version."""

from collections import ChainMap
from collections.abc import Sequence
from dataclasses import asdict, replace

import keras
import numpy as np

from fmfm_keras import defaults
from fmfm_keras.data.splits.choosing import SplitOptions
from fmfm_keras.data.splits.split import Split, SplitRule
from fmfm_keras.features import Schema
from fmfm_keras.migrations import format_1
from fmfm_keras.migrations.pair_memory import PairMemory, without_memory
from fmfm_keras.migrations.splits import split_as_then
from fmfm_keras.sources import Conventions, Files, Source, Stored, listing
from fmfm_keras.sources.reader import given_parts
from fmfm_keras.training.checkpoint import Arrays, Checkpoint, State
from fmfm_keras.training.config import Config
from fmfm_keras.training.data import Preparation, PreparedData
from fmfm_keras.training.hyperparameters import Settings, recipe_of, with_asked_length
from fmfm_keras.training.identity import Identity, differences, digest_of_weights
from fmfm_keras.training.runs import ResumedRun, Run, digests_of
from fmfm_keras.workers import ALONE

_FILES_AS_IN_FORMAT_1 = "files in the order of text"
_FORMER_SETTINGS = (
    "remembers_pairs",
    "penalty_follows_signal",
    "usual_signal",
    "most_penalty",
    "moves_numbers",
    "loss_worth",
    "clear_fall",
    "ffm_rate_ratio",
)


def migrated_run(config: Config, checkpoint: Checkpoint, identity: Identity, stored: State) -> Run | None:
    """None if the run began with today's format."""
    if stored["format_version"] == 1:
        return RunOfFormat1(config, checkpoint, identity, stored)
    return RunOfFormat2(config, checkpoint, identity, stored) if _FILES_AS_IN_FORMAT_1 in stored else None


class RunOfFormat2(ResumedRun):
    """It goes on with the rows that it held out then. So does one of version 1 that has been saved since."""

    def __init__(self, config: Config, checkpoint: Checkpoint, identity: Identity, stored: State) -> None:
        settings = {name: value for name, value in stored["settings"].items() if name not in _FORMER_SETTINGS}
        settings["rules"] = {name: value for name, value in settings["rules"].items() if name not in _FORMER_SETTINGS}
        identity = identity | {"memory": stored["identity"]["memory"]}  # which meant the memory of pairs
        super().__init__(config, checkpoint, identity, stored | {"settings": settings})
        checkpoint.upgraded = _with_adam_in_place_of_adagrad
        if stored[_FILES_AS_IN_FORMAT_1]:
            self.config = _with_files_as_in_format_1(config)

    def split(self, options: SplitOptions, rows: Stored, schema: Schema) -> Split:
        return split_as_then(self.stored["split"], options, rows, schema, self.config.start.drops_a_field)

    def build_model(self, data: PreparedData) -> keras.Model:
        """The checkpoint holds the weights without those of a memory of pairs, unless the user compiled the model."""
        self._whole = super().build_model(data)
        return self._whole if self.config.start.is_compiled else without_memory(self._whole)

    def result(self, trained: keras.Model) -> keras.Model:
        if not isinstance(self._whole.layers[-1], PairMemory):
            return trained
        if trained is not self._whole:
            self._whole.layers[-1].bias.assign(trained.layers[-1].bias)
            self._whole.history = trained.history
        return self._whole

    def state(self, data: PreparedData, settings: Settings) -> State:
        return super().state(data, settings) | {_FILES_AS_IN_FORMAT_1: self.stored[_FILES_AS_IN_FORMAT_1]}


class RunOfFormat1(Run):
    """A run of format version 1, whose checkpoint holds only digests of its encoder and its data.

    The data is prepared again as it was then: with shards in the order of their text, with text taken as it is
    written, and with rows held out by their numbers. From its first save on it is a checkpoint like any other.
    """

    def __init__(self, config: Config, checkpoint: Checkpoint, identity: Identity, stored: State) -> None:
        super().__init__(_with_files_as_in_format_1(config), checkpoint, identity)
        self._checkpoint, self._stored = checkpoint, stored["settings"]
        asked = {
            "batch_size": config.batch_size or self._stored["batch_size"],
            "monitor": config.monitor,
            "seed": config.seed,
            "negative rows kept": config.sampling.in_training,
            "valid_sampled_rate": config.sampling.in_validation,
            "replicas": config.distribution.strategy.num_replicas_in_sync,
            "pretrained": config.start.model is not None,
            "warm_start": digest_of_weights(config.start.model) if config.start.is_warm else None,
        }
        if changed := differences(self._stored, asked) + ["pretrained"] * bool(config.pretrained):
            raise checkpoint.belongs_to_another_run(changed)
        self.preparation = Preparation(None, Conventions(version=1), self.split, format_1.schema_as_then)

    def split(self, options: SplitOptions, rows: Stored, schema: Schema) -> Split:
        share = min(defaults.HOLDOUT_SHARE, defaults.MAX_HOLDOUT_ROWS / rows.rows) if not options.has_valid else 0.0
        rule = SplitRule(options.seed, share, options.negative_rate, by_row=True)
        return split_as_then(
            asdict(rule) | {"by_neighbours": False}, options, rows, schema, self.config.start.drops_a_field
        )

    def state(self, data: PreparedData, settings: Settings) -> State:
        return super().state(data, settings) | {_FILES_AS_IN_FORMAT_1: True}

    def check_data(self, data: PreparedData) -> None:
        if changed := differences(self._stored, digests_of(data)):
            raise self._checkpoint.belongs_to_another_run(
                changed,
                "It is of version 0.2.0, and has been left as it is. If the data is the same, a column may be "
                "inferred as another kind today: declare it as it was then, with overrides=.",
            )

    def build_model(self, data: PreparedData) -> keras.Model:
        data.encoder.recipe = format_1.Recipe.like(data.encoder.recipe)
        try:
            return super().build_model(data)
        finally:
            del data.encoder.recipe

    def settings(self, model: keras.Model, data: PreparedData) -> Settings:
        stored = {name: self._stored[name] for name in ("batch_size", "epochs", "patience")}
        settings = format_1.settings_as_then(super().settings(model, data), recipe_of(model, data.training.rows))
        return with_asked_length(replace(settings, **stored), self.config)


def _with_adam_in_place_of_adagrad(arrays: Arrays, variables: Sequence[keras.Variable]) -> Arrays:
    """FFM's last three variables were the count of steps, the learning rate and Adagrad's sums. Adam starts anew."""
    count = sum(name.startswith("variable") for name in arrays)
    if not 3 < count < len(variables) or variables[count - 3].name != "iteration":
        return arrays
    anew = {
        f"variable{i}": np.zeros(variables[i].shape, variables[i].dtype)
        for i in (count - 3, *range(count - 1, len(variables)))
    }
    return ChainMap(anew, arrays)  # type: ignore[arg-type]


def _with_files_as_in_format_1(config: Config) -> Config:
    """Shards were read in the order of their text then, and each worker read all of them."""

    def listed(source: Source) -> list[Source]:
        parts: list[Source] = []
        for part in given_parts(source):
            files = sorted(listing.matches(part), key=lambda file: file.info.path) if isinstance(part, Files) else None
            parts += [part] if files is None else [replace(file, matched=False) for file in files]
        return parts

    valid = None if config.valid is None else listed(config.valid)
    return replace(
        config,
        source=listed(config.source),
        valid=valid,
        distribution=replace(config.distribution, workers=ALONE, each_has_kernels=False),
    )
