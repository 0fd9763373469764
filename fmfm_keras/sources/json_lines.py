"""JSON Lines. Numbers are kept as they are written, so that no long id passes through a float."""

import json
from collections.abc import Callable, Iterator
from typing import Any

import pyarrow as pa

from fmfm_keras.errors import DataError
from fmfm_keras.sources import lines
from fmfm_keras.sources.batch import Batch, Request
from fmfm_keras.sources.files import File

_decode = json.JSONDecoder(parse_int=str, parse_float=str, parse_constant=lambda name: None).decode


def read(file: File, request: Request) -> Iterator[Batch]:
    keys: dict[str, None] = {}  # a row may leave a key out, so the header grows
    for block, where in lines.blocks(file):
        rows = [_parse(line, row, where) for row, line in enumerate(block)]
        for order in dict.fromkeys(map(tuple, rows)):
            keys.update(dict.fromkeys(order))
        absent = request.absent_from(keys)
        header = [*keys, *absent]
        columns = {}
        for name, i in request.match(header, file.name).items():
            key = header[i]
            columns[name] = _column([row.get(key) for row in rows])
        yield Batch(pa.record_batch(columns), where, ".", sparse=True, absent=frozenset(absent))


def _parse(line: str, row: int, where: Callable[[int], str]) -> dict[str, Any]:
    try:
        value = _decode(line)
    except json.JSONDecodeError as error:
        raise DataError(f"{where(row)}: not JSON ({error.msg}). Write one whole object a line.") from None
    if not isinstance(value, dict):
        raise DataError(f'{where(row)}: not a JSON object. Write one a line: {{"user": "u1", "click": 0}}.')
    return value


def _column(values: list[Any]) -> pa.Array:
    kinds = set(map(type, values)) - {type(None)}
    if kinds <= {str}:
        return pa.array(values, pa.string())
    if list in kinds:
        lists = (value if isinstance(value, list) or value is None else [value] for value in values)
        return pa.array([items and list(map(_text, items)) for items in lists], pa.list_(pa.string()))
    return pa.array(list(map(_text, values)), pa.string())


def _text(value: Any) -> str | None:
    return value if value is None or isinstance(value, str) else json.dumps(value)
