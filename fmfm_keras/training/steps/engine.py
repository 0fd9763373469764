"""The training step of FM, FFM and FmFM, which the kernels take whole."""

import keras
import numpy as np

from fmfm_keras.kernels.engine import Engine
from fmfm_keras.models.structure import Structure
from fmfm_keras.training.steps.kernel import KernelStepperBase, PreparedBatch


class EngineStepper(KernelStepperBase):
    """Takes the step that `PlainStepper` takes with the loss and the optimizer of `train`, apart from the random draws.

    Args:
        parts: From `engine_structure`.
    """

    def __init__(self, model: keras.Model, parts: Structure, batch_size: int, seed: int, kept_rate: float) -> None:
        super().__init__(model, batch_size, seed, kept_rate)
        self._engine = Engine(parts, model.optimizer.moments_of, seed)
        self._own_rows = slice(0, batch_size)
        self._rate: float | None = None  # as in the optimizer, where reading it takes longer than a small step

    def _step(self, prepared: PreparedBatch, seed: int) -> dict[str, float]:
        labels, weights = (np.array(target, np.float32).ravel() for target in prepared.targets)
        loss = self._engine.gradients(prepared.items, seed, labels, weights, self.targets.kept_rate, self._own_rows)
        loss, dense_gradient = self._of_whole_batch(loss)
        optimizer = self.model.optimizer
        rate = self._rate = float(optimizer.learning_rate.numpy()) if self._rate is None else self._rate
        of_tables, of_others = (
            self._adam(optimizer.corrected(own_rate, beta_1, self.steps_taken + 1), beta_1)
            for own_rate, beta_1 in ((rate, optimizer.table_beta_1), (rate * optimizer.dense_share, optimizer.beta_1))
        )
        return {"loss": loss + self._engine.update(of_tables, of_others, self._penalty_factor, dense_gradient)}

    def _of_whole_batch(self, loss: float) -> tuple[float, np.ndarray | None]:
        """From the loss of the worker's own rows. Also the dense weights' gradient, unless the engine is to find it."""
        return loss, None

    def set_learning_rate(self, rate: float) -> None:
        super().set_learning_rate(rate)
        self._rate = float(np.float32(rate))

    def release(self) -> None:
        if self._steps_taken is not None:
            self.model.optimizer.iterations.assign(self._steps_taken)
        super().release()
        self._engine.close()
        self._rate = None
