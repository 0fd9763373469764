"""TFRecords of `tf.Example`. Every feature arrives as a list; a field of one value takes its only item."""

import contextlib
import shutil
import tempfile
from collections.abc import Iterable, Iterator
from dataclasses import replace

import pyarrow as pa
import pyarrow.fs
import tensorflow as tf
from google.protobuf.message import DecodeError

from fmfm_keras.errors import DataError
from fmfm_keras.sources.batch import Batch, Request, numbered
from fmfm_keras.sources.files import File
from fmfm_keras.sources.tensors import to_arrow

_TYPES = {"bytes_list": tf.string, "float_list": tf.float32, "int64_list": tf.int64}
_ROWS = 16_384
_HEAD_ROWS = 200
_SAMPLED_EVERY = 19  # inference looks for further features in so few records, since Python parses slowly


def read(file: File, request: Request) -> Iterable[Batch]:
    try:
        with _local_copy(file) as path:
            yield from _batches(tf.data.TFRecordDataset(path), request, file.name)
    except (tf.errors.DataLossError, tf.errors.InvalidArgumentError, DecodeError) as error:
        raise DataError(
            f"{file.name} is not a whole file of tf.Example records with one type for each feature: "
            f"{getattr(error, 'message', error)}"
        ) from None


@contextlib.contextmanager
def _local_copy(file: File) -> Iterator[str]:
    """TensorFlow reads by path, and knows neither pyarrow's file systems nor all its codecs."""
    if isinstance(file.filesystem, pyarrow.fs.LocalFileSystem) and not file.compression:
        yield file.info.path
        return
    with tempfile.TemporaryDirectory() as folder:
        with file.open() as stream, open(f"{folder}/copy", "wb") as copy:
            shutil.copyfileobj(stream, copy)
        yield copy.name


def _batches(records: tf.data.Dataset, request: Request, origin: str) -> Iterator[Batch]:
    types: dict[str, tf.DType] = {}
    for block in records.batch(_HEAD_ROWS):  # on until each column that was asked for has shown its type
        types |= _types_in(block)
        if not request.absent_from(types):
            break
    for block in records.shard(_SAMPLED_EVERY, 0).batch(_HEAD_ROWS) if request.others else ():
        types |= _types_in(block)
    absent = request.absent_from(types)
    header = [*sorted(types), *absent]
    keys = {name: header[i] for name, i in request.match(header, origin).items()}
    spec = {key: tf.io.RaggedFeature(types.get(key, tf.string)) for key in keys.values()}
    blocks = (tf.io.parse_example(block, spec) for block in records.batch(_ROWS))
    tables = (pa.record_batch({name: to_arrow(parsed[key]) for name, key in keys.items()}) for parsed in blocks)
    return (replace(batch, sparse=True, absent=frozenset(absent)) for batch in numbered(tables, origin))


def _types_in(block: tf.Tensor) -> dict[str, tf.DType]:
    features = (
        item for record in block.numpy() for item in tf.train.Example.FromString(record).features.feature.items()
    )
    return {key: _TYPES[kind] for key, feature in features if (kind := feature.WhichOneof("kind"))}
