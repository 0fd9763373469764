"""JSON Lines. Numbers are kept as they are written, so that no long id passes through a float.

pyarrow parses a block whose keys and types are those of some sample lines. It refuses any other, such as one with
7 and "7" under one key. Python's parser, which is several times slower, then reads that block or names its fault.
"""

import functools
import json
import re
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.json

from fmfm_keras.errors import DataError
from fmfm_keras.sources.batch import Batch, Request, table_of
from fmfm_keras.sources.files import File
from fmfm_keras.sources.formats import nested
from fmfm_keras.sources.values.cells import with_text_rows

_SAMPLE_LINES = 200
_SCALARS = (pa.string(), pa.int64(), pa.null())
_EXACT = (*_SCALARS, *map(pa.list_, _SCALARS))


class _Fraction(str):
    """A JSON number as it is written, which is with a point whatever the file's texts have."""


_decode = json.JSONDecoder(parse_int=str, parse_float=_Fraction, parse_constant=lambda name: None).decode


def read(file: File, request: Request) -> Iterator[Batch]:
    unusual: list[str] = []  # lines whose keys the first lines of a block did not have
    whole, has_commas = request.folded, file.options.decimal == ","

    def batch(keys: list[str], column: Callable[[str], pa.Array], rows: int, where: Callable[[int], str]) -> Batch:
        header = [*keys, *nested.hidden(request.columns, keys, column)]
        columns = {name: column(key) for name, key in request.all_optional().match(header, file.name).items()}
        return Batch(table_of(columns, rows), where, ".", sparse=True)

    for block, where in file.line_blocks():
        try:
            table = _table(block, block[:_SAMPLE_LINES] + unusual)
            named = list(nested.columns(zip(table.column_names, table.columns), whole))
            if len(columns := dict(named)) < len(named):
                raise pa.ArrowInvalid("a name stands twice")
            found = batch(
                list(columns), functools.partial(_exact_column, columns, block, has_commas), len(block), where
            )
        except pa.ArrowException:
            rows = [nested.row(_parse(line, row, where), whole) for row, line in enumerate(block)]
            unusual = list(dict(zip(map(tuple, rows), block)).values())[-_SAMPLE_LINES:]
            found = batch(nested.keys_of(rows), functools.partial(_column, rows, has_commas), len(block), where)
        yield found


def _table(block: list[str], sample: list[str]) -> pa.Table:
    def parsed(lines: list[str], **options: Any) -> pa.Table:
        text = pa.BufferReader("\n".join(lines).encode())
        return pyarrow.json.read_json(text, parse_options=pyarrow.json.ParseOptions(**options))

    if not all(line[0] + line[-1] == "{}" for line in map(str.strip, block)):  # a bare null crashes some pyarrows
        raise pa.ArrowInvalid("not an object in each line")
    types = _without_timestamps(pa.struct(parsed(sample).schema))
    table = parsed(block, explicit_schema=pa.schema(list(types)), unexpected_field_behavior="error")
    table.validate(full=True)
    if len(table) != len(block):
        raise pa.ArrowInvalid("not one object a line")
    return table


def _without_timestamps(kind: pa.DataType) -> pa.DataType:
    if pa.types.is_struct(kind):
        return pa.struct([(field.name, _without_timestamps(field.type)) for field in kind])
    return pa.string() if pa.types.is_timestamp(kind) else kind


def _exact_column(columns: dict[str, Any], block: list[str], has_commas: bool, name: str) -> pa.Array:
    column, key = columns.get(name, pa.nulls(len(block))), name.rpartition(".")[2]
    column = column.combine_chunks() if isinstance(column, pa.ChunkedArray) else column
    if column.type in _EXACT or (has_commas and column.type == pa.float64()):
        return column
    if column.type == pa.bool_():
        return column.cast(pa.string())
    # A float's text is taken from the lines, where the key stands once and that gives the same numbers.
    if column.type == pa.float64() and all(line.count(f'"{key}"') <= 1 for line in block):
        found = pc.extract_regex(pa.array(block), rf'"{re.escape(key)}"\s*:\s*(?P<text>-?\d[-+.\deE]*)')
        text = pc.struct_field(found, "text")
        if np.array_equal(text.cast(pa.float64()), column, equal_nan=True):
            return text
    raise pa.ArrowInvalid("not as it was written")


def _parse(line: str, row: int, where: Callable[[int], str]) -> dict[str, Any]:
    try:
        value = _decode(line)
    except json.JSONDecodeError as error:
        raise DataError(f"{where(row)}: not JSON ({error.msg}). Write one whole object a line.") from None
    if not isinstance(value, dict):
        raise DataError(f'{where(row)}: not a JSON object. Write one a line: {{"user": "u1", "click": 0}}.')
    return value


def _column(rows: list[dict[str, Any]], has_commas: bool, key: str) -> pa.Array:
    values = [row.get(key) for row in rows]
    kinds = set(map(type, values)) - {type(None)}
    if has_commas and _Fraction in kinds:  # as text, 1.234 would be taken for 1234
        if not any(type(value) is str and not value.lstrip("-").isdigit() for value in values) and list not in kinds:
            return pa.array([None if value is None else float(value) for value in values])
        values = [value.replace(".", ",") if isinstance(value, _Fraction) else value for value in values]
    if kinds <= {str, _Fraction}:
        return pa.array(values, pa.string())
    if list in kinds:
        if any(isinstance(item, list) for value in values if isinstance(value, list) for item in value):
            return pa.nulls(len(values), pa.list_(pa.list_(pa.string())))  # to be ignored, or else refused
        is_text = np.array([value is not None and not isinstance(value, list) for value in values])
        wrapped = ([value] if text else value for value, text in zip(values, is_text))
        lists = pa.array([items and list(map(_text, items)) for items in wrapped], pa.list_(pa.string()))
        return with_text_rows(lists, is_text) if is_text.any() else lists
    return pa.array(list(map(_text, values)), pa.string())


def _text(value: Any) -> str | None:
    return value if value is None or isinstance(value, str) else json.dumps(value)
