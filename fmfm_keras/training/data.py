"""A run's schema, its encoder, and its training and validation rows, from one parse."""

import itertools
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

from fmfm_keras import defaults, sources
from fmfm_keras.data.count_fields import with_count_fields
from fmfm_keras.data.labelled import require_varied_labels, with_some_label
from fmfm_keras.data.splits.choosing import SplitOptions, chosen_split
from fmfm_keras.data.splits.split import Split
from fmfm_keras.data.store import RowStore
from fmfm_keras.errors import DataError
from fmfm_keras.features import FieldEncoder, Schema
from fmfm_keras.features.drift import warn_of_drift
from fmfm_keras.features.encoder import require_known_values
from fmfm_keras.features.record import SeenRows
from fmfm_keras.features.schema import with_known_fields
from fmfm_keras.scoring.leaks import warn_of_leaks
from fmfm_keras.sources import Conventions, Source, Stored
from fmfm_keras.sources.batch import fold
from fmfm_keras.sources.sharing import Sharing
from fmfm_keras.training.config import Config
from fmfm_keras.training.pretrained import with_pretrained_tokens
from fmfm_keras.training.reporting import say
from fmfm_keras.workers import WorkerGroup


@dataclass(frozen=True)
class Preparation:
    """What a resumed run takes over from its checkpoint. Where that has None, the run decides as a new one does.

    Attributes:
        inferred_as_then: Turns today's inferred schema into the one that the run began with.
    """

    encoder: FieldEncoder | None = None
    conventions: Conventions | None = None
    split: Callable[[SplitOptions, Stored, Schema], Split] | None = None
    inferred_as_then: Callable[[Schema], Schema] | None = None


@dataclass(frozen=True)
class PreparedData:
    """The encoded rows of a run.

    Attributes:
        validation: It has no rows where too few are new to a model that has trained before.
        split: The rule, as a checkpoint and the model's record hold it.
        learned_last: The validation rows once more, if the run trains on them at the end.
        learned_share: Of the rows, those that the model has trained on before.
        seen: What the model will have trained on, with what it had before.
    """

    encoder: FieldEncoder
    training: RowStore
    validation: RowStore
    learned_last: RowStore | None
    learned_share: float
    split: dict[str, Any]
    seen: SeenRows


def prepare(config: Config, from_checkpoint: Preparation) -> PreparedData:
    start, workers = config.start, config.distribution.workers
    encoder = from_checkpoint.encoder or (start.encoder if start.is_in_place else None)
    reader = encoder or start.encoder
    conventions = reader.conventions if reader else from_checkpoint.conventions or Conventions()
    schema, rows, valid = _read(config, encoder.schema if encoder else start.schema, conventions, from_checkpoint)

    options = SplitOptions(
        config.seed, config.sampling.by_train, config.time_column, bool(valid), start.record, start.is_warm, workers
    )
    split = (from_checkpoint.split or chosen_split)(options, rows, schema)
    validation = split.held_out if valid is None else valid.__iter__
    require_varied_labels(schema, split.training(), f"the training data ({rows.name})", workers)
    if valid or split.rule.held_share:
        origin = valid.name if valid else "the held-out rows (pass valid= or more rows)"
        require_varied_labels(schema, validation(), origin, workers)

    warn_of_leaks(schema, rows, None if split.rule.by_row else split.duplicates.hashes)
    if start.encoder:
        warn_of_drift(start.encoder, rows, [field for field in start.encoder.schema.fields if field in schema.fields])
    encoder = encoder or _fitted_encoder(config, split, conventions)
    if from_checkpoint.split is None:
        require_known_values(encoder, split.training(), start.encoder if start.has_trained else None)
    if valid:
        warn_of_drift(encoder, valid)

    training = RowStore(encoder, split.training(), config.seed, workers=workers)
    held_out = RowStore(encoder, validation(), seed=None, workers=workers)
    learned_last = None
    if split.rule.learns_held_out:
        learned_last = RowStore(encoder, split.held_out(is_down_sampled=True), config.seed, workers=workers)
    seen = split.seen_after_training()
    return PreparedData(encoder, training, held_out, learned_last, split.learned_share, split.stored_rule(), seen)


def _read(
    config: Config, schema: Schema | None, conventions: Conventions, from_checkpoint: Preparation
) -> tuple[Schema, Stored, Stored | None]:
    """The schema, which is inferred if it is None, and this worker's rows of the source and of `valid`."""
    workers = config.distribution.workers
    sharing = Sharing(workers)
    source = sharing.own_part(config.source)
    if schema is None:
        source, schema = _parse_and_infer(source, config, conventions, sharing)
        schema = from_checkpoint.inferred_as_then(schema) if from_checkpoint.inferred_as_then else schema
    rows = _stored(schema, source, conventions, workers, _other_columns(config))
    sharing.require_columns()
    del source  # and with it the copy that inference parsed
    if config.valid is None:
        return schema, rows, None
    learned = next((conventions.learned_from(batch.findings) for batch in rows), conventions).pooled(workers)
    valid = _stored(schema, sharing.own_part(config.valid), learned, workers)
    sharing.require_columns()
    return schema, rows, valid


def _other_columns(config: Config) -> list[str]:
    """Those that the source must have, besides the schema's. A misspelt name in `ignore` would drop nothing."""
    schema, ignore = config.start.schema, config.columns.ignore
    known = {fold(name) for name in ([field.name for field in schema.fields] if schema else ignore)}
    return [*filter(None, [config.time_column]), *(name for name in ignore if fold(name) not in known)]


def _fitted_encoder(config: Config, split: Split, conventions: Conventions) -> FieldEncoder:
    """On the rows that the model will learn from."""
    batches = split.training()
    if split.rule.learns_held_out:
        batches = itertools.chain(batches, split.held_out(is_down_sampled=True))
    schema = with_count_fields(split, adds_fields=bool(config.columns.memory))
    if config.verbose:
        for field in schema.fields[len(split.schema.fields) :]:
            say(f"Added {field!r}.")
    max_absent = defaults.MAX_ABSENT if config.max_absent is None else config.max_absent
    encoder = FieldEncoder.fit_batches(
        schema, batches, config.start.encoder, max_absent, conventions, config.distribution.workers, config.epochs != 0
    )
    return with_pretrained_tokens(encoder, config.pretrained)


def _parse_and_infer(
    source: Source, config: Config, conventions: Conventions, sharing: Sharing
) -> tuple[Source, Schema]:
    asked = config.columns
    label, ignore, weight = asked.label, asked.ignore, asked.weight
    overrides = with_known_fields(config.source, asked.overrides, ignore)
    assert label is not None
    request = replace(
        Schema.inference_request(label, overrides, ignore, weight), conventions=conventions, requires_matches=True
    )
    parsed = sharing.as_share(Stored(sources.read(source, request), source))
    schema = Schema.inferred_by(config.distribution.workers, parsed, label, overrides, ignore, weight)
    if config.verbose:
        say(f"{schema}\nTo correct a column: overrides=[fk.Numeric(name)], or ignore=[name].")
    return parsed, schema


def _stored(
    schema: Schema, source: Source, conventions: Conventions, workers: WorkerGroup, extra: Sequence[str] = ()
) -> Stored:
    batches = schema.read(source, extra=extra, conventions=conventions, requires_matches=True)
    rows = Stored(with_some_label(schema, batches), source)
    if not workers.total(rows.rows):
        with_label = " that have a label" if all(label.has_gaps for label in schema.targets) else ""
        raise DataError(f"There are no rows in {rows.name}{with_label}.")
    return rows
