"""Whether a column holds lists: of tokens, or vectors of floats. Lists of other things are refused."""

from collections.abc import Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from fmfm_keras.errors import DataError
from fmfm_keras.features.guessing.profile import FEW, MOST, Profile
from fmfm_keras.features.kinds import MultiValued, Vector
from fmfm_keras.sources.values import cells, lists, numbers, vectors
from fmfm_keras.sources.values.cells import Column, matching

_FRACTION = r"[-+]?(\d*\.\d+([eE][-+]?\d+)?|\d[eE]-\d+)"
_WEIGHTS_BY_TOKEN = rf"""^\{{(\s*["'][^"']+["']\s*:\s*({_FRACTION}|\d+)\s*,?)+\}}$"""
_TIME_OF_DAY = r"^([01]?\d|2[0-3]):[0-5]\d$"
_OFTEN = 0.3  # of the distinct cells
_CELLS = 200  # so many tell a vector, which spares profiling millions of numbers
_MOST_NUMBERS = 50_000
_NO_LISTS = pa.array([], pa.list_(pa.string()))
_BEGINS_AS_A_VECTOR = r"^[\w.]*[\[({\s'\"]*(?:np\.\w+\()?[-+]?[\d.]+(?:[eE][-+]?\d+)?\)?['\"]?[\s,;|]"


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
        are_names = profile.matching(", ").mean() >= _OFTEN and (len(profile.values) <= FEW or are_pairs)
        return not (are_phrases or are_names)
    if mark == " ":  # a name such as "New York" recurs as a whole, and always has as many words
        lengths_vary = len(pc.unique(pc.count_substring(profile.values, " "))) > 2
        are_ids = matching(items, r"\d").mean() >= 0.9 and not are_pairs
        is_mostly_new = len(profile.values) >= _OFTEN * profile.counts.sum()
        return len(profile.values) > FEW and (are_ids or (lengths_vary and is_mostly_new))
    return True


def _in_brackets(name: str, profile: Profile) -> tuple[MultiValued, str] | None:
    if profile.matching(_WEIGHTS_BY_TOKEN).mean() >= 0.5 and len(profile.values) > FEW:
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
    rows = [lists.items_in_brackets(cell) for cell in profile.where(readable).spread(5_000).to_pylist()]
    # In a size such as (300, 250) each place has a meaning of its own, which a list would lose.
    are_tuples = profile.matching(r"^\(").all() or (len(profile.values) <= FEW and not profile.matching("['\"]").any())
    if are_tuples and {len(items) for items in rows if items} in ({2}, {3}):
        return None
    distinct = pc.unique(pa.array([item for items in rows for item in items], pa.string()))
    return _of_items(name, distinct), "lists in brackets"


def _of_items(name: str, items: pa.Array) -> MultiValued:
    _refuse_numbers(name, items)
    return MultiValued(name, separator="\x1f" if matching(items, r"\|").any() else "|")


def _refuse_numbers(name: str, distinct: pa.Array) -> None:
    """As tokens, such items would hardly ever recur, and the column would teach the model nothing."""
    if len(distinct) > FEW and matching(distinct, f"^{_FRACTION}$").mean() >= 0.9:
        raise DataError(
            f'Column "{name}" holds lists of floats that differ in length. If they are vectors, pass '
            f'overrides=[fk.Vector("{name}", size=...)], which names the rows that do not fit. If they are the weights '
            f'of a list\'s items, pass overrides=[fk.MultiValued("items", weights="{name}")]. Or leave it out with '
            f'ignore=["{name}"].'
        )
    _refuse_weights(name, distinct)


def _refuse_weights(name: str, distinct: pa.Array) -> None:
    if len(distinct) <= FEW or matching(distinct, _TIME_OF_DAY).all():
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


def guess_vector(name: str, parts: Sequence[Column]) -> tuple[Vector, str] | None:
    """The first part that has a number other than 0 tells, since new items often have a vector of zeros."""
    for part in parts:
        rows, is_marked_as_list = _as_lists(part)
        try:
            items = rows.flatten()
            items = pc.if_else(numbers.is_missing(items), None, items) if items.type == pa.string() else items
            values = items.cast(pa.float64()).to_numpy(zero_copy_only=False)
        except pa.ArrowInvalid, pa.ArrowNotImplementedError:
            return None
        if len(values := values[np.isfinite(values) & (values != 0)][:_MOST_NUMBERS]):
            return _vector_of(name, values, rows, is_marked_as_list)
    return None


def _vector_of(name: str, values: np.ndarray, rows: pa.Array, is_marked_as_list: bool) -> tuple[Vector, str] | None:
    lengths = cells.list_lengths(rows)
    size = int(np.bincount(lengths[lengths > 0]).argmax())
    if size < 2 or np.mean(lengths[lengths > 0] == size) < MOST:
        return None
    distinct = np.unique(values)
    fractions = np.mean(values != np.round(values))
    if fractions >= 0.5 if is_marked_as_list else fractions >= MOST and len(distinct) > FEW:
        return Vector(name, size), f"lists of {size} floats"
    if is_marked_as_list and size > 2 and np.all(values == 1):
        return Vector(name, size), f"lists of {size} zeros and ones"
    if is_marked_as_list and len(distinct) > FEW and np.mean(distinct < 0) > 0.25 and np.abs(values).max() <= 128:
        return Vector(name, size), f"lists of {size} numbers that fit an int8"
    return None


def _as_lists(column: Column) -> tuple[pa.Array, bool]:
    """Its lists, or those in some cells of its text, and whether their type or their brackets make them lists."""
    if vectors.holds_lists(column):
        return column.array, True
    kind = column.array.type
    kind = kind.value_type if pa.types.is_dictionary(kind) or cells.is_list(kind) else kind
    if kind not in (pa.string(), pa.large_string(), pa.binary(), pa.large_binary()):
        return _NO_LISTS, False
    distinct = cells.as_text(column).dictionary[: _CELLS + 1]
    text = distinct.filter(pc.invert(pc.or_(numbers.is_missing(distinct), pc.equal(distinct, "[]"))))
    if np.sum(matching(text, _BEGINS_AS_A_VECTOR) & ~matching(text, numbers.NUMBER)) <= len(text) / 2:
        return _NO_LISTS, False
    return vectors.split(text), bool(matching(text, r"^\[").all())
