from fmfm_keras.core.protocol import Role, register
from fmfm_keras.embedding.lookup import Embeddings
from fmfm_keras.layers import quadratic_forms
from fmfm_keras.layers.base import KernelLayer, Shape, TermLayer
from fmfm_keras.tensor import Tensor


@register
class FieldLinear(TermLayer, KernelLayer):
    """The linear term of FwFM and FmFM: Σ ⟨v_f, w_f⟩, with a vector for each field, not a weight for each feature.

    Args:
        kernel_initializer: For the w's, side by side in one `(sum of dims, 1)` kernel.
        kernel_regularizer: For the kernel.
        kernel_constraint: For the kernel.

    Input: `(batch, fields, dim)`, or a list of `(batch, dim_f)` or `(batch, 1, dim_f)`. Output: `(batch, 1)`.
    """

    role = Role.FIELD_LINEAR

    def build(self, input_shape: Shape) -> None:
        super().build(input_shape)
        self.kernel = self._add_kernel((sum(self.dims), 1))

    def call(self, inputs: Embeddings, training: bool = False) -> Tensor:
        return quadratic_forms.linear_form(self.joined(inputs), self.kernel, training)

    def flops(self, features: int = 0) -> int:
        return 2 * len(self.dims)  # as the FmFM paper counts it: ⟨v, w⟩ can be stored for each feature
