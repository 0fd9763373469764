"""The few things that Keras's backends do in different ways."""

import functools
import importlib
from collections.abc import Callable, Sequence

import keras
import numpy as np
from keras import ops

from fmfm_keras import limits
from fmfm_keras.core import tensorflow_only
from fmfm_keras.runtime import tf
from fmfm_keras.tensor import Tensor

IS_TENSORFLOW = keras.backend.backend() == "tensorflow"

type Backward = Callable[[Tensor], Sequence[Tensor | None]]
"""From the gradient of a function's result to the gradients of its arguments."""


def index_dtype() -> str:
    """For ids and the places of rows. Beside a GPU, TensorFlow runs most int32 ops on the host."""
    return "int64" if IS_TENSORFLOW and not tensorflow_only.is_on_cpu() else "int32"


def is_torch_on_host(weight: keras.Variable) -> bool:
    return keras.backend.backend() == "torch" and weight.value.device.type == "cpu"


def gather_rows(table: keras.Variable, places: Tensor) -> Tensor:
    """On TensorFlow, `ops.take` reads the whole variable, and every update of the table then copies it."""
    return tf.gather(table.value, places) if IS_TENSORFLOW else ops.take(table, places, axis=0)


def write_rows(table: keras.Variable, start: int, rows: np.ndarray) -> None:
    rows = rows.astype(table.dtype)
    if IS_TENSORFLOW:
        table.value.scatter_update(tf.IndexedSlices(tf.constant(rows), tf.range(start, start + len(rows))))
    else:
        table.assign(ops.slice_update(ops.stop_gradient(table), (start, 0), rows))


def split(x: Tensor, sizes: Sequence[int], axis: int = 0) -> list[Tensor]:
    """Split by sizes. On TensorFlow, `ops.split` forgets the shapes of the pieces."""
    if IS_TENSORFLOW:
        return tf.split(x, [int(size) for size in sizes], axis)
    return list(ops.split(x, np.cumsum(sizes[:-1]).tolist(), axis)) if len(sizes) > 1 else [x]


def join_columns(pieces: Sequence[Tensor]) -> Tensor:
    """Side by side. Where a TensorFlow graph has just split them off one tensor, it is that tensor, with no copy."""
    if IS_TENSORFLOW and (op := getattr(pieces[0], "op", None)) and op.type == "SplitV":
        whole, _, axis = op.inputs
        if list(map(id, op.outputs)) == list(map(id, pieces)) and tf.get_static_value(axis) == 1:
            return whole
    return ops.concatenate(list(pieces), axis=1)


def with_gradient(forward: Callable[..., tuple[Tensor, Backward]]) -> Callable[..., Tensor]:
    """`ops.custom_gradient` for a function that takes only tensors, and uses no others."""

    @ops.custom_gradient
    def function(*arguments: Tensor) -> tuple[Tensor, Callable[..., Sequence[Tensor | None]]]:
        result, backward = forward(*arguments)

        def gradient(*given: Tensor, upstream: Tensor | None = None) -> Sequence[Tensor | None]:
            return tuple(backward(given[0] if upstream is None else upstream))  # PyTorch passes it by name

        return result, gradient

    if not IS_TENSORFLOW:
        return function
    # TensorFlow keeps for ever the graph in which such a function is called, and with it that graph's variables.
    # So the function gets a small graph of its own.
    in_own_graph = tensorflow_only.as_graph(function)
    return lambda *arguments: in_own_graph(*map(tf.convert_to_tensor, arguments))


class Constant:
    """An array that is copied to the device once, not in every step. It is no weight, so it is not saved."""

    def __init__(self, array: np.ndarray) -> None:
        self._held: Tensor | np.ndarray = array

    def tensor(self) -> Tensor:
        """A TensorFlow graph gets the numbers themselves. A tensor that it captured would be an input in ONNX."""
        return tf.constant(self.numpy()) if IS_TENSORFLOW and not tf.executing_eagerly() else self.on_device()

    def on_device(self) -> Tensor:
        """One tensor, which all graphs share. For an array as long as a table."""
        if not isinstance(self._held, np.ndarray):
            return self._held
        if IS_TENSORFLOW:
            with tf.init_scope():
                self._held = tensor = tf.constant(self._held)
            return tensor
        tensor = ops.convert_to_tensor(self._held)
        if getattr(tensor, "is_meta", True) is False:  # a real PyTorch tensor; JAX compiles the array into the step
            self._held = tensor
        return tensor

    def numpy(self) -> np.ndarray:
        """With no copy on TensorFlow's CPU. The array keeps its memory alive."""
        if isinstance(self._held, np.ndarray):
            return self._held
        return np.asarray(memoryview(self._held)) if tensorflow_only.is_on_cpu() else ops.convert_to_numpy(self._held)  # type: ignore[arg-type]


class IndexConstants:
    """Short lists of places, each of which becomes a `Constant` at its first use."""

    def __init__(self) -> None:
        self._held: dict[tuple[object, ...], Constant] = {}

    def __call__(self, places: Sequence[int] | np.ndarray) -> Tensor:
        key = (index_dtype(), *places)
        if key not in self._held:
            self._held[key] = Constant(np.array(places, index_dtype()))
        return self._held[key].tensor()


def require_device_memory(size: float, what: str, ways_out: str) -> None:
    """Raise MemoryError if `size` bytes of weights cannot fit on the device that will hold them."""
    if memory := accelerator_memory():
        limits.require_memory(size, what, ways_out, ("the accelerator", memory))
    else:
        limits.require_memory(size, what, ways_out)


@functools.cache
def accelerator_memory() -> int | None:
    """The bytes that the backend may use on its first GPU, or None where it has none."""
    if IS_TENSORFLOW:
        if tensorflow_only.is_on_cpu():
            return None
        with tf.compat.v1.Session(graph=tf.Graph()) as session:
            devices = session.list_devices()
        return next((device.memory_limit_bytes for device in devices if device.device_type == "GPU"), None)
    if keras.backend.backend() == "jax":
        return (importlib.import_module("jax").local_devices()[0].memory_stats() or {}).get("bytes_limit")
    if keras.backend.backend() == "torch" and (cuda := importlib.import_module("torch.cuda")).is_available():
        return cuda.get_device_properties(0).total_memory
    return None
