"""A model without its tables: a graph that takes their gathered rows."""

from collections.abc import Callable, Sequence
from typing import Any

import keras

from fmfm_keras.core.layout import Features
from fmfm_keras.core.subgraphs import replaceable_layers, run_in_parts
from fmfm_keras.features import encoder_of, input_layer_of
from fmfm_keras.kernels import can_compile
from fmfm_keras.kernels.gathered import gathered_parts, gathered_widths, output_from_gathered
from fmfm_keras.kernels.items import Items
from fmfm_keras.kernels.memory import can_be_shared
from fmfm_keras.layers.table_layer import TableLayer
from fmfm_keras.models.structure import reads_features
from fmfm_keras.runtime import tf
from fmfm_keras.tensor import Tensor


def tables_for_kernels(model: keras.Model) -> list[TableLayer]:
    """The table layers that read the encoder's features as they are, so that their rows can be gathered before."""
    layout, layers = encoder_of(model).layout, replaceable_layers(model)
    if input_layer_of(model) not in layers:
        return []
    tables = [
        layer
        for layer in layers
        if isinstance(layer, TableLayer)
        and layer.layout == layout
        and reads_features(layer, input_layer_of(model))
        and layer.compute_dtype == layer.variable_dtype
        and all(map(can_be_shared, layer.tables))
    ]
    return tables if tables and can_compile() else []


def outputs_from_rows(
    model: keras.Model, layers: Sequence[TableLayer], features: Features, rows: Sequence[Tensor], training: bool
) -> Any:
    """The model's outputs. `rows` has a tensor for each of the `gathered_parts` of each of the `layers`."""
    remaining = iter(rows)
    parts = {layer: [next(remaining) for _ in gathered_parts(layer)] for layer in layers}
    outputs: dict[keras.layers.Layer, Any] = {
        layer: output_from_gathered(layer, parts[layer], features) for layer in layers
    }
    outputs[input_layer_of(model)] = features  # the kernels have done its id dropout
    return run_in_parts(model, features, known=outputs, training=training)


class DenseGraph:
    """Traces `function(features, rows, *more)`, which returns a list of tensors.

    Args:
        model: Whose features it takes.
        layers: The tables whose rows it takes.
        batch: The number of examples, or None for any.
        more_specs: Of the further arguments.
        own_rows: Only these examples of the features and the rows reach `function`. All by default.
    """

    def __init__(
        self,
        model: keras.Model,
        layers: Sequence[TableLayer],
        function: Callable[..., list[Tensor]],
        batch: int | None,
        more_specs: Sequence[tf.TensorSpec] = (),
        own_rows: slice | None = None,
    ) -> None:
        specs = encoder_of(model).layout.input_specs
        self._keys = [spec.key for spec in specs]
        widths = [width for layer in layers for width in gathered_widths(layer)]

        def traced(*tensors: Tensor) -> list[Tensor]:
            given, more = tensors[: len(specs) + len(widths)], tensors[len(specs) + len(widths) :]
            own = [tensor[own_rows] if own_rows else tensor for tensor in given]
            return function(dict(zip(self._keys, own)), own[len(specs) :], *more)

        signature = [tf.TensorSpec((batch, spec.width), spec.dtype) for spec in specs]
        signature += [tf.TensorSpec((batch, width)) for width in widths]
        self._graph = tf.function(traced, autograph=False).get_concrete_function(*signature, *more_specs)
        graph = self._graph.graph
        needed = _ancestors([*(tensor.op for tensor in graph.outputs), *graph.control_outputs])
        self._reads_features = any(tensor.op in needed for tensor in graph.inputs[: len(specs)])
        self._unread = [tf.zeros((batch or 0, spec.width or 0), spec.dtype) for spec in specs]

    def __call__(self, items: Items, rows: Sequence[Tensor], *more: Tensor) -> list[Tensor]:
        if not self._reads_features:
            return self._graph(*self._unread, *rows, *more)
        features = items.features()
        return self._graph(*(tf.constant(features[key]) for key in self._keys), *rows, *more)


def _ancestors(operations: list[tf.Operation]) -> set[tf.Operation]:
    found = set(operations)
    while operations:
        operation = operations.pop()
        parents = {*(tensor.op for tensor in operation.inputs), *operation.control_inputs} - found
        found |= parents
        operations += parents
    return found
