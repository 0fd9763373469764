"""Any Arrow column as vectors of floats: a column of lists, or lists that were written into cells."""

import dataclasses

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from fmfm_keras.sources.values import cells, numbers
from fmfm_keras.sources.values.cells import Column, may_hold

_WRAPPERS = r"(?:np\.\w+|array|tensor)\(|dtype=[\w.]+"  # as numpy and PyTorch print them
_MARKS = b"[](){},;|'\""
_AS_SPACES = bytes.maketrans(_MARKS, b" " * len(_MARKS))


def vectors(column: Column, size: int) -> np.ndarray:
    """`(rows, size)` float32. A missing vector is all NaN."""
    if holds_lists(column):
        return _rows_of(column, size)
    text = cells.as_text(column)
    column.refuse(
        text,
        pc.match_substring(text.dictionary, " ..."),
        "was cut short when it was printed. Write the vectors with .tolist(), or as Parquet.",
    )
    # Each distinct cell is parsed once, in the order of its first row, which is the one that an error names.
    used = pa.array(text.indices).dictionary_encode()
    places = used.indices.to_numpy()
    first_rows = np.unique(places, return_index=True)[1]
    distinct = dataclasses.replace(column.batch, where=lambda cell: column.batch.where(int(first_rows[cell])))
    return _rows_of(Column(split(text.dictionary.take(used.dictionary)), column.name, distinct), size)[places]


def first_size(column: Column) -> int:
    """The numbers in the first row's vector."""
    if holds_lists(column):
        return int(column.lengths()[0])
    return int(cells.list_lengths(split(cells.as_text(column)[:1].dictionary_decode()))[0])


def holds_lists(column: Column) -> bool:
    """Whether it is a column of lists, and those do not just wrap one string each, as a `tf.Example`'s may."""
    return column.is_list and (column.text_rows is None or column.lengths().max(initial=0) != 1)


def split(text: pa.Array) -> pa.ListArray:
    """The items of each cell, whatever brackets and separators it has."""
    text = pc.if_else(numbers.is_missing(text), "", text)
    if may_hold(text, b"("):
        text = pc.replace_substring_regex(text, _WRAPPERS, " ")
    valid, offsets, data = text.buffers()
    spaced = pa.py_buffer((b"" if data is None else data.to_pybytes()).translate(_AS_SPACES))
    text = pc.ascii_trim_whitespace(
        pa.Array.from_buffers(text.type, len(text), [valid, offsets, spaced], 0, text.offset)
    )
    return pc.ascii_split_whitespace(pc.if_else(pc.equal(text, ""), None, text))


def _rows_of(column: Column, size: int) -> np.ndarray:
    lengths = column.lengths()
    if (is_wrong := (lengths != size) & (lengths != 0)).any():
        row = int(np.argmax(is_wrong))
        raise column.error(
            row, f"the vector has {lengths[row]} numbers, not {size}. Give every row {size}, or none if it is missing."
        )
    values = _as_floats(column.items()).reshape(-1, size)
    if len(values) == len(lengths):
        return values
    rows = np.full((len(lengths), size), np.nan, np.float32)
    rows[lengths > 0] = values
    return rows


def _as_floats(items: Column) -> np.ndarray:
    try:
        values = items.array.cast(pa.float32()).to_numpy(zero_copy_only=False)
        if not np.isinf(values).any():
            return values
    except pa.ArrowInvalid, pa.ArrowNotImplementedError:
        pass
    return numbers.numbers(items)  # which is slower, but reads "null" and names the row of a fault
