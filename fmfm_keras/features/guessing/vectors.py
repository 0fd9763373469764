"""Whether a column holds vectors of floats. A few cells tell, which spares profiling millions of numbers."""

from collections.abc import Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from fmfm_keras.features.kinds import Vector
from fmfm_keras.sources import cells, numbers, vectors
from fmfm_keras.sources.cells import Column
from fmfm_keras.sources.text import matching

_CELLS = 200
_MANY = 50  # distinct numbers; fewer, with no brackets around them, may be tokens such as versions
_NEARLY_ALL = 0.9
_BEGINS_AS_A_VECTOR = r"^[\w.]*[\[({\s'\"]*(?:np\.\w+\()?[-+]?[\d.]+(?:[eE][-+]?\d+)?\)?['\"]?[\s,;|]"


def guess_vector(name: str, parts: Sequence[Column]) -> tuple[Vector, str] | None:
    first = next((found for part in parts if len(found := _first_filled(part))), None)
    if first is None:
        return None
    is_listed = cells.is_list(first.type)
    if not is_listed and (matching(first, _BEGINS_AS_A_VECTOR) & ~matching(first, numbers.NUMBER)).mean() < 0.5:
        return None
    lists = first if is_listed else vectors.split(first)
    try:
        items = lists.flatten()
        items = pc.if_else(numbers.is_missing(items), None, items) if items.type == pa.string() else items
        values = items.cast(pa.float64()).to_numpy(zero_copy_only=False)
    except pa.ArrowInvalid, pa.ArrowNotImplementedError:
        return None
    values = values[np.isfinite(values) & (values != 0)]
    lengths = cells.list_lengths(lists)
    size = int(np.bincount(lengths).argmax())
    if size < 2 or np.mean(lengths == size) < _NEARLY_ALL or not len(values):
        return None
    is_marked_as_list = is_listed or matching(first, r"^\[").all()
    fractions = np.mean(values != np.round(values))
    if fractions >= 0.5 if is_marked_as_list else fractions >= _NEARLY_ALL and len(np.unique(values)) > _MANY:
        return Vector(name, size), f"lists of {size} floats"
    if is_marked_as_list and size > 2 and np.all(values == 1):
        return Vector(name, size), f"lists of {size} zeros and ones"
    if (
        is_marked_as_list
        and np.mean(np.unique(values) < 0) > 0.25
        and len(np.unique(values)) > _MANY
        and np.abs(values).max() <= 128
    ):
        return Vector(name, size), f"lists of {size} numbers that fit an int8"
    return None


def _first_filled(column: Column) -> pa.Array:
    """Some cells that are not empty, as lists or as text."""
    if vectors.holds_lists(column):
        return column.array.take(np.flatnonzero(column.lengths())[:_CELLS])
    kind = column.array.type
    kind = kind.value_type if pa.types.is_dictionary(kind) or cells.is_list(kind) else kind
    if kind not in (pa.string(), pa.large_string(), pa.binary(), pa.large_binary()):
        return pa.array([], pa.string())
    distinct = cells.as_text(column).dictionary[: _CELLS + 1]
    return distinct.filter(pc.invert(pc.or_(numbers.is_missing(distinct), pc.equal(distinct, "[]"))))
