"""Chooses how a run divides its rows."""

from dataclasses import dataclass, replace

from fmfm_keras import defaults
from fmfm_keras.data.labelled import lacking_values
from fmfm_keras.data.splits import learned
from fmfm_keras.data.splits.by_time import Timestamps
from fmfm_keras.data.splits.duplicates import Duplicates
from fmfm_keras.data.splits.split import Split, SplitRule
from fmfm_keras.errors import DataError
from fmfm_keras.features import Schema
from fmfm_keras.features.examples import key_of
from fmfm_keras.features.record import SeenRows, TrainingRecord
from fmfm_keras.sources import Stored
from fmfm_keras.workers import WorkerGroup

_ENOUGH_NEW_ROWS = 2_000  # to validate on, however large the source is


@dataclass(frozen=True)
class SplitOptions:
    """What a run tells its split. `record` is that of the model that it starts from."""

    seed: int
    negative_rate: float
    time: str | None
    has_valid: bool
    record: TrainingRecord | None
    is_warm: bool
    workers: WorkerGroup


def split_by(rule: SplitRule, options: SplitOptions, rows: Stored, schema: Schema) -> Split:
    workers, seen = options.workers, (options.record and options.record.seen) or SeenRows(options.seed)
    # A column of time that was a field has been read in that field's format, so its last moment goes with the field.
    has_lost_time = rule.time in (seen.key or ()) and rule.time not in schema.input_columns
    if seen.latest and (seen.latest[0] != rule.time or has_lost_time):
        seen = replace(seen, latest=None)
    if not learned.key_fields(seen, schema):
        seen = SeenRows(options.seed, key_of(schema.fields, rows, workers), latest=seen.latest)
    duplicates = Duplicates(schema, learned.key_fields(seen, schema), rows, workers)
    learned_share = learned.learned_share(seen, duplicates.hashes(), workers)
    labels = (batch.table[schema.labels[0]].to_numpy() for batch in rows)
    digest = sum(workers.values(learned.digest_of(zip(duplicates.hashes(), labels))))
    timestamps = Timestamps(rows, rule.time, workers) if rule.time else None
    return Split(rows, schema, duplicates, rule, seen, learned_share, digest, timestamps)


def chosen_split(options: SplitOptions, rows: Stored, schema: Schema) -> Split:
    """A model that has trained before validates only on rows that are new to it, and on none if too few are."""
    workers, record, has_trained = options.workers, options.record, options.is_warm or options.record is not None
    rule = SplitRule(options.seed, 0.0, options.negative_rate, False, None, has_trained, options.time)
    split = split_by(rule, options, rows, schema)
    duplicates, seen = split.duplicates, split.seen
    natural = [unit for unit in dict.fromkeys([duplicates.count_unit, None]) if duplicates.are_natural(unit)]
    unsplit = split.with_rule(by_row=bool(natural))
    has_trained_on_unknown_rows = has_trained and not seen.sources and not seen.latest
    if options.has_valid or has_trained_on_unknown_rows:
        return unsplit

    count_unit = None if rule.time else natural[0] if natural else duplicates.count_unit
    split = unsplit.with_rule(count_unit=count_unit, learns_held_out=bool(rule.time or options.is_warm))
    earlier = record.settings.get("split", {}) if record and not rule.time else {}
    if seen.sources == (split.digest,) and earlier.get("held_share") and earlier.get("learns_held_out") is False:
        return split.with_rule(seed=earlier["seed"], held_share=earlier["held_share"], avoids_seen=False)  # as then

    all_rows = workers.total(rows.rows)
    share = min(defaults.HOLDOUT_SHARE, defaults.MAX_HOLDOUT_ROWS / all_rows)
    # The share grows while it holds no click, or under half of the usual rows are new. At the last, a tenth will do.
    for held_share, least_of_usual in ((share, 0.5), (2 * share, 0.5), (4 * share, 0.1)):
        fewest_rows = min(_ENOUGH_NEW_ROWS, least_of_usual * share * all_rows) if has_trained else 0
        held_from = split.timestamps.start_of_latest(held_share) if split.timestamps else 0.0
        candidate = split.with_rule(held_share=held_share, held_from=held_from)
        is_lacking = any(lacking_values(schema, part, workers) for part in (candidate.held_out(), candidate.training()))
        if not is_lacking and (not fewest_rows or workers.total(sum(map(len, candidate.held_out()))) >= fewest_rows):
            return candidate
    if rule.time and not has_trained:
        raise DataError(
            f'"{rule.time}" marks off no latest rows to validate on: they must be at most half of all, and hold both '
            "clicks and other rows. Name a finer column, or leave out time=."
        )
    return unsplit if has_trained else split.with_rule(held_share=share)
