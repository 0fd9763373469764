"""The first step of a run: its schema, its encoder, and its training and validation rows, from one parse."""

import itertools
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

from fmfm_keras import defaults, sources
from fmfm_keras.data.store import RowStore
from fmfm_keras.errors import DataError
from fmfm_keras.features import FieldEncoder, Schema, encoder_of
from fmfm_keras.features.drift import warn_of_drift
from fmfm_keras.features.encoder import require_known_values
from fmfm_keras.features.record import SeenRows
from fmfm_keras.sources import Conventions, Source, Stored
from fmfm_keras.sources.sharing import Sharing
from fmfm_keras.team import Team
from fmfm_keras.training.arguments import Arguments
from fmfm_keras.training.count_fields import with_count_fields
from fmfm_keras.training.holdout import Split
from fmfm_keras.training.labelled import require_varied_labels, with_some_label
from fmfm_keras.training.leaks import warn_of_leaks
from fmfm_keras.training.pretrained import with_pretrained_tokens
from fmfm_keras.training.reporting import say
from fmfm_keras.training.splitting import chosen_split


@dataclass(frozen=True)
class Preparation:
    """What a resumed run takes over from its checkpoint. Where that has None, the run decides as a new one does.

    Attributes:
        inferred_as_then: Turns today's inferred schema into the one that the run began with.
    """

    encoder: FieldEncoder | None = None
    conventions: Conventions | None = None
    split: Callable[[Arguments, Stored, Schema], Split] | None = None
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


def prepare(arguments: Arguments, resumed: Preparation) -> PreparedData:
    earlier = encoder_of(arguments.starting_model) if arguments.starting_model else None
    encoder = resumed.encoder or (earlier if arguments.own_model else None)
    reader = encoder or earlier
    conventions = reader.conventions if reader else resumed.conventions or Conventions()
    team, sharing = arguments.team, Sharing(arguments.team)
    source, schema = sharing.own_part(arguments.source), encoder.schema if encoder else arguments.known_schema
    if schema is None:
        source, schema = _parse_and_infer(source, arguments, conventions, sharing)
        schema = resumed.inferred_as_then(schema) if resumed.inferred_as_then else schema
    rows = _stored(schema, source, conventions, team, arguments.other_columns)
    sharing.require_columns()
    del source  # and with it the copy that inference parsed
    valid = None
    if arguments.valid is not None:
        learned = next((conventions.learned_from(batch.findings) for batch in rows), conventions).pooled(team)
        valid = _stored(schema, sharing.own_part(arguments.valid), learned, team)
        sharing.require_columns()
    split = (resumed.split or chosen_split)(arguments, rows, schema)
    validation = split.held_out if valid is None else valid.__iter__
    require_varied_labels(schema, split.training(), f"the training data ({rows.name})", team)
    if valid or split.rule.held_share:
        origin = valid.name if valid else "the held-out rows (pass valid= or more rows)"
        require_varied_labels(schema, validation(), origin, team)

    warn_of_leaks(schema, rows, None if split.rule.by_row else split.repeats.hashes)
    if earlier:
        warn_of_drift(earlier, rows, [field for field in earlier.schema.fields if field in schema.fields])
    if encoder is None:
        max_absent = defaults.MAX_ABSENT if arguments.max_absent is None else arguments.max_absent
        learned_from = itertools.chain(
            split.training(), split.held_out(is_down_sampled=True) if split.rule.learns_held_out else ()
        )
        schema = with_count_fields(schema, split, arguments)
        trains = arguments.epochs != 0
        encoder = FieldEncoder.fit_batches(schema, learned_from, earlier, max_absent, conventions, team, trains)
        encoder = with_pretrained_tokens(encoder, arguments.pretrained)
    if resumed.split is None:
        require_known_values(encoder, split.training(), earlier if arguments.has_trained else None)
    if valid:
        warn_of_drift(encoder, valid)
    training = RowStore(encoder, split.training(), arguments.seed, team=team)
    held = RowStore(encoder, validation(), seed=None, team=team)
    last = (
        RowStore(encoder, split.held_out(is_down_sampled=True), arguments.seed, team=team)
        if split.rule.learns_held_out
        else None
    )
    return PreparedData(
        encoder, training, held, last, split.learned_share, split.stored_rule(), split.seen_after_training()
    )


def _parse_and_infer(
    source: Source, arguments: Arguments, conventions: Conventions, sharing: Sharing
) -> tuple[Source, Schema]:
    assert arguments.label is not None
    label, overrides, ignore, weight = arguments.label, arguments.overrides, arguments.ignore, arguments.weight
    request = replace(
        Schema.inference_request(label, overrides, ignore, weight), conventions=conventions, requires_matches=True
    )
    parsed = sharing.as_share(Stored(sources.read(source, request), source))
    schema = Schema.inferred_by(arguments.team, parsed, label, overrides, ignore, weight)
    if arguments.verbose:
        say(f"{schema}\nTo correct a column: overrides=[fk.Numeric(name)], or ignore=[name].")
    return parsed, schema


def _stored(schema: Schema, source: Source, conventions: Conventions, team: Team, extra: Sequence[str] = ()) -> Stored:
    batches = schema.read(source, extra=extra, conventions=conventions, requires_matches=True)
    rows = Stored(with_some_label(schema, batches), source)
    if not team.total(rows.rows):
        with_label = " that have a label" if all(label.has_gaps for label in schema.targets) else ""
        raise DataError(f"There are no rows in {rows.name}{with_label}.")
    return rows
