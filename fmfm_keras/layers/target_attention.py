import os
from collections.abc import Sequence

import numpy as np
from keras import ops

from fmfm_keras.layers._shared import backend
from fmfm_keras.layers._shared.abilities import Abilities, register
from fmfm_keras.layers._shared.base import KernelLayer, Shape
from fmfm_keras.tensor import Tensor

E = lambda k, d: type(d)(os.environ.get(k, d))

_AGES = (1, 2, 3, 4, 6, 8, 12, 16, 24, 32, 48, 64, 128, 256)  # at which the next recency weight begins
_GROUP_OF_AGE = np.searchsorted(_AGES, np.arange(_AGES[-1] + 1), "right")


@register
class TargetAttention(Abilities, KernelLayer):
    default_initializer = "identity"

    def build(self, input_shape: Shape) -> None:
        dim = input_shape[0][-1]
        self.kernel = self._add_kernel((dim, dim))
        self.recency = self.add_weight((len(_AGES) + 1,), "zeros", name="recency")
        self._groups = backend.Constant(_GROUP_OF_AGE.astype(backend.index_dtype()))
        if E("MODE", "cos") in ("din", "dinsoft"):
            self.a = self.add_weight((4 * dim, 32), "glorot_uniform")
            self.b = self.add_weight((32, 1), "glorot_uniform")
            self.c = self.add_weight((32,), "zeros")

    def call(self, inputs: Sequence[Tensor]) -> Tensor:
        target, items, mask = inputs
        is_item = ops.cast(ops.not_equal(mask, 0), items.dtype)
        ages = ops.sum(is_item, 1, keepdims=True) - ops.cumsum(is_item, 1)
        rec = ops.take(self.recency, ops.take(self._groups.tensor(), ops.minimum(ops.cast(ages, "int32"), _AGES[-1])))
        mode = E("MODE", "cos")
        if mode == "mean":
            s = 0 * rec
        elif mode == "cos":
            q = target * ops.rsqrt(ops.sum(target * target, -1, keepdims=True) + 1e-6)
            s = (
                E("TAU", 4.0)
                * ops.einsum("bld,bd->bl", items, q @ self.kernel)
                * ops.rsqrt(ops.sum(items * items, -1) + 1e-6)
                + rec
            )
        elif mode == "dot":
            s = E("TAU", 4.0) * ops.einsum("bld,bd->bl", items, target @ self.kernel) + rec
        else:
            q = ops.broadcast_to(target[:, None], ops.shape(items)) * 3
            k = items * 3
            s = (ops.relu(ops.concatenate([q, k, q - k, q * k], -1) @ self.a + self.c) @ self.b)[..., 0] + rec
            if mode == "din":
                return ops.einsum("bl,bld->bd", (1 + s) * is_item / 20, items)
        w = ops.softmax(s - 1e4 * (1 - is_item)) * is_item
        return ops.einsum("bl,bld->bd", w, items)
