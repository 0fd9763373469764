"""The ways to score a batch of encoded rows: the whole model as one graph, or some or all of it in the kernels."""

import contextlib
import functools
import weakref
from collections.abc import Callable, Iterator, Sequence

import keras
import numpy as np
import pyarrow as pa
from scipy import special

from fmfm_keras.core.backend import IS_TENSORFLOW
from fmfm_keras.core.layout import Features
from fmfm_keras.core.walk import walk
from fmfm_keras.data import encoded
from fmfm_keras.data.pipeline import feature_spec
from fmfm_keras.features import encoder_of
from fmfm_keras.kernels.dense import DenseGraph, outputs_from_rows, tables_for_kernels
from fmfm_keras.kernels.engine import Engine, engine_structure
from fmfm_keras.kernels.gathered import GatheredRows
from fmfm_keras.kernels.items import Items
from fmfm_keras.kernels.tables import TableReads
from fmfm_keras.models.wiring import by_label, predictions_of
from fmfm_keras.runtime import tf
from fmfm_keras.tensor import Tensor

type Scorer = Callable[[pa.RecordBatch], Sequence[np.ndarray]]
"""Gives the predictions of each label."""


class _GraphCache[Graph]:
    """Keeps a model's graph until the model changes by more than the values of its weights, as it does in `quantize`.

    Args:
        trace: Makes the graph. It gets a weak reference, so that the graph does not keep the model alive.
    """

    def __init__(self, trace: Callable[[keras.Model], Graph]) -> None:
        self._trace = trace
        self._kept: weakref.WeakKeyDictionary[keras.Model, tuple[Graph, list[object]]] = weakref.WeakKeyDictionary()

    def __call__(self, model: keras.Model) -> Graph:
        if model in self._kept:
            graph, before = self._kept[model]
            if _attributes_of(model) == before:
                return graph
        graph = self._trace(weakref.proxy(model))
        self._kept[model] = (graph, _attributes_of(model))
        return graph


def _attributes_of(model: keras.Model) -> list[object]:
    """All that its layers hold, and its own plain values. Objects count by their ids, so that none is kept alive."""
    own = [value for value in vars(model).values() if isinstance(value, int | float | str)]
    held = [value for layer in walk(model) for value in vars(layer).values()]
    return [*own, *(value if isinstance(value, int | float | str) else id(value) for value in held)]


def plain_scorer(model: keras.Model) -> Scorer:
    features_of = functools.partial(encoded.features_of, layout=encoder_of(model).layout)
    if not IS_TENSORFLOW:
        return lambda table: [
            np.asarray(part)[:, 0] for part in by_label(model, model.predict_on_batch(features_of(table))).values()
        ]
    graph = _whole_graph(model)
    return lambda table: [np.array(part) for part in graph(encoded.as_tensors(features_of(table)))]


@contextlib.contextmanager
def scorer_on_kernels(model: keras.Model) -> Iterator[Scorer]:
    """The plain scorer for a model that the kernels cannot serve. Nothing may change the model's weights inside."""
    layers, layout = tables_for_kernels(model) if IS_TENSORFLOW else [], encoder_of(model).layout
    if layers and (parts := engine_structure(model)):
        with contextlib.closing(Engine(parts)) as engine:
            yield lambda table: [special.expit(engine.logits(Items.of(table, layout)))]
    elif layers:
        graph, rows = _dense_graph(model), GatheredRows(TableReads(layers))

        def score(table: pa.RecordBatch) -> list[np.ndarray]:
            items = Items.of(table, layout)
            return [np.array(part) for part in graph(items, rows.gather(items))]

        with contextlib.closing(rows.reads.memory):
            yield score
    else:
        yield plain_scorer(model)


@_GraphCache
def _whole_graph(model: keras.Model) -> Callable[[Features], list[Tensor]]:
    def score(features: Features) -> list[Tensor]:
        return predictions_of(model, model(features, training=False))

    return tf.function(score, autograph=False).get_concrete_function(feature_spec(encoder_of(model).layout))


@_GraphCache
def _dense_graph(model: keras.Model) -> DenseGraph:
    def score(features: Features, rows: list[Tensor]) -> list[Tensor]:
        return predictions_of(model, outputs_from_rows(model, tables_for_kernels(model), features, rows, False))

    return DenseGraph(model, tables_for_kernels(model), score, batch=None)
