"""TensorFlow, which is imported at its first use, so that the layers work without it."""

import importlib
import importlib.util
import os
from typing import TYPE_CHECKING

import keras


class _TensorFlowOnDemand:
    def __getattr__(self, name: str) -> object:
        if name.startswith("__") and name != "__version__":  # Python's own questions, as `inspect` asks them
            raise AttributeError(name)
        require_tensorflow()
        value = getattr(importlib.import_module("tensorflow"), name)
        setattr(self, name, value)
        return value


if TYPE_CHECKING:
    import tensorflow as tf
else:
    tf = _TensorFlowOnDemand()

# Dataclasses and `inspect.signature` would load TensorFlow for an annotation that names `tf`, but not for an alias.
type Strategy = tf.distribute.Strategy
type Dataset = tf.data.Dataset

__all__ = [
    "Dataset",
    "Strategy",
    "note_use",
    "refuse_forked_process",
    "require_tensorflow",
    "require_tensorflow_backend",
    "tf",
]

_first_process: int | None = None


def require_tensorflow() -> None:
    if importlib.util.find_spec("tensorflow") is None:
        raise ImportError(
            "Reading and encoding data needs TensorFlow, whatever Keras's backend is: pip install tensorflow. "
            "fk.layers, fk.optimizers and fk.metrics work without it."
        )


def require_tensorflow_backend(call: str, way_out: str) -> None:
    if (backend := keras.backend.backend()) != "tensorflow":
        raise RuntimeError(
            f"{call} needs Keras's TensorFlow backend, and this process has {backend}. "
            f"Set KERAS_BACKEND=tensorflow, or {way_out}."
        )


def note_use() -> None:
    """Remember the process in which the backend's threads have started."""
    global _first_process
    _first_process = _first_process or os.getpid()


def refuse_forked_process() -> None:
    """Those threads do not survive a fork, so a child process would wait for them for ever."""
    note_use()
    if _first_process != os.getpid():
        raise RuntimeError(
            "This process was forked from one that had used TensorFlow, and would hang. Start it with "
            'multiprocessing.get_context("spawn") and load the model there, or use threads.'
        )
