"""Chooses how a run divides its rows."""

from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import Any

from fmfm_keras import defaults
from fmfm_keras.errors import DataError
from fmfm_keras.features import Schema
from fmfm_keras.features.examples import key_of
from fmfm_keras.features.record import SeenRows
from fmfm_keras.sources import Stored
from fmfm_keras.training.arguments import Arguments
from fmfm_keras.training.holdout import Split, SplitRule
from fmfm_keras.training.labelled import lacking_values
from fmfm_keras.training.learned import key_fields
from fmfm_keras.training.repeats import Repeats
from fmfm_keras.training.time_split import Moments

_WIDER = (1, 2, 4)  # times the usual share, where that holds no click or too few new rows
_FEWEST_NEW_ROWS = 2_000  # to validate on, or a tenth of the usual number if that is less


def split_by(rule: SplitRule, arguments: Arguments, rows: Stored, schema: Schema) -> Split:
    seen = arguments.earlier_record and arguments.earlier_record.seen
    if not (seen and key_fields(seen, schema)):
        seen = SeenRows(arguments.seed, key_of(schema.fields, rows, arguments.team))
    key = key_fields(seen, schema)
    moments = Moments(rows, rule.time, arguments.team) if rule.time else None
    return Split(rows, schema, Repeats(schema, key, rows, arguments.team), rule, seen, moments)


def chosen_split(arguments: Arguments, rows: Stored, schema: Schema) -> Split:
    """A model that has trained before validates only on rows that are new to it, and on none if too few are."""
    team, record = arguments.team, arguments.earlier_record
    rule = SplitRule(arguments.seed, 0.0, arguments.negative_rate, by_row=False, time=arguments.time_column)
    split = split_by(rule, arguments, rows, schema)
    natural = [unit for unit in dict.fromkeys([split.repeats.count_unit, None]) if split.repeats.are_natural(unit)]
    unsplit = replace(split, rule=replace(rule, by_row=bool(natural), avoids_seen=arguments.has_trained))
    has_trained = arguments.has_trained
    if arguments.valid is not None or (has_trained and not split.seen.sources):  # it is unknown on which rows
        return unsplit

    all_rows = team.total(rows.rows)
    share = min(defaults.HOLDOUT_SHARE, defaults.MAX_HOLDOUT_ROWS / all_rows)
    if rule.time:
        return _by_time(unsplit, share, has_trained) or unsplit
    rule = replace(unsplit.rule, count_unit=natural[0] if natural else split.repeats.count_unit)
    rule = replace(rule, learns_held_out=arguments.warm_start is not None)
    if record and split.seen.sources == (split.digest,) and _kept_rows_out(record.settings["split"]):
        earlier = {name: record.settings["split"][name] for name in ("seed", "held_share")}
        return replace(split, rule=replace(rule, **earlier, avoids_seen=False))  # the same rows as then
    candidates = [replace(split, rule=replace(rule, held_share=times * share)) for times in _WIDER]
    fewest = min(_FEWEST_NEW_ROWS, share * all_rows / 10) if has_trained else 0
    for candidate in candidates:
        if _has_both_classes(candidate) and (not fewest or team.total(sum(map(len, candidate.held_out()))) >= fewest):
            return candidate
    return unsplit if has_trained else candidates[0]


def _kept_rows_out(earlier: Mapping[str, Any]) -> bool:
    """Whether the earlier run held rows out and never learned them."""
    return earlier["held_share"] > 0 and not earlier.get("learns_held_out", True)


def _by_time(split: Split, share: float, has_trained: bool) -> Split | None:
    for candidate in _latest_shares(split, share):
        if _has_both_classes(candidate) and not lacking_values(split.schema, candidate.training(), split.repeats.team):
            return candidate
    if has_trained:
        return None
    raise DataError(
        f'"{split.rule.time}" marks off no latest rows to validate on: they must be at most half of all, and hold both '
        "clicks and other rows. Name a finer column, or leave out time=."
    )


def _latest_shares(split: Split, share: float) -> Iterator[Split]:
    assert split.moments is not None
    for times in _WIDER:
        if (held_from := split.moments.start_of_latest(times * share)) is not None:
            yield replace(split, rule=replace(split.rule, held_share=share, held_from=held_from, learns_held_out=True))


def _has_both_classes(split: Split) -> bool:
    return lacking_values(split.schema, split.held_out(), split.repeats.team) is None
