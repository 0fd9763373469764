"""TFRecords of `tf.Example`. Every feature arrives as a list; a field of one value takes its only item."""

import contextlib
import tempfile
from collections.abc import Iterable, Iterator
from dataclasses import replace
from pathlib import Path

import numpy as np
import pyarrow as pa

from fmfm_keras.errors import DataError
from fmfm_keras.runtime import tf
from fmfm_keras.sources.batch import BATCH_BYTES, Batch, Request, fold, numbered, table_of
from fmfm_keras.sources.files import File
from fmfm_keras.sources.spool import writing_temporary_files
from fmfm_keras.sources.tensors import to_arrow
from fmfm_keras.sources.values.cells import with_text_rows

_TYPES = {"bytes_list": "string", "float_list": "float32", "int64_list": "int64"}
_ROWS = 16_384
_HEAD_ROWS = 200
_SAMPLED_EVERY = 19  # inference looks for further features in so few records, since Python parses slowly


def read(file: File, request: Request) -> Iterable[Batch]:
    from google.protobuf.message import DecodeError  # which comes with TensorFlow

    try:
        with _local_copy(file) as path:
            open(path, "rb").close()  # so that a denied read raises Python's own error
            yield from _batches(tf.data.TFRecordDataset(path), request, file.name)
    except (tf.errors.DataLossError, tf.errors.InvalidArgumentError, DecodeError) as error:
        raise DataError(
            f"{file.name} is not a whole file of tf.Example records with one type for each feature: "
            f"{getattr(error, 'message', error)}"
        ) from None


@contextlib.contextmanager
def _local_copy(file: File) -> Iterator[str]:
    """TensorFlow reads by path, and knows neither pyarrow's file systems nor all its codecs."""
    if file.is_local and not file.compression:
        yield file.info.path
        return
    with contextlib.ExitStack() as stack:
        with writing_temporary_files():
            path = Path(stack.enter_context(tempfile.TemporaryDirectory()), "copy")
            path.touch()
        with file.open() as stream:
            while block := stream.read(BATCH_BYTES // 4):
                with writing_temporary_files(), path.open("ab") as copy:
                    copy.write(block)
        yield str(path)


def _batches(records: tf.data.Dataset, request: Request, origin: str) -> Iterator[Batch]:
    types: dict[str, tf.DType] = {}
    for block in records.batch(_HEAD_ROWS):  # on until each column that was asked for has shown its type
        types |= _types_in(block)
        if request.folded <= set(map(fold, types)):
            break
    for block in records.shard(_SAMPLED_EVERY, 0).batch(_HEAD_ROWS) if request.others else ():
        types |= _types_in(block)
    keys = request.all_optional().match(sorted(types), origin)
    spec = {key: tf.io.RaggedFeature(types[key]) for key in keys.values()}

    def table(block: tf.Tensor) -> pa.RecordBatch:
        parsed = tf.io.parse_example(block, spec) if spec else {}
        return table_of({name: _column(parsed[key]) for name, key in keys.items()}, len(block))

    return (replace(batch, sparse=True) for batch in numbered(map(table, records.batch(_ROWS)), origin))


def _column(feature: tf.RaggedTensor) -> pa.Array:
    lists = to_arrow(feature)
    return with_text_rows(lists, np.ones(len(lists), bool)) if feature.dtype == tf.string else lists


def _types_in(block: tf.Tensor) -> dict[str, tf.DType]:
    features = (
        item for record in block.numpy() for item in tf.train.Example.FromString(record).features.feature.items()
    )
    return {key: tf.as_dtype(_TYPES[kind]) for key, feature in features if (kind := feature.WhichOneof("kind"))}
