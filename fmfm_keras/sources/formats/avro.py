"""Avro container files. fastavro decodes the rows, and their columns get the Arrow types that Parquet would give."""

import itertools
from collections.abc import Iterator
from typing import Any

import fastavro
import pyarrow as pa

from fmfm_keras.errors import DataError
from fmfm_keras.sources.batch import Batch, Request, table_of
from fmfm_keras.sources.files import File
from fmfm_keras.sources.formats import columnar

type AvroType = str | list[AvroType] | dict[str, Any]

_BLOCK_ROWS = 4_096  # held as Python objects

_PLAIN_TYPES = {
    "null": pa.null(),
    "boolean": pa.bool_(),
    "int": pa.int64(),
    "long": pa.int64(),
    "float": pa.float32(),
    "double": pa.float64(),
    "string": pa.string(),
    "enum": pa.string(),
    "bytes": pa.binary(),
    "fixed": pa.binary(),
}
_LOGICAL_TYPES = {
    ("int", "date"): pa.date32(),
    ("int", "time-millis"): pa.time32("ms"),
    ("long", "time-micros"): pa.time64("us"),
    ("long", "timestamp-millis"): pa.timestamp("ms", "UTC"),
    ("long", "timestamp-micros"): pa.timestamp("us", "UTC"),
    ("long", "local-timestamp-millis"): pa.timestamp("ms"),
    ("long", "local-timestamp-micros"): pa.timestamp("us"),
}
_NOT_READ = pa.map_(pa.string(), pa.null())  # as Parquet's maps, such a column can be ignored, and is else refused


def read(file: File, request: Request) -> Iterator[Batch]:
    with file.open() as stream:
        try:
            records = fastavro.reader(stream)
        except (ValueError, EOFError, IndexError) as error:
            raise EOFError(f"it has no whole Avro header ({error})") from None
        row_type = _arrow_type(records.writer_schema, {})
        if not pa.types.is_struct(row_type):
            raise DataError(f"{file.name} holds single values, not rows. Write it with a schema of the type record.")
        schema = pa.schema(row_type)

        def read_blocks(columns: list[str]) -> Iterator[pa.RecordBatch]:
            for rows in itertools.batched(_whole_records(records), _BLOCK_ROWS):
                arrays = {name: _array([row[name] for row in rows], schema.field(name).type) for name in columns}
                yield from columnar.in_slices(table_of(arrays, len(rows)))

        yield from columnar.batches_of(schema, read_blocks, file, request)


def _whole_records(records: Iterator[Any]) -> Iterator[Any]:
    try:
        yield from records
    except OSError:
        raise
    except Exception as error:  # each codec has an error of its own for damaged bytes
        raise EOFError(str(error) or type(error).__name__) from None


def _array(values: list[Any], kind: pa.DataType) -> pa.Array:
    try:
        return pa.array(values, kind)
    except pa.ArrowException:
        return pa.array([_fitted(value, kind) for value in values], kind)


def _fitted(value: Any, kind: pa.DataType) -> Any:
    """The value with text for each UUID and each member of a mixed union, and without what is not read."""
    if value is None or kind == _NOT_READ:
        return None
    if pa.types.is_struct(kind):
        return {field.name: _fitted(value[field.name], field.type) for field in kind}
    if pa.types.is_list(kind):
        return [_fitted(item, kind.value_type) for item in value]
    return str(value) if kind == pa.string() else value


def _arrow_type(avro_type: AvroType, named: dict[str, pa.DataType]) -> pa.DataType:
    """`named` collects the types that have been defined so far, to which later ones may refer."""
    if isinstance(avro_type, str):
        return _PLAIN_TYPES.get(avro_type) or named.get(avro_type, _NOT_READ)  # a record within itself is not read
    if isinstance(avro_type, list):
        return _union_type({_arrow_type(member, named) for member in avro_type} - {pa.null()})
    match avro_type:
        case {"logicalType": "decimal", "precision": int(precision)}:
            kind = pa.decimal256(precision, avro_type.get("scale", 0))
        case {"type": base, "logicalType": logical} if (base, logical) in _LOGICAL_TYPES:
            kind = _LOGICAL_TYPES[base, logical]
        case {"type": "record", "fields": fields}:
            kind = pa.struct([(field["name"], _arrow_type(field["type"], named)) for field in fields])
        case {"type": "array", "items": items}:
            kind = pa.list_(_arrow_type(items, named))
        case {"type": "map", "values": values}:
            _arrow_type(values, named)  # which may define a name
            kind = _NOT_READ
        case _:
            kind = _arrow_type(avro_type["type"], named)
    if "name" in avro_type:
        named[avro_type["name"]] = kind
    return kind


def _union_type(members: set[pa.DataType]) -> pa.DataType:
    """Several kinds of single values are read as text, as in a CSV file."""
    if len(members) <= 1:
        return next(iter(members), pa.null())
    return _NOT_READ if any(map(pa.types.is_nested, members)) else pa.string()
