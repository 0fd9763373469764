"""Data of a given shape, clocks, and tables."""

import itertools
import statistics
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cached_property

import keras
import numpy as np
import pyarrow as pa

import fmfm_keras as fk
from fmfm_keras.data import encoded
from fmfm_keras.defaults import Recipe
from fmfm_keras.models.wiring import numbers_per_example
from fmfm_keras.runtime import tf
from fmfm_keras.scoring.scored import rows_at_once
from fmfm_keras.scoring.scorers import scorer_on_kernels

BATCH = 2048


@dataclass(frozen=True)
class Shape:
    """Fields whose vocabularies range geometrically from tiny to huge, with Zipf-distributed ids."""

    fields: int = 39
    features: int = 1_260_000

    @property
    def sizes(self) -> list[int]:
        spread = np.geomspace(1, 50_000, self.fields)
        return (4 + spread * self.features / spread.sum()).astype(int).tolist()

    @property
    def names(self) -> list[str]:
        return [f"c{f}" for f in range(self.fields)]

    def ids(self, rows: int, seed: int = 0) -> np.ndarray:
        uniform = np.random.default_rng(seed).random((rows, self.fields))
        return (np.array(self.sizes) ** uniform).astype(np.int32) - 1

    def table(self, rows: int, seed: int = 0, ids: np.ndarray | None = None) -> pa.Table:
        ids = self.ids(rows, seed) if ids is None else ids
        columns = {
            name: pa.array(ids[:, f].astype(np.int64) * 7919 + 10**7).cast(pa.string())
            for f, name in enumerate(self.names)
        }
        return pa.table({"click": (np.random.default_rng(seed).random(len(ids)) < 0.25).astype(np.int8), **columns})

    @property
    def schema(self) -> fk.Schema:
        return fk.Schema([fk.Categorical(name, min_count=1) for name in self.names], "click")

    @cached_property
    def encoder(self) -> fk.FieldEncoder:
        """It has seen every token."""
        sizes = np.array(self.sizes) - 1
        every = np.minimum(np.arange(sizes.max())[:, None], sizes - 1) % sizes
        return fk.FieldEncoder.fit(self.schema, self.table(0, ids=every))

    def batches(self, count: int, batch: int = BATCH) -> list:
        labels = (np.random.default_rng(0).random((batch, 1)) < 0.25).astype(np.float32)
        return [({"ids": tf.constant(self.ids(batch, seed))}, tf.constant(labels)) for seed in range(count)]


CRITEO = Shape()


def with_a_list(rows: int, seed: int = 0) -> pa.Table:
    """Five fields, and a list of ten items in the mean."""
    random = np.random.default_rng(seed)
    offsets = np.concatenate([[0], np.cumsum(random.geometric(0.1, rows))]).astype(np.int32)
    items = pa.array((50_000 ** random.random(offsets[-1])).astype(int)).cast(pa.string())
    table = Shape(5, 100_000).table(rows, seed)
    named = table.rename_columns(["click", *(f"{name}_id" for name in table.column_names[1:])])
    return named.append_column("seen", pa.compute.binary_join(pa.ListArray.from_arrays(offsets, items), "|"))


def seconds(call: Callable[[], object]) -> float:
    start = time.perf_counter()
    call()
    return time.perf_counter() - start


def typical(call: Callable[[], object], budget: float = 1.0) -> float:
    """The median seconds of a call, after two that warm it up."""
    call(), call()
    times, end = [], time.perf_counter() + budget
    while len(times) < 3 or time.perf_counter() < end:
        times.append(seconds(call))
    return statistics.median(times)


class StepClock(keras.callbacks.Callback):
    """Notes when each step ends."""

    def on_train_begin(self, logs=None) -> None:
        self.ends: list[float] = []

    def on_train_batch_end(self, batch, logs=None) -> None:
        float(logs["loss"])  # a device may still be at work
        self.ends.append(time.perf_counter())

    @property
    def step_seconds(self) -> float:
        return float(np.median(np.diff(self.ends[2:])))


def fit_rate(model: keras.Model, shape: Shape, optimizer=None, steps: int = 60) -> tuple[float, float]:
    """Rows a second through `fit`, and the clock's reading when the first step ended."""
    batch = Recipe(1e7, shape.fields, 0.25, numbers_per_example(model)).batch_size  # as `train` chooses on large data
    features, labels = zip(*shape.batches(min(steps, 30), batch))
    data = tf.data.Dataset.from_tensor_slices(({"ids": [part["ids"] for part in features]}, list(labels))).repeat()
    model.compile(optimizer or fk.optimizers.LazyAdam(), "binary_crossentropy")
    clock = StepClock()
    model.fit(data, steps_per_epoch=steps, callbacks=[clock], shuffle=False, verbose=0)
    return batch / clock.step_seconds, clock.ends[0]


def train_rate(table: pa.Table, **options) -> float:
    """Rows a second through `fk.train`, over whole epochs with their averaging and a validation on a tenth as many."""
    starts = []
    clock = keras.callbacks.LambdaCallback(
        on_epoch_begin=lambda *_: starts.append(time.perf_counter()),
        on_train_end=lambda *_: starts.append(time.perf_counter()),
    )
    fk.train(table, valid=table[: len(table) // 10], epochs=4, patience=4, callbacks=[clock], verbose=False, **options)
    return len(table) / float(np.median(np.diff(starts[1:])))  # the first epoch loads the kernels


def scoring_rate(model: keras.Model, shape: Shape) -> float:
    batch = rows_at_once(numbers_per_example(model))  # as `predict` chooses
    batches = iter([features for features, _ in shape.batches(10, batch)] * 100_000)
    score = tf.function(model, autograph=False).get_concrete_function(
        {"ids": tf.TensorSpec((None, shape.fields), tf.int32)}
    )
    return batch / typical(lambda: score(next(batches)), 0.6)


def kernel_scoring_rate(model: keras.Model, shape: Shape) -> float:
    """From encoded rows, as `predict` and validation score them when they are many."""
    encoder, batch = shape.encoder, rows_at_once(numbers_per_example(model))
    (table,) = (encoded.encode(encoder, rows, labelled=False) for rows in encoder.read(shape.table(10 * batch)))
    batches = itertools.cycle(encoded.rebatch([table], batch))
    with scorer_on_kernels(model) as score:
        return batch / typical(lambda: score(next(batches)), 0.6)


def print_table(title: str, header: list[str], rows: Iterator) -> None:
    print(f"\n{title}\n\n| {' | '.join(header)} |\n{'| --- ' * len(header)}|", flush=True)
    for row in rows:
        print(f"| {' | '.join(map(_cell, row))} |", flush=True)


def _cell(value) -> str:
    if isinstance(value, str):
        return value
    return f"{value:,.0f}" if abs(value) >= 1000 else f"{value:.3g}"
