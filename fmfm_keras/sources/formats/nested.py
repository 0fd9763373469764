"""Nested objects as columns with dotted names: `{"device": {"os": "ios"}}` has the column `device.os`.

A list of objects gives a list for each key, with null where an item lacks it. An object that is asked for by its own
name stays whole: `whole` holds such names, folded. `columns` and `row` must give the same result.
"""

from collections.abc import Callable, Collection, Iterable, Iterator
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from fmfm_keras.errors import DataError
from fmfm_keras.sources.batch import fold
from fmfm_keras.sources.values.cells import is_list, list_offsets


def parents(name: str) -> list[str]:
    """The objects that a column of this name could lie in."""
    return [name[:i] for i, letter in enumerate(name) if letter == "."]


def columns(named: Iterable[tuple[str, pa.Array]], whole: Collection[str]) -> Iterator[tuple[str, pa.Array]]:
    """Flatten Arrow arrays."""
    for name, array in named:
        inner = array.type
        while is_list(inner):
            inner = inner.value_type
        if not pa.types.is_struct(inner) or fold(name) in whole:
            yield name, array
            continue
        array = array.combine_chunks() if isinstance(array, pa.ChunkedArray) else array
        if pa.types.is_struct(array.type):
            yield from columns(((f"{name}.{key.name}", part) for key, part in zip(array.type, array.flatten())), whole)
            continue
        ends = list_offsets(array)
        for key, items in columns([(name, array.flatten())], whole):
            offsets, items = (list_offsets(items)[ends], items.flatten()) if is_list(items.type) else (ends, items)
            yield key, pa.ListArray.from_arrays(offsets, items)


def row(values: dict[str, Any], whole: Collection[str], prefix: str = "") -> dict[str, Any]:
    """Flatten one Python dict."""
    if not prefix and not any(map(holds_objects, values.values())):
        return values
    flat: dict[str, Any] = {}
    for key, value in values.items():
        name = f"{prefix}{key}"
        if not holds_objects(value) or fold(name) in whole:
            found = {name: value}
        elif isinstance(value, dict):
            found = row(value, whole, f"{name}.")
        else:
            items = [row({name: item}, whole) for item in value]
            found = {}
            for inner in dict.fromkeys(inner for item in items for inner in item):
                parts = [item.get(inner) for item in items]
                listed = any(isinstance(part, list) for part in parts)
                found[inner] = [each for part in parts for each in _as_list(part)] if listed else parts
        for inner in found:
            if inner in flat:
                raise DataError(f'"{inner}" is both a key and the name of a nested one. Rename one of them.')
        flat |= found
    return flat


def _as_list(value: Any) -> list[Any]:
    return value if isinstance(value, list) else [] if value is None else [value]


def holds_objects(value: Any) -> bool:
    return isinstance(value, dict) or (isinstance(value, list) and dict in map(type, value))


def keys_of(rows: list[dict[str, Any]]) -> list[str]:
    """The columns of flattened rows, without an object's own name where that stands only for null or []."""
    keys = dict.fromkeys(key for order in dict.fromkeys(map(tuple, rows)) for key in order)
    objects = {parent for key in keys for parent in parents(key)}
    return [key for key in keys if key not in objects or not all(_empty(each.get(key)) for each in rows)]


def _empty(value: Any) -> bool:
    return value is None or (isinstance(value, list) and all(item is None for item in value))


def hidden(asked: Iterable[str], header: Iterable[str], column: Callable[[str], pa.Array]) -> list[str]:
    """The columns that `header` lacks because their object is null or [] in all these rows. They are missing."""
    held = {fold(name): name for name in header}

    def empty(name: str) -> bool:
        array = column(name)
        array = pc.list_flatten(array) if is_list(array.type) else array
        return array.null_count == len(array)

    return [
        name
        for name in asked
        if fold(name) not in held and any(empty(held[key]) for key in parents(fold(name)) if key in held)
    ]
