"""Parquet, ORC and Feather: files that hold typed columns, of which only the wanted ones are read."""

import uuid
from collections.abc import Callable, Iterable, Iterator

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from fmfm_keras.sources.batch import BATCH_BYTES, BATCH_ROWS, Batch, Request, numbered, table_of
from fmfm_keras.sources.files import File
from fmfm_keras.sources.formats import nested
from fmfm_keras.sources.values.cells import is_list, list_offsets

type ReadBlocks = Callable[[list[str]], Iterable[pa.RecordBatch]]
"""Reads the named columns of a file, some rows at a time."""

_FEATHER_MARK = b"ARROW1"
_USUAL_TYPES = {pa.string_view().id: pa.string(), pa.binary_view().id: pa.binary(), pa.float16().id: pa.float32()}


def batches_of(schema: pa.Schema, read_blocks: ReadBlocks, file: File, request: Request) -> Iterable[Batch]:
    """The requested columns of a file with this schema. Nested ones get dotted names."""
    whole, leaves, tops = request.folded, [], {}
    for field in (field for field in schema if not field.name.startswith("__index_level_")):  # pandas's
        for leaf, _ in nested.columns([(field.name, pa.nulls(0, field.type))], whole):
            leaves.append(leaf)
            tops[leaf] = field.name
    wanted = request.match(leaves, file.name)

    def flattened(block: pa.RecordBatch) -> pa.RecordBatch:
        columns = dict(nested.columns(zip(block.column_names, block.columns), whole))
        return table_of({name: with_usual_type(columns[leaf]) for name, leaf in wanted.items()}, len(block))

    blocks = read_blocks(list(dict.fromkeys(tops[leaf] for leaf in wanted.values())))
    return numbered(map(flattened, blocks), file.name)


def read_parquet(file: File, request: Request) -> Iterator[Batch]:
    with file.open_raw() as stream:  # Parquet compresses within the file, also where its name ends in .gzip
        # Buffering ahead joins the reads of a row group's columns into few requests.
        parquet = pq.ParquetFile(
            stream, buffer_size=1 << 20, pre_buffer=not file.is_local, page_checksum_verification=True
        )

        def read_blocks(columns: list[str]) -> Iterator[pa.RecordBatch]:
            for number in range(parquet.num_row_groups):  # one at a time, so that no more than that is buffered
                group = parquet.metadata.row_group(number)
                yield from parquet.iter_batches(_batch_rows(group.num_rows, group.total_byte_size), [number], columns)

        yield from batches_of(parquet.schema_arrow, read_blocks, file, request)


def read_orc(file: File, request: Request) -> Iterator[Batch]:
    from pyarrow import orc  # which loads a large library

    with file.open_raw() as stream:
        stored = orc.ORCFile(stream)

        def read_blocks(columns: list[str]) -> Iterator[pa.RecordBatch]:
            places = [stored.schema.get_field_index(name) for name in columns]  # a dot in a name would mean nesting
            for number in range(stored.nstripes):
                yield from in_slices(stored.read_stripe(number, places))

        yield from batches_of(stored.schema, read_blocks, file, request)


def read_feather(file: File, request: Request) -> Iterator[Batch]:
    """Arrow's own format, as a file (Feather) or as a stream."""
    with file.open_raw() as stream:
        is_stream = stream.read_at(len(_FEATHER_MARK), 0) != _FEATHER_MARK

        def opened(**options: object) -> pa.ipc.RecordBatchFileReader | pa.ipc.RecordBatchStreamReader:
            stream.seek(0)
            open_reader = pa.ipc.open_stream if is_stream else pa.ipc.open_file
            return open_reader(stream, options=pa.ipc.IpcReadOptions(**options))

        def read_blocks(columns: list[str]) -> Iterator[pa.RecordBatch]:
            reader = opened(included_fields=[schema.get_field_index(name) for name in columns])
            for block in reader if is_stream else map(reader.get_batch, range(reader.num_record_batches)):
                block.validate(full=True)  # the format has no checksum, and Arrow trusts its offsets
                yield from in_slices(block)

        schema = opened().schema
        yield from batches_of(schema, read_blocks, file, request)


def in_slices(block: pa.RecordBatch) -> Iterator[pa.RecordBatch]:
    size = sum(column.nbytes for column in block.columns if not pa.types.is_dictionary(column.type))
    rows = _batch_rows(len(block), size)
    return (block.slice(start, rows) for start in range(0, len(block), rows))


def _batch_rows(rows: int, size: int) -> int:
    """The rows of a batch, where so many `rows` take `size` bytes: fewer where they are long."""
    return min(BATCH_ROWS, 1 + BATCH_BYTES * rows // max(size, 1))


def with_usual_type(array: pa.Array) -> pa.Array:
    """The same values without views, run ends, extension types or half floats, which some of Arrow's functions lack."""
    kind = array.type
    if isinstance(kind, pa.UuidType):
        return pa.array([value and str(uuid.UUID(bytes=value)) for value in array.storage.to_pylist()], pa.string())
    if isinstance(kind, pa.Bool8Type):
        return array.storage.cast(pa.bool_())
    if isinstance(kind, pa.JsonType | pa.FixedShapeTensorType):
        return with_usual_type(array.storage)
    if pa.types.is_run_end_encoded(kind):
        return with_usual_type(pc.run_end_decode(array))
    if kind.id in _USUAL_TYPES:
        return array.cast(_USUAL_TYPES[kind.id])
    if pa.types.is_decimal(kind) and kind.bit_width < 128:
        return array.cast(pa.decimal128(kind.precision, kind.scale))
    if pa.types.is_dictionary(kind):  # its indices may be too narrow for the values of two batches together
        return pa.DictionaryArray.from_arrays(
            array.indices.cast(pa.int32()), with_usual_type(array.dictionary), safe=False
        )
    if is_list(kind):  # Arrow's own cast of a list view drops items
        return pa.ListArray.from_arrays(list_offsets(array), with_usual_type(array.flatten()))
    return array
