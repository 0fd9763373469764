"""Whether a column holds lists of tokens. Lists of other things are refused."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from fmfm_keras.errors import DataError
from fmfm_keras.features.guessing.profile import Profile
from fmfm_keras.features.kinds import MultiValued
from fmfm_keras.sources.values import lists
from fmfm_keras.sources.values.text import matching

_FRACTION = r"[-+]?(\d*\.\d+([eE][-+]?\d+)?|\d[eE]-\d+)"
_WEIGHTS_BY_TOKEN = rf"""^\{{(\s*["'][^"']+["']\s*:\s*({_FRACTION}|\d+)\s*,?)+\}}$"""
_TIME_OF_DAY = r"^([01]?\d|2[0-3]):[0-5]\d$"
_MANY = 50
_OFTEN = 0.3  # of the distinct cells


def guess_list(name: str, profile: Profile) -> tuple[MultiValued, str] | None:
    if profile.longest > 1:
        return _of_items(name, profile.values), "lists"
    if not profile.listed and profile.matching(r"^[\[{(]").mean() >= 0.5:
        return _in_brackets(name, profile)
    for mark in "|;,^ ":
        if np.mean(np.asarray(pc.match_substring(profile.values, mark), bool)) < _OFTEN:
            continue
        items = pc.ascii_trim_whitespace(pc.split_pattern(profile.values, mark).flatten())
        if matching(items, r"\d").mean() >= 0.9 and len(profile.values) >= _OFTEN * profile.counts.sum():
            _refuse_numbers(name, pc.unique(items))
        if _separates_items(mark, items, profile):
            _refuse_weights(name, pc.unique(items))
            return MultiValued(name, separator=mark), f"items separated by {mark!r}"
    return None


def _separates_items(mark: str, items: pa.Array, profile: Profile) -> bool:
    """Items recur more than the cells that hold them do. Commas and spaces stand in ordinary text too."""
    if pc.count_distinct(items).as_py() > 0.6 * len(items):
        return False
    are_pairs = bool(np.all(pc.count_substring(profile.values, mark).to_numpy() == 1))  # "Paris, France", "SW1 1AA"
    if mark == ",":
        are_phrases = profile.matching(r"\w \w").mean() >= 0.05
        are_names = profile.matching(", ").mean() >= _OFTEN and (len(profile.values) <= _MANY or are_pairs)
        return not (are_phrases or are_names)
    if mark == " ":  # a name such as "New York" recurs as a whole, and always has as many words
        lengths_vary = len(pc.unique(pc.count_substring(profile.values, " "))) > 2
        are_ids = matching(items, r"\d").mean() >= 0.9 and not are_pairs
        is_mostly_new = len(profile.values) >= _OFTEN * profile.counts.sum()
        return len(profile.values) > _MANY and (are_ids or (lengths_vary and is_mostly_new))
    return True


def _in_brackets(name: str, profile: Profile) -> tuple[MultiValued, str] | None:
    if profile.matching(_WEIGHTS_BY_TOKEN).mean() >= 0.5 and len(profile.values) > _MANY:
        raise _holds_weights(name, profile.values)
    readable = profile.matching(lists.BRACKETED)
    unreadable = ~readable & profile.matching(f"(?s){lists.UNREADABLE}")
    if unreadable.mean() >= _OFTEN:
        raise DataError(
            f'Column "{name}" holds lists whose items are not quoted, or that were cut short, such as '
            f'{profile.values.filter(unreadable)[0].as_py()[:60]!r}. Write them as JSON or as "a|b", or pass '
            f'overrides=[fk.Categorical("{name}")] if each cell is one category.'
        )
    if readable.mean() < 0.5:
        return None
    cells = [lists.items_in_brackets(cell) for cell in profile.where(readable).spread(5_000).to_pylist()]
    # In a size such as (300, 250) each place has a meaning of its own, which a list would lose.
    are_tuples = profile.matching(r"^\(").all() or (
        len(profile.values) <= _MANY and not profile.matching("['\"]").any()
    )
    if are_tuples and {len(items) for items in cells if items} in ({2}, {3}):
        return None
    distinct = pc.unique(pa.array([item for items in cells for item in items], pa.string()))
    return _of_items(name, distinct), "lists in brackets"


def _of_items(name: str, items: pa.Array) -> MultiValued:
    _refuse_numbers(name, items)
    return MultiValued(name, separator="\x1f" if matching(items, r"\|").any() else "|")


def _refuse_numbers(name: str, distinct: pa.Array) -> None:
    """As tokens, such items would hardly ever recur, and the column would teach the model nothing."""
    if len(distinct) > _MANY and matching(distinct, f"^{_FRACTION}$").mean() >= 0.9:
        raise DataError(
            f'Column "{name}" holds lists of floats that differ in length. If they are vectors, pass '
            f'overrides=[fk.Vector("{name}", size=...)], which names the rows that do not fit. If they are the weights '
            f'of a list\'s items, pass overrides=[fk.MultiValued("items", weights="{name}")]. Or leave it out with '
            f'ignore=["{name}"].'
        )
    _refuse_weights(name, distinct)


def _refuse_weights(name: str, distinct: pa.Array) -> None:
    if len(distinct) <= _MANY or matching(distinct, _TIME_OF_DAY).all():
        return
    tokens = pc.count_distinct(pc.replace_substring_regex(distinct, "[:=].*", "")).as_py()
    are_weights = matching(distinct, f"[:=]{_FRACTION}$").mean() >= 0.5 or 10 < tokens < len(distinct) / 2
    if are_weights and matching(distinct, rf"^[^:=]+(:\d+|[:=]{_FRACTION})$").mean() >= 0.9:
        raise _holds_weights(name, distinct)


def _holds_weights(name: str, values: pa.Array) -> DataError:
    return DataError(
        f'Column "{name}" holds token:weight pairs, such as {values[0].as_py()[:40]!r}. Put the tokens and the '
        f'weights into a column each, and pass overrides=[fk.MultiValued("{name}", weights="{name}_weights")]. '
        f'If each pair is one token, pass overrides=[fk.MultiValued("{name}")] with its separator=.'
    )
