"""Whether a column holds vectors of floats. A few cells tell, which spares profiling millions of numbers."""

from collections.abc import Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from fmfm_keras.features.kinds import Vector
from fmfm_keras.sources.values import cells, numbers, vectors
from fmfm_keras.sources.values.cells import Column
from fmfm_keras.sources.values.text import matching

_CELLS = 200
_MOST_NUMBERS = 50_000
_NO_LISTS = pa.array([], pa.list_(pa.string()))
_MANY = 50  # distinct numbers; fewer, with no brackets around them, may be tokens such as versions
_NEARLY_ALL = 0.9
_BEGINS_AS_A_VECTOR = r"^[\w.]*[\[({\s'\"]*(?:np\.\w+\()?[-+]?[\d.]+(?:[eE][-+]?\d+)?\)?['\"]?[\s,;|]"


def guess_vector(name: str, parts: Sequence[Column]) -> tuple[Vector, str] | None:
    """The first part that has a number other than 0 tells, since new items often have a vector of zeros."""
    for part in parts:
        lists, is_marked_as_list = _as_lists(part)
        try:
            items = lists.flatten()
            items = pc.if_else(numbers.is_missing(items), None, items) if items.type == pa.string() else items
            values = items.cast(pa.float64()).to_numpy(zero_copy_only=False)
        except pa.ArrowInvalid, pa.ArrowNotImplementedError:
            return None
        if len(values := values[np.isfinite(values) & (values != 0)][:_MOST_NUMBERS]):
            return _vector_of(name, values, cells.list_lengths(lists), is_marked_as_list)
    return None


def _vector_of(
    name: str, values: np.ndarray, lengths: np.ndarray, is_marked_as_list: bool
) -> tuple[Vector, str] | None:
    size = int(np.bincount(lengths[lengths > 0]).argmax())
    if size < 2 or np.mean(lengths[lengths > 0] == size) < _NEARLY_ALL:
        return None
    distinct = np.unique(values)
    fractions = np.mean(values != np.round(values))
    if fractions >= 0.5 if is_marked_as_list else fractions >= _NEARLY_ALL and len(distinct) > _MANY:
        return Vector(name, size), f"lists of {size} floats"
    if is_marked_as_list and size > 2 and np.all(values == 1):
        return Vector(name, size), f"lists of {size} zeros and ones"
    if is_marked_as_list and len(distinct) > _MANY and np.mean(distinct < 0) > 0.25 and np.abs(values).max() <= 128:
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
