"""`dataset`: a source as the `tf.data.Dataset` that `fit` takes."""

import itertools
from collections.abc import Iterator
from typing import Any

import numpy as np

from fmfm_keras import allocator, sources
from fmfm_keras.core.layout import FieldLayout
from fmfm_keras.data import encoded
from fmfm_keras.data.store import RowStore
from fmfm_keras.data.targets import Targets
from fmfm_keras.features import FieldEncoder
from fmfm_keras.runtime import Dataset, require_tensorflow, tf
from fmfm_keras.sources import Source


def dataset(
    source: Source,
    encoder: FieldEncoder,
    batch_size: int = 1024,
    shuffle: bool = False,
    seed: int = 0,
    labelled: bool = True,
) -> Dataset:
    """Batches of `(features, label)`, with weights third if the schema has those or a label may be missing.

    The weights are divided by their mean in the encoder's training data, as in `train`, so their scale does not matter.

    The source is parsed and encoded once, by this call. The result is kept in memory while small and else in
    a temporary file, which goes with the dataset. A file that has changed is read again.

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
    require_tensorflow()
    rows, epochs = _CurrentRows(source, encoder, seed if shuffle else None, labelled), itertools.count()
    targets = Targets(encoder)
    parts = 3 if targets.needs_weights else 2

    def examples() -> Iterator[Any]:
        allocator.keep_freed_memory()
        store = rows.store()
        for table in store.batches(batch_size, next(epochs)):
            features = encoded.features_of(table, encoder.layout, store.longest_lists)
            yield (features, *targets.of(table))[:parts] if labelled else features

    options = tf.data.Options()
    options.autotune.enabled = False  # nothing here is tuned, and a pass could end by waiting for the tuner's timer
    spec = feature_spec(encoder.layout)
    result = tf.data.Dataset.from_generator(
        examples, output_signature=(spec, *targets.specs())[:parts] if labelled else spec
    )
    result = result.prefetch(4).with_options(options)
    # Keras asks for the number of steps. assert_cardinality would fix it for good, though the file may change.
    result.cardinality = lambda: tf.constant(rows.store().steps(batch_size), tf.int64)
    return result


class _CurrentRows:
    """The encoded rows of a source, which are read again once its files have changed."""

    def __init__(self, source: Source, encoder: FieldEncoder, seed: int | None, labelled: bool) -> None:
        self._source, self._encoder, self._seed, self._labelled = source, encoder, seed, labelled
        self._read(sources.version_of(source))

    def store(self) -> RowStore:
        if (version := sources.version_of(self._source)) != self._version:
            self._read(version)
        return self._store

    def _read(self, version: list[tuple[str, int, int]]) -> None:
        batches = sources.not_empty(self._encoder.read(self._source, self._labelled), self._source)
        self._store, self._version = RowStore(self._encoder, batches, self._seed, self._labelled), version


def check_positive(**counts: int) -> None:
    for name, count in counts.items():
        if not isinstance(count, int | np.integer) or count < 1:
            raise ValueError(f"{name} must be a whole number, 1 or more, got {count!r}.")


def feature_spec(layout: FieldLayout) -> dict[str, tf.TensorSpec]:
    return {spec.key: tf.TensorSpec((None, spec.width), spec.dtype) for spec in layout.input_specs}
