"""Code for TensorFlow alone. Each piece has a twin in `keras.ops`, which runs everywhere else.

A piece is here only if it makes `fit` on a CPU over 20% faster; `python -m benchmarks shortcuts` measures that.
"""

import functools
import threading
from collections.abc import Callable
from typing import Any

import keras
import numpy as np

from fmfm_keras.runtime import tf
from fmfm_keras.tensor import Tensor

SHORTCUTS = {"packed lists", "fused noise", "fused update"}
"""Those in use. The benchmark and the tests take them out one by one."""


@functools.cache
def is_on_cpu() -> bool:
    return keras.backend.backend() == "tensorflow" and {d.device_type for d in tf.config.get_visible_devices()} == {
        "CPU"
    }


def can_fuse(shortcut: str) -> bool:
    """Whether XLA may compile a piece of the graph being traced. Only training asks, as TF Serving has no XLA."""
    if shortcut not in SHORTCUTS or not is_on_cpu():
        return False
    return not tf.executing_eagerly() and not tf.config.functions_run_eagerly() and _has_xla()


@functools.cache
def _has_xla() -> bool:
    try:
        with tf.init_scope():
            tf.function(lambda x: x + 1, jit_compile=True, autograph=False)(tf.constant(1.0))
    except tf.errors.OpError:
        return False
    return True


def as_graph[Result](function: Callable[..., Result], fused: bool = False) -> Callable[..., Result]:
    """`function` as a graph of its own, which is traced once for each shape. XLA compiles a `fused` one.

    Each thread traces its own, since TensorFlow adds to a graph when it takes its gradient, and holds no lock for that.
    """
    of_thread = threading.local()

    def call(*arguments: object) -> Result:
        if tf.executing_eagerly() and not fused:
            return function(*arguments)
        if not hasattr(of_thread, "traced"):
            of_thread.traced = tf.function(function, jit_compile=fused or None, autograph=False)
        # A plain call would warn of retracing, though each layer's shapes are traced only once.
        return of_thread.traced.get_concrete_function(*arguments)(*arguments)

    return call


def checked_ids(ids: Tensor, last: Tensor, field_numbers: Tensor) -> Tensor:
    """`ids`, once it is known that all are in range. So a step that raises for one has changed no weight.

    XLA drops the check, and on a GPU it would wait for the host.
    """
    lowest, highest = tf.reduce_min(ids, axis=0), tf.reduce_max(ids, axis=0)
    is_bad = (lowest < 0) | (highest > last)
    # The padding is for a list that has no columns, which argmax refuses.
    column = tf.argmax(tf.pad(tf.cast(is_bad, tf.int32), [[0, 1]]))
    facts = tf.stack([tf.cast(field_numbers, ids.dtype), tf.where(lowest < 0, lowest, highest), last])
    field, culprit, limit = tf.unstack(tf.gather(tf.pad(facts, [[0, 0], [0, 1]]), column, axis=1))
    message = ["An id is out of range: field", field, "has id", culprit, "but its ids run from 0 to", limit]
    advice = "Encode the data with the encoder that the model was built on."
    check = tf.raw_ops.Assert(condition=~tf.reduce_any(is_bad), data=[*message, advice])  # one op, unlike tf.debugging
    with tf.control_dependencies([check]):
        return tf.identity(ids)


def rounded_up(count: Tensor, first: int, sizes_per_doubling: int) -> Tensor:
    """`count`, rounded up to one of a few sizes from the power of two `first` on, so that XLA compiles few shapes."""
    doublings = first << np.arange(31 - first.bit_length())
    steps = np.arange(sizes_per_doubling, 2 * sizes_per_doubling)
    sizes = np.outer(doublings // sizes_per_doubling, steps).ravel().astype(np.int32)
    # As a sum, whose bound XLA can infer where it compiles the whole step.
    return sizes[0] + tf.reduce_sum(tf.cast(count > sizes[:-1], tf.int32) * np.diff(sizes))


def without_copy(tensor: Tensor) -> Any:
    """A tensor or a variable as an array on its own memory, where it can be. NumPy's way to one makes two copies."""
    is_plain = is_on_cpu() and tensor.dtype == "float32"
    return np.asarray(memoryview(tf.convert_to_tensor(tensor))) if is_plain else tensor
