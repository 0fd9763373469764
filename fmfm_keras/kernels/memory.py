"""Arrays that share their memory with TensorFlow's tensors and variables."""

import contextlib
import ctypes
from collections.abc import Callable, Iterator, Sequence

import keras
import numpy as np

from fmfm_keras.core import tensorflow_only
from fmfm_keras.runtime import tf
from fmfm_keras.tensor import Tensor

_ALIGNMENT = 64  # bytes, which TensorFlow's kernels rely on
_FEWEST_SHARED = 100_000  # numbers. Fewer are copied in less time than it takes to reach them.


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
    return int(np.asarray(memoryview(tensor)).ctypes.data)  # type: ignore[arg-type]


def can_be_shared(weight: keras.Variable) -> bool:
    """Whether it is one plain float32 variable in the host's memory."""
    is_plain = tensorflow_only.is_on_cpu() and not isinstance(weight.value, tf.distribute.DistributedValues)
    return is_plain and weight.dtype == "float32" and len(weight.shape) > 0


class VariableMemory:
    """Reaches the memory of some variables, so that the kernels work on the model's own weights and not on a copy.

    Args:
        variables: Each must satisfy `can_be_shared`.
        writes: Whether the memory will be written to.
    """

    def __init__(self, variables: Sequence[keras.Variable], writes: bool) -> None:
        values = [variable.value for variable in variables]

        def read(no_rows: Tensor) -> list[Tensor]:
            for value in values if writes else ():
                # An update of no rows. TensorFlow first gives the variable memory that no other tensor shares.
                # An update by 0 would be optimised away.
                tf.raw_ops.ResourceScatterAdd(resource=value.handle, indices=no_rows, updates=1.0)
            for value in values:
                tf.raw_ops.DisableCopyOnRead(resource=value.handle)
            return [value.read_value() for value in values]

        self._read: Callable[[Tensor], list[Tensor]] = read
        self._no_rows = tf.zeros([0], tf.int32)
        self._held: list[Tensor] = []
        self._addresses: np.ndarray | None = None

    def addresses(self) -> np.ndarray:
        """They are good until `close`, and may be asked for anew after it. Nothing else may use the variables."""
        if self._addresses is None:
            self._held = self._read(self._no_rows)
            self._addresses = np.array([address_of(tensor) for tensor in self._held], np.int64)
        return self._addresses

    def make_fast(self) -> None:
        """For a caller that lets go of the variables after every step."""
        any_length = tf.TensorSpec([None], tf.int32)  # an update that is known to be empty would be optimised away
        self._read = tf.function(self._read, autograph=False).get_concrete_function(any_length)

    def close(self) -> None:
        self._held, self._addresses = [], None


@contextlib.contextmanager
def values_of(weight: keras.Variable, writes: bool) -> Iterator[np.ndarray]:
    """The weight's numbers, with no copy where that can be avoided. With `writes`, changes reach the weight."""
    if not can_be_shared(weight) or np.prod(weight.shape) < _FEWEST_SHARED:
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
