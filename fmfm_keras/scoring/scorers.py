"""The ways to score a batch of encoded rows: the whole model as one graph, or its tables in the kernels."""

import contextlib
import functools
import weakref
from collections.abc import Callable, Iterator, Sequence

import keras
import numpy as np
import pyarrow as pa

from fmfm_keras.data import encoded
from fmfm_keras.data.pipeline import feature_spec
from fmfm_keras.features import encoder_of
from fmfm_keras.kernels.dense import DenseGraph, NotSeparable, WithRows, tables_for_kernels
from fmfm_keras.kernels.ffm import FFMRunner, ffm_structure
from fmfm_keras.kernels.items import Items
from fmfm_keras.kernels.tables import TableReader
from fmfm_keras.layers._shared.backend import IS_TENSORFLOW
from fmfm_keras.layers._shared.layout import Features
from fmfm_keras.models.wiring import by_label, predictions_of
from fmfm_keras.runtime import tf
from fmfm_keras.tensor import Tensor

type Scorer = Callable[[pa.RecordBatch], Sequence[np.ndarray]]
"""Gives the predictions of each label."""

_whole_graphs: weakref.WeakKeyDictionary[keras.Model, Callable[[Features], list[Tensor]]] = weakref.WeakKeyDictionary()
_dense_graphs: weakref.WeakKeyDictionary[keras.Model, DenseGraph | None] = weakref.WeakKeyDictionary()


def plain_scorer(model: keras.Model) -> Scorer:
    features_of = functools.partial(encoded.features_of, layout=encoder_of(model).layout)
    if not IS_TENSORFLOW:
        return lambda table: [
            np.asarray(part)[:, 0] for part in by_label(model, model.predict_on_batch(features_of(table))).values()
        ]
    if model not in _whole_graphs:
        held = weakref.proxy(model)

        def score(features: Features) -> list[Tensor]:
            return predictions_of(held, held(features, training=False))

        spec = feature_spec(encoder_of(model).layout)
        _whole_graphs[model] = tf.function(score, autograph=False).get_concrete_function(spec)
    return lambda table: [np.array(part) for part in _whole_graphs[model](encoded.as_tensors(features_of(table)))]


@contextlib.contextmanager
def scorer_on_kernels(model: keras.Model) -> Iterator[Scorer]:
    """The plain scorer for a model that the kernels cannot serve. Nothing may change the model's weights inside."""
    layers, layout = tables_for_kernels(model) if IS_TENSORFLOW else [], encoder_of(model).layout
    if layers and (parts := ffm_structure(model)):
        runner = FFMRunner(parts)
        with contextlib.closing(runner.memory):
            yield lambda table: [np.asarray(tf.sigmoid(runner.logits(Items.of(table, layout))))]
    elif layers and (graph := _dense_graph(model)):
        reader = TableReader(layers)

        def score(table: pa.RecordBatch) -> list[np.ndarray]:
            items = Items.of(table, layout)
            return [np.array(part) for part in graph(items, reader.gather(items))]

        with contextlib.closing(reader.memory):
            yield score
    else:
        yield plain_scorer(model)


def has_separable_tables(model: keras.Model) -> bool:
    """Whether it has tables whose rows can be gathered before the rest of it runs."""
    return bool(tables_for_kernels(model)) and _dense_graph(model) is not None


def _dense_graph(model: keras.Model) -> DenseGraph | None:
    if model not in _dense_graphs:
        held = weakref.proxy(model)

        def score(features: Features, rows: list[Tensor], with_rows: WithRows) -> list[Tensor]:
            with with_rows():
                return predictions_of(held, held(features, training=False))

        try:
            _dense_graphs[model] = DenseGraph(model, tables_for_kernels(model), score, batch=None)
        except NotSeparable:
            _dense_graphs[model] = None
    return _dense_graphs[model]
