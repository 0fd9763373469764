"""A quadratic model, rewritten on smaller bases."""

from collections.abc import Iterable, Sequence

import keras
import numpy as np

from fmfm_keras.compress.pca import Basis
from fmfm_keras.features import FieldEncoder
from fmfm_keras.layers import PredictedNumber
from fmfm_keras.layers.table_layer import TableLayer
from fmfm_keras.models.head_parts import HeadParts
from fmfm_keras.models.parts import ModelParts
from fmfm_keras.models.structure import Structure, quadratic_structures
from fmfm_keras.tensor import Tensor


def smaller_model(large: Sequence[Structure], encoder: FieldEncoder, bases: Sequence[Basis]) -> keras.Model:
    """An untrained FmFM with the sizes of `bases` and the rest as in `large`, which has the parts of each label."""
    parts, names, table = ModelParts(encoder), encoder.layout.names, large[0].embedding
    dims = [bases[spec.vocabulary].axes.shape[1] for spec in encoder.layout.fields]
    embeddings = parts.embeddings(dims, table.l2, table.dropout, frozen=table.frozen)

    def terms_of(head: HeadParts) -> list[Tensor]:
        own = large[head.number]
        pairs = None if own.pairs.pairs is None else [(names[f], names[g]) for f, g in own.pairs.field_pairs]
        terms = [*head.linear("field", embeddings), head.pairs("fmfm", embeddings, pairs)]
        if own.feature_linear:
            terms += head.linear("feature", l2=own.feature_linear.l2, name="feature_linear")
        return terms

    return parts.model("fmfm", terms_of)


def project(large: Sequence[Structure], model: keras.Model, bases: Sequence[Basis]) -> None:
    """Give `model` the weights that score as `large` does on embeddings within `bases`.

    With v = μ + Bz, a pair's matrix becomes B_gᵀMB_f, and μ moves into the linear term and the bias.
    """
    small = quadratic_structures(model, "Shrinking")
    _project_table(large[0].embedding, small[0].embedding, bases)
    for old, new in zip(large, small):
        _project_terms(old, new, bases)


def project_rows(large: TableLayer, small: TableLayer, bases: Sequence[Basis], vocabularies: Iterable[int]) -> None:
    for vocabulary in vocabularies:
        for ids, rows in large.tables.chunks(vocabulary):
            small.tables.write(vocabulary, ids, (rows - bases[vocabulary].mean) @ bases[vocabulary].axes)


def _project_table(large: TableLayer, small: TableLayer, bases: Sequence[Basis]) -> None:
    project_rows(large, small, bases, range(len(bases)))
    if large.field_weights and small.field_weights:
        small.field_weights.take_projected(large.field_weights, [basis.axes for basis in bases])


def _project_terms(large: Structure, small: Structure, bases: Sequence[Basis]) -> None:
    own = [bases[spec.vocabulary] for spec in large.embedding.layout.fields]
    linear = [vector.astype(np.float64) for vector in large.linear_vectors()]
    constant = sum(vector @ basis.mean for vector, basis in zip(linear, own))
    blocks = []
    for (f, g), matrix in large.pairs.matrices().items():
        blocks.append((own[g].axes.T @ matrix @ own[f].axes).ravel())
        linear[f] += own[g].mean @ matrix
        linear[g] += matrix @ own[f].mean
        constant += own[g].mean @ matrix @ own[f].mean
    small.pairs.kernel.assign(np.concatenate(blocks).reshape(small.pairs.kernel.shape))
    small.field_linear.kernel.assign(np.concatenate([w @ basis.axes for w, basis in zip(linear, own)])[:, None])
    small.head.bias.assign(large.head.bias.numpy() + constant)
    if isinstance(small.head, PredictedNumber):  # a warm start has kept the first day's units
        small.head.mean, small.head.scale = large.head.units
    if large.feature_linear:
        small.feature_linear.set_weights(large.feature_linear.get_weights())
