"""The factorization-machine family.

Each builder takes a fitted `FieldEncoder` and returns an uncompiled model of its label. With several labels the model
has a dict of outputs, which share the embeddings. The builders share these options:

- `embedding_dim`: one size, 16 by default. `fmfm` also takes a dict with a size for each field, and by default
  chooses those from the data.
- `linear`: "feature" for a weight a feature, "field" for a vector a field, or None.
- `pairs`: the pairs of field names that interact. All by default.
- `l2`, `dropout`: on the embeddings, as in `FieldEmbedding`. Both follow from the data by default.
"""

from collections.abc import Callable

import keras

from fmfm_keras import defaults, layers
from fmfm_keras.features import FieldEncoder
from fmfm_keras.layers.table_layer import Dims
from fmfm_keras.models.head_parts import HeadParts, NamedPairs
from fmfm_keras.models.parts import ModelParts
from fmfm_keras.tensor import Tensor


def lr(encoder: FieldEncoder, *, l2: float | None = None) -> keras.Model:
    """Logistic regression: a weight for each feature."""
    return ModelParts(encoder).model("lr", lambda head: head.linear("feature", l2=l2))


def poly2(
    encoder: FieldEncoder,
    hash_size: int = defaults.HASH_SIZE,
    *,
    linear: str | None = "feature",
    pairs: NamedPairs | None = None,
    l2: float | None = None,
) -> keras.Model:
    """A hashed weight for each pair of features."""
    return ModelParts(encoder).model("poly2", lambda head: [*head.linear(linear), head.crosses(pairs, hash_size, l2)])


def fm(
    encoder: FieldEncoder,
    embedding_dim: int = defaults.EMBEDDING_DIM,
    *,
    linear: str | None = "feature",
    pairs: NamedPairs | None = None,
    l2: float | None = None,
    dropout: float | None = None,
) -> keras.Model:
    """The factorization machine: ⟨v_i, v_j⟩."""
    return _linear_and_pairs("fm", encoder, embedding_dim, linear, pairs, l2, dropout)


def fwfm(
    encoder: FieldEncoder,
    embedding_dim: int = defaults.EMBEDDING_DIM,
    *,
    linear: str | None = "field",
    pairs: NamedPairs | None = None,
    l2: float | None = None,
    dropout: float | None = None,
) -> keras.Model:
    """FwFM: r⟨v_i, v_j⟩, with a number for each pair of fields."""
    return _linear_and_pairs("fwfm", encoder, embedding_dim, linear, pairs, l2, dropout)


def fvfm(
    encoder: FieldEncoder,
    embedding_dim: int = defaults.EMBEDDING_DIM,
    *,
    linear: str | None = "field",
    pairs: NamedPairs | None = None,
    l2: float | None = None,
    dropout: float | None = None,
) -> keras.Model:
    """FvFM: ⟨d ⊙ v_i, v_j⟩, with a vector for each pair of fields."""
    return _linear_and_pairs("fvfm", encoder, embedding_dim, linear, pairs, l2, dropout)


def _linear_and_pairs(
    interaction: str,
    encoder: FieldEncoder,
    dim: int,
    linear: str | None,
    pairs: NamedPairs | None,
    l2: float | None,
    dropout: float | None,
) -> keras.Model:
    parts = ModelParts(encoder)
    embeddings = parts.embeddings(dim, parts.recipe.l2_for(interaction) if l2 is None else l2, dropout)
    return parts.model(
        interaction, lambda head: [*head.linear(linear, embeddings), head.pairs(interaction, embeddings, pairs)]
    )


def fmfm(
    encoder: FieldEncoder,
    embedding_dim: Dims | None = None,
    *,
    linear: str | None = "field",
    pairs: NamedPairs | None = None,
    activation: str | Callable[[Tensor], Tensor] | None = None,
    order: int = 2,
    l2: float | None = None,
    dropout: float | None = None,
) -> keras.Model:
    """FmFM: ⟨M v_i, v_j⟩, with a matrix for each pair of fields.

    `activation` makes it ⟨σ(M v_i), v_j⟩, and `order=3` adds a factored term for every three fields.
    """
    if order not in (2, 3):
        raise ValueError(f"order must be 2 or 3, got {order!r}.")
    parts = ModelParts(encoder)
    embeddings = parts.embeddings(parts.sizes(embedding_dim, "fmfm"), l2, dropout)

    def terms_of(head: HeadParts) -> list[Tensor]:
        terms = [*head.linear(linear, embeddings), head.pairs("fmfm", embeddings, pairs, activation=activation)]
        if order == 3:
            terms.append(layers.ThreeFieldInteraction(name=head.named("triples"))(embeddings))
        return terms

    return parts.model("fmfm", terms_of)


def ffm(
    encoder: FieldEncoder,
    embedding_dim: int = defaults.FFM_DIM,
    *,
    linear: str | None = "feature",
    pairs: NamedPairs | None = None,
    l2: float | None = None,
    dropout: float | None = None,
) -> keras.Model:
    """FFM: each feature has a vector for every other field."""
    parts = ModelParts(encoder)
    l2 = parts.recipe.l2_for("ffm") if l2 is None else l2
    embeddings = parts.embeddings(embedding_dim, l2, dropout, layers.FieldAwareEmbedding)
    return parts.model("ffm", lambda head: [*head.linear(linear), head.field_aware_pairs(embeddings, pairs)])


def attentive_ffm(
    encoder: FieldEncoder,
    embedding_dim: int = defaults.EMBEDDING_DIM,
    *,
    key_dim: int = 4,
    slots: int = 4,
    linear: str | None = "feature",
    l2: float | None = None,
    dropout: float | None = None,
) -> keras.Model:
    """FFM with learned fields: attention picks among a feature's `slots` vectors for each partner.

    All features of a row interact, a list's items too, so one `MultiValued` column is a bag with no fields.
    """
    parts = ModelParts(encoder)
    # A feature whose slots agree then costs what it does in FM.
    l2 = parts.recipe.l2_for("fm") / slots if l2 is None else l2
    bag = parts.embeddings(key_dim + embedding_dim, l2, dropout, layers.BagEmbedding, slots=slots)
    pairs = layers.AttentiveFFMInteraction(key_dim, name="pairs")(bag)
    return parts.model("attentive_ffm", lambda head: [*head.linear(linear), head.share_of(pairs)])
