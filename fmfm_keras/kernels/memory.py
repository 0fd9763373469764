"""Arrays that share their memory with TensorFlow's tensors and variables."""

import contextlib
import ctypes
import math
from collections.abc import Iterator, Sequence

import keras
import numpy as np

from fmfm_keras.core import tensorflow_only
from fmfm_keras.runtime import tf
from fmfm_keras.tensor import Tensor

_ALIGNMENT = 64  # bytes, which TensorFlow's kernels rely on
_FEWEST_SHARED = 100_000  # numbers. Fewer are copied in less time than it takes to reach them.


type Moments = tuple[keras.Variable, keras.Variable]
"""Adam's first and second, of one weight."""


def with_moments(weights: Sequence[keras.Variable], moments: Sequence[Moments]) -> list[keras.Variable]:
    """The weights, then all first moments, then all second ones."""
    return [*weights, *(first for first, _ in moments), *(second for _, second in moments)]


def aligned_zeros(shape: tuple[int, int], dtype: type) -> np.ndarray:
    size = shape[0] * shape[1] * np.dtype(dtype).itemsize
    room = np.zeros(size + _ALIGNMENT, np.uint8)
    start = -room.ctypes.data % _ALIGNMENT
    return room[start : start + size].view(dtype).reshape(shape)


def shared_buffer(shape: tuple[int, int]) -> tuple[np.ndarray, Tensor]:
    """A float32 array, and a tensor on the same memory."""
    array = aligned_zeros(shape, np.float32)
    return array, tf.experimental.dlpack.from_dlpack(array.__dlpack__())


def address_of(tensor: Tensor) -> int:
    """Of an eager tensor's numbers. It is good while the tensor lives."""
    return int(tensorflow_only.without_copy(tensor).ctypes.data)


def can_be_shared(weight: keras.Variable) -> bool:
    """Whether it is one plain float32 variable in the host's memory."""
    is_plain = tensorflow_only.is_on_cpu() and not isinstance(weight.value, tf.distribute.DistributedValues)
    return is_plain and weight.dtype == "float32" and len(weight.shape) > 0


class VariableMemory:
    """Reaches the memory of some variables, so that the kernels work on the model's own weights and not on a copy.

    Args:
        variables: Each must satisfy `can_be_shared`. One may come several times.
        writes: Whether the memory will be written to.
    """

    def __init__(self, variables: Sequence[keras.Variable], writes: bool) -> None:
        self._values, self._writes = [variable.value for variable in variables], writes
        self._held: dict[int, Tensor] = {}
        self._addresses: np.ndarray | None = None

    @property
    def is_open(self) -> bool:
        return self._addresses is not None

    def addresses(self) -> np.ndarray:
        """They are good until `close`, and may be asked for anew after it. Nothing else may use the variables."""
        if self._addresses is None:
            distinct = {id(value): value for value in self._values}
            self._held = {key: self._shared(value) for key, value in distinct.items()}
            self._addresses = np.array([address_of(self._held[id(value)]) for value in self._values], np.int64)
        return self._addresses

    def _shared(self, value: tf.Variable) -> Tensor:
        if self._writes:  # an update of no rows, for which TensorFlow gives it memory that no other tensor shares
            tf.raw_ops.ResourceScatterAdd(resource=value.handle, indices=tf.zeros([0], tf.int32), updates=1.0)
        tf.raw_ops.DisableCopyOnRead(resource=value.handle)
        return value.read_value()

    def close(self) -> None:
        self._held, self._addresses = {}, None


@contextlib.contextmanager
def values_of(weight: keras.Variable, writes: bool) -> Iterator[np.ndarray]:
    """The weight's numbers, with no copy where that can be avoided. With `writes`, changes reach the weight."""
    if not can_be_shared(weight) or math.prod(weight.shape) < _FEWEST_SHARED:
        array = np.array(weight.numpy())
        yield array
        if writes:
            weight.assign(array)
        return
    memory = VariableMemory([weight], writes)
    pointer = ctypes.cast(int(memory.addresses()[0]), ctypes.POINTER(ctypes.c_float))
    try:
        yield np.ctypeslib.as_array(pointer, tuple(weight.shape))
    finally:
        memory.close()
