"""The first step of a run: its schema, its encoder, and its training and validation rows, from one parse."""

import itertools
from collections.abc import Sequence
from dataclasses import dataclass, replace

from fmfm_keras import defaults, sources
from fmfm_keras.data.store import RowStore
from fmfm_keras.errors import DataError, warn
from fmfm_keras.features import FieldEncoder, Schema, encoder_of
from fmfm_keras.features.drift import warn_of_drift
from fmfm_keras.features.record import SeenRows
from fmfm_keras.sources import Conventions, Source, Stored
from fmfm_keras.sources.sharing import Sharing
from fmfm_keras.team import Team
from fmfm_keras.training import format_1
from fmfm_keras.training.arguments import Arguments
from fmfm_keras.training.holdout import Split, SplitRule
from fmfm_keras.training.labelled import lacking_values, require_varied_labels, with_some_label
from fmfm_keras.training.latest import Moments
from fmfm_keras.training.leaks import warn_of_leaks
from fmfm_keras.training.pretrained import with_pretrained_tokens
from fmfm_keras.training.repeats import Repeats

_WIDER_HOLDOUTS = (2, 4)  # times the usual share, where that holds no click


@dataclass(frozen=True)
class Preparation:
    """What a resumed run takes over from its checkpoint. Where that has None, the run decides as a new one does."""

    encoder: FieldEncoder | None = None
    conventions: Conventions | None = None
    split: SplitRule | None = None
    splits_as_format_1: bool = False


@dataclass(frozen=True)
class PreparedData:
    """The encoded rows of a run.

    Attributes:
        latest: The validation rows once more, to train on at the end, if they were held out by time.
        seen: What the model will have trained on, with what it had before.
    """

    encoder: FieldEncoder
    training: RowStore
    validation: RowStore
    latest: RowStore | None
    split: SplitRule
    seen: SeenRows


def prepare(arguments: Arguments, resumed: Preparation) -> PreparedData:
    earlier = encoder_of(arguments.starting_model) if arguments.starting_model else None
    encoder = resumed.encoder or (earlier if arguments.own_model else None)
    reader = encoder or earlier
    conventions = reader.conventions if reader else resumed.conventions or Conventions()
    team, sharing = arguments.team, Sharing(arguments.team)
    source, schema = sharing.own_part(arguments.source), encoder.schema if encoder else arguments.known_schema
    if schema is None:
        source, schema = _parse_and_infer(source, arguments, conventions, sharing)
        schema = format_1.schema_as_then(schema) if resumed.splits_as_format_1 else schema
    rows = _stored(schema, source, conventions, team, arguments.other_columns)
    sharing.require_columns()
    del source  # and with it the copy that inference parsed
    valid = None
    if arguments.valid is not None:
        learned = next((conventions.learned_from(batch.findings) for batch in rows), conventions).pooled(team)
        valid = _stored(schema, sharing.own_part(arguments.valid), learned, team)
        sharing.require_columns()
    seen = _seen_before(arguments, schema)
    repeats = Repeats(schema.with_fields(schema.fields[: seen.fields]), rows, team)
    split = _split(arguments, rows, schema, repeats, seen, resumed)
    validation = split.held_out if valid is None else valid.__iter__
    require_varied_labels(schema, split.training(), f"the training data ({rows.name})", team)
    require_varied_labels(
        schema, validation(), valid.name if valid else "the held-out rows (pass valid= or more rows)", team
    )

    warn_of_leaks(schema, rows, None if repeats.are_natural(None, 0.5) else repeats.hashes)
    if earlier:
        warn_of_drift(earlier, rows, [field for field in earlier.schema.fields if field in schema.fields])
    if encoder is None:
        max_absent = defaults.MAX_ABSENT if arguments.max_absent is None else arguments.max_absent
        learned_from = itertools.chain(split.training(), split.latest() if split.rule.time else ())
        encoder = FieldEncoder.fit_batches(schema, learned_from, earlier, max_absent, conventions, team)
        encoder = with_pretrained_tokens(encoder, arguments.pretrained)
    if valid:
        warn_of_drift(encoder, valid)
    training = RowStore(encoder, split.training(), arguments.seed, team=team)
    held = RowStore(encoder, validation(), seed=None, team=team)
    latest = RowStore(encoder, split.latest(), arguments.seed, team=team) if split.rule.time else None
    return PreparedData(encoder, training, held, latest, split.rule, split.seen_after_training())


