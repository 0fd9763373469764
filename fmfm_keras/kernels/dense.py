"""A model without its tables: a graph that takes their gathered rows."""

import contextlib
from collections import Counter
from collections.abc import Callable, Iterator, Sequence

import keras

from fmfm_keras.core.layout import Features
from fmfm_keras.core.scopes import Substitute, substituted, with_known_joins
from fmfm_keras.core.walk import walk
from fmfm_keras.features import encoder_of, input_layer_of
from fmfm_keras.kernels import can_compile
from fmfm_keras.kernels.items import Items
from fmfm_keras.kernels.memory import can_be_shared
from fmfm_keras.layers.table_layer import TableLayer
from fmfm_keras.runtime import tf
from fmfm_keras.tensor import Tensor

type WithRows = Callable[[], contextlib.AbstractContextManager[None]]


class NotSeparable(Exception):
    """A table does not read the encoder's features once and as they are, so its rows cannot be gathered before."""


def tables_for_kernels(model: keras.Model) -> list[TableLayer]:
    """The table layers that the kernels can serve, if the graph turns out to be separable."""
    layout = encoder_of(model).layout
    layers = [
        layer
        for layer in walk(model, TableLayer)
        if layer.layout == layout and layer.reads_only_in_call and all(map(can_be_shared, layer.tables))
    ]
    return layers if layers and can_compile() else []


class DenseGraph:
    """Traces `function(features, rows, with_rows, *more)`. Inside `with with_rows():`, the tables give `rows`.

    Args:
        model: Which `function` calls once, on `features`.
        layers: Its tables that the kernels serve. `rows` has a tensor for each of their `gathered_parts`.
        function: Returns a list of tensors.
        batch: The number of examples, or None for any.
        more_specs: Of the further arguments.
        autograph: Whether the model needs AutoGraph.
        own_rows: Only these examples of the features and the rows reach `function`. All by default.
    """

    def __init__(
        self,
        model: keras.Model,
        layers: Sequence[TableLayer],
        function: Callable[..., list[Tensor]],
        batch: int | None,
        more_specs: Sequence[tf.TensorSpec] = (),
        autograph: bool = False,
        own_rows: slice | None = None,
    ) -> None:
        specs, input_layer = encoder_of(model).layout.input_specs, input_layer_of(model)
        self._keys = [spec.key for spec in specs]

        widths = [width for layer in layers for width in layer.gathered_widths]

        def traced(*tensors: Tensor) -> list[Tensor]:
            given, more = tensors[: len(specs) + len(widths)], tensors[len(specs) + len(widths) :]
            own = [tensor[own_rows] if own_rows else tensor for tensor in given]
            features, rows = dict(zip(self._keys, own)), own[len(specs) :]
            return function(features, rows, lambda: _with_rows(input_layer, layers, features, rows), *more)

        signature = [tf.TensorSpec((batch, spec.width), spec.dtype) for spec in specs]
        signature += [tf.TensorSpec((batch, width)) for width in widths]
        self._graph = tf.function(traced, autograph=autograph).get_concrete_function(*signature, *more_specs)
        graph = self._graph.graph
        needed = _ancestors([*(tensor.op for tensor in graph.outputs), *graph.control_outputs])
        self._reads_features = any(tensor.op in needed for tensor in graph.inputs[: len(specs)])
        self._unread = [tf.zeros((batch or 0, spec.width or 0), spec.dtype) for spec in specs]

    def __call__(self, items: Items, rows: Sequence[Tensor], *more: Tensor) -> list[Tensor]:
        if not self._reads_features:
            return self._graph(*self._unread, *rows, *more)
        features = items.features()
        return self._graph(*(tf.constant(features[key]) for key in self._keys), *rows, *more)


@contextlib.contextmanager
def _with_rows(
    input_layer: keras.layers.Layer, layers: Sequence[TableLayer], features: Features, rows: Sequence[Tensor]
) -> Iterator[None]:
    calls: Counter[int] = Counter()
    remaining = iter(rows)
    parts = [[next(remaining) for _ in layer.gathered_parts] for layer in layers]

    def from_rows(number: int) -> Substitute:
        def output(given: Features) -> object:
            calls[number] += 1
            if any(given.get(key) is not tensor for key, tensor in features.items()):
                calls[number] += 1  # which is refused below, where Keras does not wrap the error
            return layers[number].output_from_gathered(parts[number], features)

        return output

    # The kernels have hidden ids already, so the layer that would do so passes them on.
    substitutes: dict[keras.layers.Layer, Substitute] = {input_layer: dict}
    with (
        substituted(substitutes | {layer: from_rows(number) for number, layer in enumerate(layers)}),
        with_known_joins(),
    ):
        yield
    if any(calls[number] != 1 for number in range(len(layers))):
        raise NotSeparable


def _ancestors(operations: list[tf.Operation]) -> set[tf.Operation]:
    found = set(operations)
    while operations:
        operation = operations.pop()
        parents = {*(tensor.op for tensor in operation.inputs), *operation.control_inputs} - found
        found |= parents
        operations += parents
    return found
