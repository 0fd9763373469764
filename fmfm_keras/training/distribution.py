"""`Distribution`: the devices and workers among which a run is divided."""

import contextlib
from dataclasses import dataclass

import keras

from fmfm_keras.core.tensorflow_only import is_on_cpu
from fmfm_keras.core.walk import walk
from fmfm_keras.kernels import can_compile
from fmfm_keras.kernels.dense import tables_for_kernels
from fmfm_keras.layers.table_layer import TableLayer
from fmfm_keras.runtime import Strategy, tf
from fmfm_keras.training.start import Start
from fmfm_keras.workers import WorkerGroup


@dataclass(frozen=True)
class Distribution:
    """The devices and machines of a run.

    Attributes:
        workers: The strategy's workers, among which the data is divided.
        each_has_kernels: On CPUs each worker has a plain model of its own, and they keep those equal. That is
            the faster way.
    """

    strategy: Strategy
    workers: WorkerGroup
    each_has_kernels: bool

    @classmethod
    def of(cls, strategy: Strategy | None, start: Start) -> Distribution:
        strategy = strategy or tf.distribute.get_strategy()
        workers, model, replicas = WorkerGroup.of(strategy), start.model, strategy.num_replicas_in_sync
        if model and start.is_in_place and replicas > 1:
            if not strategy.extended.variable_created_in_scope(model.weights[0].value):
                raise ValueError("Build the model inside `with strategy.scope():`, or pass a builder's name.")
            return cls(strategy, workers, each_has_kernels=False)
        each_has_kernels = (
            1 < workers.count == replicas
            and is_on_cpu()
            and can_compile()
            and not tf.distribute.has_strategy()
            and keras.config.dtype_policy().name == "float32"
            and (model is None or _has_only_tables_for_kernels(model))
        )
        return cls(strategy, workers, each_has_kernels)

    def scope(self) -> contextlib.AbstractContextManager[object]:
        """In which the variables of the model and of its optimizer are made."""
        return contextlib.nullcontext() if self.each_has_kernels else self.strategy.scope()


def _has_only_tables_for_kernels(model: keras.Model) -> bool:
    tables = tables_for_kernels(model)
    return bool(tables) and len(tables) == len(walk(model, TableLayer)) and not walk(model, keras.layers.Embedding)