def _parse_and_infer(
    source: Source, arguments: Arguments, conventions: Conventions, sharing: Sharing
) -> tuple[Source, Schema]:
    assert arguments.label is not None
    label, overrides, ignore, weight = arguments.label, arguments.overrides, arguments.ignore, arguments.weight
    request = replace(Schema.inference_request(label, overrides, ignore, weight), conventions=conventions)
    parsed = sharing.as_share(Stored(sources.read(source, request), source))
    schema = Schema.inferred_by(arguments.team, parsed, label, overrides, ignore, weight)
    if arguments.verbose:
        print(f"{schema}\nTo correct a column: overrides=[fk.Numeric(name)], or ignore=[name].", flush=True)
    return parsed, schema


def _stored(schema: Schema, source: Source, conventions: Conventions, team: Team, extra: Sequence[str] = ()) -> Stored:
    rows = Stored(with_some_label(schema, schema.read(source, extra=extra, conventions=conventions)), source)
    if not team.total(rows.rows):
        with_label = " that have a label" if all(label.has_gaps for label in schema.targets) else ""
        raise DataError(f"There are no rows in {rows.name}{with_label}.")
    return rows


def _seen_before(arguments: Arguments, schema: Schema) -> SeenRows:
    """Once a field is dropped, the rows that the model has trained on can no longer be recognised."""
    record = arguments.earlier_record
    seen = record.seen if record and record.seen and not arguments.drops_a_field else SeenRows(arguments.seed)
    return replace(seen, fields=seen.fields or len(schema.fields))


def _split(
    arguments: Arguments, rows: Stored, schema: Schema, repeats: Repeats, seen: SeenRows, resumed: Preparation
) -> Split:
    record = arguments.earlier_record
    if resumed.split:
        return Split(
            rows,
            schema,
            repeats,
            resumed.split,
            seen,
            Moments(rows, time, arguments.team) if (time := resumed.split.time) else None,
        )
    all_rows = arguments.team.total(rows.rows)
    share = min(defaults.HOLDOUT_SHARE, defaults.MAX_HOLDOUT_ROWS / all_rows) if arguments.valid is None else 0.0
    if (
        share
        and not resumed.splits_as_format_1
        and (split := _split_by_time(arguments, rows, schema, repeats, seen, share))
    ):
        return split
    if resumed.splits_as_format_1 or (arguments.own_model and record and not record.seen):
        rule = SplitRule(arguments.seed, share, arguments.negative_rate, by_row=True)  # the rows that it held out then
    else:
        earlier = SplitRule(**record.settings["split"]) if record and "split" in record.settings else None
        was_by_row = earlier.by_row and earlier.held_share > 0 if earlier else None
        rule = SplitRule.fitting(repeats, arguments.seed, share, arguments.negative_rate, was_by_row)
    wider = [replace(rule, held_share=times * share) for times in _WIDER_HOLDOUTS]
    for candidate in [rule, *wider, *(replace(each, avoids_seen=False) for each in (rule, *wider))]:
        split = Split(rows, schema, repeats, candidate, seen)
        if not share or lacking_values(schema, split.held_out(), arguments.team) is None:
            break
    else:
        return Split(rows, schema, repeats, rule, seen)
    if not candidate.avoids_seen:
        warn("The model has trained on nearly all of these rows before, so its validation flatters. Pass valid=.")
    return split


def _split_by_time(
    arguments: Arguments, rows: Stored, schema: Schema, repeats: Repeats, seen: SeenRows, share: float
) -> Split | None:
    """None where no column was named, and the default does not apply or cannot divide the rows."""
    timestamps = [field.name for field in schema.fields if field.tells_time]
    is_default = arguments.time is None and arguments.starting_model is None and len(timestamps) == 1
    if (time := timestamps[0] if is_default else arguments.time_column) is None:
        return None
    moments = Moments(rows, time, arguments.team)
    for wider in (1, *_WIDER_HOLDOUTS):
        if (held_from := moments.start_of_latest(wider * share)) is not None:
            rule = SplitRule(arguments.seed, share, arguments.negative_rate, True, time=time, held_from=held_from)
            split = Split(rows, schema, repeats, rule, seen, moments)
            if not any(lacking_values(schema, part, arguments.team) for part in (split.held_out(), split.training())):
                return split
    if is_default:
        return None
    raise DataError(
        f'"{time}" marks off no latest rows to validate on: they must be at most half of all, and hold both clicks and '
        "other rows. Name a finer column, or leave out time=."
    )
