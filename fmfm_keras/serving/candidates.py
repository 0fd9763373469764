"""One row for each item, from candidates that may hold an item many times."""

from collections.abc import Sequence

import numpy as np
import pyarrow as pa

from fmfm_keras.errors import DataError, warn
from fmfm_keras.features import Field
from fmfm_keras.sources import Batch
from fmfm_keras.sources.values.keys import keys_of_rows

_NAME_IT = 'Name the column that tells the items apart, as in item="item_id", or several in a list.'


def is_distinct_item(items: Batch, clean: Batch, fields: Sequence[Field], item: Sequence[str]) -> np.ndarray:
    """Whether each row is the first of its item.

    Args:
        items: The candidates as they are written.
        clean: Their `fields`, in raw types.
        fields: Those of the model that the candidates have.
        item: The columns that name an item. Without any, only rows that are equal throughout are one item.
    """
    features = [values for field in fields for values in field.visible_values(clean.table)]
    if item:
        return _is_first_of_key(items, features, item)
    others = {
        name: items.table[name]
        for name in items.table.column_names
        if name not in clean.table.column_names and not pa.types.is_nested(items.table[name].type)
    }
    is_first = _is_first([*features, *others.values()])

    def tells_apart(column: pa.Array) -> bool:
        return bool(_is_first([column.filter(is_first)]).all())

    ids = [field.name for field in fields if field.holds_ids]
    if ids and not any(tells_apart(clean.table[name]) for name in ids):
        repeats = f"The candidates repeat their values of {ids} in rows that differ otherwise"
        if not any(map(tells_apart, others.values())):
            raise DataError(f"{repeats}, so an item could be recommended twice. Keep one row for each. {_NAME_IT}")
        warn(f"{repeats}, and each such row counts as an item of its own. {_NAME_IT}")
    return is_first


def _is_first_of_key(items: Batch, features: Sequence[pa.Array], item: Sequence[str]) -> np.ndarray:
    if lacking := [name for name in item if name not in items.table.column_names]:
        raise DataError(f'item names "{lacking[0]}", but the candidates have {items.table.column_names}.')
    keys = pa.array(keys_of_rows(items, item)[0])
    is_first = _is_first([keys])
    if (differs := _is_first([keys, *features]) & ~is_first).any():
        row = int(np.argmax(differs))
        key = {name: items.table[name][row].as_py() for name in item}
        raise DataError(
            f"{items.where(row)}: the candidate {key} is there already, with other values. Keep one row for each item."
        )
    return is_first


def _is_first(columns: Sequence[pa.Array]) -> np.ndarray:
    """Whether each row is the first with its values."""
    groups = np.zeros(len(columns[0]), np.int64)
    for column in columns:
        values = column.dictionary_decode() if pa.types.is_dictionary(column.type) else column
        codes = values.dictionary_encode(null_encoding="encode").indices.fill_null(0).to_numpy()
        _, first_rows, groups = np.unique(groups << 32 | codes, return_index=True, return_inverse=True)
    return first_rows[groups] == np.arange(len(groups))
