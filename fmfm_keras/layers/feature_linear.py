from typing import Any

from keras import ops

from fmfm_keras.core.layout import Fields
from fmfm_keras.core.protocol import Role, register
from fmfm_keras.layers.base import Config, Constraint, Initializer, Regularizer
from fmfm_keras.layers.table_layer import TableLayer
from fmfm_keras.tensor import Tensor


@register
class FeatureLinear(TableLayer):
    """The linear term of logistic regression, FM and FFM: Σ x_i w_i, with one weight for each feature.

    Args:
        fields: A `FieldEncoder`, or each field's number of ids.
        l2: As in `FieldEmbedding`.
        kernel_initializer: For the weights, of shape `(features, 1)`.
        kernel_regularizer: For all the weights, which makes every step pass over them. Prefer `l2`.
        kernel_constraint: For all the weights, with the same cost.

    Input: the features of `encoder.inputs()`, or integer ids `(batch, fields)`. Output: `(batch, 1)`.
    """

    role = Role.FEATURE_LINEAR
    attends = False

    def __init__(
        self,
        fields: Fields,
        *,
        kernel_initializer: Initializer = "zeros",
        kernel_regularizer: Regularizer = None,
        kernel_constraint: Constraint = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(
            fields,
            1,
            embeddings_initializer=kernel_initializer,
            embeddings_regularizer=kernel_regularizer,
            embeddings_constraint=kernel_constraint,
            **kwargs,
        )

    def _shaped(self, embeddings: Tensor) -> Tensor:
        return ops.sum(ops.squeeze(embeddings, 2), axis=1, keepdims=True)

    def _output_shapes(self) -> list[tuple[int | None, ...]]:
        return [(1,)]

    def flops(self, features: int = 0) -> int:
        return 2 * len(self.dims) + super().flops(features)

    def embedding_dims(self) -> dict[str, int]:
        return {}

    def get_config(self) -> Config:
        config = super().get_config()
        del config["embedding_dim"]
        return {key.replace("embeddings_", "kernel_"): value for key, value in config.items()}
