"""Nested objects as columns with dotted names: `{"device": {"os": "ios"}}` has the column `device.os`.

A list of objects gives a list for each key. An object that is asked for by its own name stays whole.
"""

from collections.abc import Collection, Iterable, Iterator
from typing import Any

import numpy as np
import pyarrow as pa

from fmfm_keras.sources.cells import is_list, list_lengths


def columns(named: Iterable[tuple[str, pa.Array]], whole: Collection[str]) -> Iterator[tuple[str, pa.Array]]:
    """Of Arrow arrays."""
    for name, array in named:
        inner = array.type
        while is_list(inner):
            inner = inner.value_type
        if name in whole or not pa.types.is_struct(inner):
            yield name, array
            continue
        array = array.combine_chunks() if isinstance(array, pa.ChunkedArray) else array
        if pa.types.is_struct(array.type):
            yield from columns(((f"{name}.{key.name}", part) for key, part in zip(array.type, array.flatten())), whole)
            continue
        ends = _ends(array)
        for key, items in columns([(name, array.flatten())], whole):
            offsets, items = (_ends(items)[ends], items.flatten()) if is_list(items.type) else (ends, items)
            yield key, pa.ListArray.from_arrays(offsets, items)


def _ends(lists: pa.Array) -> np.ndarray:
    return np.concatenate([[0], np.cumsum(list_lengths(lists))]).astype(np.int32)


def row(values: dict[str, Any], whole: Collection[str], prefix: str = "") -> dict[str, Any]:
    """Of one parsed JSON object."""
    flat: dict[str, Any] = {}
    for key, value in values.items():
        name = prefix + key
        if name in whole or not (type(value) is dict or (type(value) is list and dict in map(type, value))):
            flat[name] = value
        elif type(value) is dict:
            flat |= row(value, whole, f"{name}.")
        else:
            for item in value:
                for inner, part in row({name: item}, whole).items():
                    flat.setdefault(inner, []).extend(part if type(part) is list else [part])
    return flat
