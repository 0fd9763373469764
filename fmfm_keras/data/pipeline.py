"""`dataset`: a source as the `tf.data.Dataset` that `fit` takes."""

import itertools
from collections.abc import Callable, Iterable, Iterator
from typing import Any

import numpy as np
import pyarrow as pa
import tensorflow as tf

from fmfm_keras import allocator, sources
from fmfm_keras.data import encoded
from fmfm_keras.data.store import RowStore
from fmfm_keras.features import FieldEncoder
from fmfm_keras.sources import Source


def dataset(
    source: Source,
    encoder: FieldEncoder,
    batch_size: int = 1024,
    shuffle: bool = False,
    seed: int = 0,
    labelled: bool = True,
) -> tf.data.Dataset:
    """Batches of `(features, label)`, with the row weights third if the schema names them.

    The source is parsed and encoded once, by this call. The result is kept in memory while small and else in
    a private temporary folder, which goes with the dataset. A file that has changed is read again.

    Args:
        source: The data.
        encoder: Gives the ids.
        batch_size: Rows in a batch. The last may have fewer.
        shuffle: Mix all rows, anew for each pass.
        seed: Decides the order of every pass.
        labelled: False yields the features alone, and needs no label column.
    """
    check_positive(batch_size=batch_size)
    if not isinstance(encoder, FieldEncoder):
        raise TypeError("Write fk.dataset(source, encoder), with encoder = fk.FieldEncoder.fit(schema, source).")
    state: dict[str, Any] = {}
    epochs = itertools.count()

    def store() -> RowStore:
        version = sources.version_of(source)
        if state.get("version") != version:
            batches = encoder.schema.read(source, labelled)
            state.update(store=RowStore(encoder, batches, seed if shuffle else None, labelled), version=version)
        return state["store"]

    store()
    width = (3 if encoder.schema.weight else 2) if labelled else 1
    result = as_dataset(lambda: store().batches(batch_size, next(epochs)), encoder, width)
    # Keras asks for the number of steps. assert_cardinality would fix it for good, though the file may change.
    result.cardinality = lambda: tf.constant(store().steps(batch_size), tf.int64)
    return result


def check_positive(**counts: int) -> None:
    for name, count in counts.items():
        if not isinstance(count, int | np.integer) or count < 1:
            raise ValueError(f"{name} must be a whole number, 1 or more, got {count!r}.")


def example_of(table: pa.RecordBatch, encoder: FieldEncoder, width: int = 3) -> Any:
    """The first `width` of features, labels and weights, as Keras takes them."""
    features = encoded.features_of(table)
    if width == 1:
        return features
    labels = {name: values[:, None] for name, values in encoded.labels_of(table, encoder.schema).items()}
    label = labels[encoder.schema.label] if isinstance(encoder.schema.label, str) else labels
    return (features, label, encoded.weights_of(table))[:width]


def example_spec(encoder: FieldEncoder, width: int = 3) -> Any:
    features = {key: tf.TensorSpec(value.shape, value.dtype) for key, value in encoder.layout.inputs().items()}
    label = tf.TensorSpec((None, 1))
    labels = label if isinstance(encoder.schema.label, str) else dict.fromkeys(encoder.schema.labels, label)
    return features if width == 1 else (features, labels, tf.TensorSpec((None,)))[:width]


def as_dataset(tables: Callable[[], Iterable[pa.RecordBatch]], encoder: FieldEncoder, width: int) -> tf.data.Dataset:
    def examples() -> Iterator[Any]:
        allocator.keep_freed_memory()
        for table in tables():
            yield example_of(table, encoder, width)

    options = tf.data.Options()
    options.autotune.enabled = False  # nothing here is tuned, and a pass could end by waiting for the tuner's timer
    dataset = tf.data.Dataset.from_generator(examples, output_signature=example_spec(encoder, width))
    return dataset.prefetch(4).with_options(options)
