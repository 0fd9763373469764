from fmfm_keras.core.protocol import Role, register
from fmfm_keras.embedding.lookup import Embeddings
from fmfm_keras.layers import quadratic_forms
from fmfm_keras.layers.base import BaseLayer
from fmfm_keras.layers.inputs import Shape, batch_of, field_dims, joined
from fmfm_keras.tensor import Tensor


@register
class FieldLinear(BaseLayer):
    """The linear term of FwFM and FmFM: Σ ⟨v_f, w_f⟩, with a vector for each field, not a weight for each feature.

    Example:
        >>> fields = np.array([[[1.0, 2.0], [3.0, 4.0]]])  # one row of two fields
        >>> float(FieldLinear(kernel_initializer="ones")(fields)[0, 0])  # 1 + 2 + 3 + 4
        10.0

    Args:
        kernel_initializer: For the w's, side by side in one `(sum of dims, 1)` kernel.
        kernel_regularizer: For the kernel.
        kernel_constraint: For the kernel.

    Input: `(batch, fields, dim)`, or a list of `(batch, dim_f)` or `(batch, 1, dim_f)`. Output: `(batch, 1)`.
    """

    role = Role.FIELD_LINEAR
    default_initializer = "glorot_uniform"

    def build(self, input_shape: Shape) -> None:
        self.dims = field_dims(self, input_shape)
        self.kernel = self._add_kernel((sum(self.dims), 1))

    def call(self, inputs: Embeddings, training: bool = False) -> Tensor:
        return quadratic_forms.linear_form(joined(inputs, self.dims), self.kernel, training)

    def compute_output_shape(self, input_shape: Shape) -> tuple[int | None, ...]:
        return (batch_of(input_shape), 1)

    def flops(self, features: int = 0) -> int:
        return 2 * len(self.dims)  # as the FmFM paper counts it: ⟨v, w⟩ can be stored for each feature
