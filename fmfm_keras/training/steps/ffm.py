"""FFM's training steps, which one kernel takes whole, with an optimizer of its own."""

import math

import keras
import numpy as np

from fmfm_keras.features import FieldEncoder
from fmfm_keras.kernels.descriptions import FFM_STATE
from fmfm_keras.kernels.ffm import FFMRunner
from fmfm_keras.models.structure import Structure
from fmfm_keras.training.steps.kernel import KernelStepperBase, PreparedBatch

_FIRST_SQUARES, _FIRST_ROW_SQUARES = 0.1, 0.001  # what the sums of squared gradients start from
_WARM_UP_STEPS = 100  # Adagrad's first steps are its largest, and would undo a warm start


class FFMStepper(KernelStepperBase):
    """Minimises the same loss and penalty as the other steppers, by Adagrad after each example.

    The model's optimizer stays unbuilt. It holds the count of steps, and the learning rate that callbacks may change.

    Args:
        parts: From `ffm_structure`.
        rate_ratio: Adagrad's rate over the optimizer's.
    """

    def __init__(self, model: keras.Model, parts: Structure, batch_size: int, seed: int, rate_ratio: float) -> None:
        super().__init__(model, batch_size, seed, kept_rate := keras.tree.flatten(model.loss)[0].rate)
        self._parts, self._rate_ratio = parts, rate_ratio
        self._state = keras.Variable(_first_state(self.encoder), trainable=False, name="adagrad")
        self._runner = FFMRunner(parts, self._state, seed)
        self.memory = self._runner.memory
        self.memory.make_fast()
        self._shift = self._runner.description["log_kept_rate"] = math.log(kept_rate)

    @property
    def variables(self) -> list[keras.Variable]:
        return [*super().variables, self._state]

    def _step(self, prepared: PreparedBatch, seed: int) -> dict[str, float]:
        optimizer, description, linear = self.model.optimizer, self._runner.description, self._parts.feature_linear
        labels, weights = (np.array(target).ravel() for target in prepared.targets)
        warmth = math.sqrt(min((self.steps_taken + 1) / _WARM_UP_STEPS, 1))
        description["rate"] = self._rate_ratio * optimizer.learning_rate.numpy() * warmth
        description["seed"], description["dense_share"] = seed, optimizer.dense_share
        description["l2"] = self._parts.embedding.l2 * self._penalty_factor
        description["linear_l2"] = linear.l2 * self._penalty_factor if linear else 0
        logits, penalty = self._runner.run(prepared.items, labels, weights)
        optimizer.iterations.assign_add(1)
        losses = np.logaddexp(0, logits - self._shift) - labels * (logits - self._shift)
        return {"loss": (float(np.sum(weights * losses)) + penalty) / len(logits)}


def _first_state(encoder: FieldEncoder) -> np.ndarray:
    """`FFM_STATE` for each feature, then the bias's sum of squares."""
    layout = encoder.layout
    state = np.zeros(sum(layout.sizes), FFM_STATE)
    state["row_squares"], state["weight_squares"] = _FIRST_ROW_SQUARES, _FIRST_SQUARES
    state["penalty_weight"] = np.concatenate(layout.penalty_weights())
    return np.append(state.view(np.float32), np.float32(_FIRST_SQUARES))
