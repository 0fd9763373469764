"""Models with a deep term.

They take the options of the shallow builders, and `hidden_units` and `hidden_dropout` for the MLP. By default
each field has the size 8 or 16 by its ids, unless attention or a pair term other than FmFM's needs one for all.
"""

from collections.abc import Callable, Sequence
from typing import Any

import keras

from fmfm_keras import defaults, layers
from fmfm_keras.embedding.lookup import Embeddings
from fmfm_keras.features import FieldEncoder
from fmfm_keras.layers.table_layer import Dims
from fmfm_keras.models.head_parts import HeadParts, NamedPairs
from fmfm_keras.models.parts import ModelParts
from fmfm_keras.tensor import Tensor


def _deep(
    name: str,
    encoder: FieldEncoder,
    embedding_dim: Dims | None,
    interaction: str | None,
    beside: Callable[[HeadParts, Embeddings], list[Tensor]] = lambda head, embeddings: [],
    mlp_input: Callable[[HeadParts, Embeddings], Embeddings] = lambda head, embeddings: embeddings,
    *,
    linear: str | None = "feature",
    hidden_units: Sequence[int] = defaults.HIDDEN_UNITS,
    hidden_dropout: float = defaults.HIDDEN_DROPOUT,
    l2: float | None = None,
    dropout: float | None = None,
) -> keras.Model:
    """A linear term, the terms that `beside` makes, and an MLP."""
    parts = ModelParts(encoder)
    embeddings = parts.embeddings(parts.sizes(embedding_dim, interaction), l2, dropout)

    def terms_of(head: HeadParts) -> list[Tensor]:
        terms = [*head.linear(linear, embeddings), *beside(head, embeddings)]
        if hidden_units:
            terms.append(layers.MLP(hidden_units, hidden_dropout, name=head.named("deep"))(mlp_input(head, embeddings)))
        return terms

    return parts.model(name, terms_of)


SHARED_OPTIONS = tuple(_deep.__kwdefaults__ or ())


def wide_and_deep(
    encoder: FieldEncoder,
    embedding_dim: Dims | None = None,
    *,
    crosses: NamedPairs = (),
    hash_size: int = defaults.HASH_SIZE,
    interaction: str | None = None,
    **options: Any,
) -> keras.Model:
    """Wide & Deep (Cheng et al. 2016): logistic regression with hashed `crosses` of field names, and an MLP.

    `interaction` adds a pair term to the wide side: "fm", "fwfm", "fvfm" or "fmfm".
    """

    def wide(head: HeadParts, embeddings: Embeddings) -> list[Tensor]:
        terms = [head.crosses(crosses, hash_size)] if crosses else []
        return [*terms, head.pairs(interaction, embeddings)] if interaction else terms

    return _deep("wide_and_deep", encoder, embedding_dim, interaction, wide, **options)


def deep_fm(
    encoder: FieldEncoder, embedding_dim: Dims | None = None, *, interaction: str = "fm", **options: Any
) -> keras.Model:
    """DeepFM (Guo et al. 2017): a pair term, "fm", "fwfm", "fvfm" or "fmfm", and an MLP on the same embeddings."""
    return _deep(
        "deep_fm", encoder, embedding_dim, interaction, lambda head, x: [head.pairs(interaction, x)], **options
    )


def deep_light(
    encoder: FieldEncoder, embedding_dim: Dims | None = None, *, interaction: str = "fwfm", **options: Any
) -> keras.Model:
    """DeepLight (Deng et al. 2021): FwFM and an MLP, pruned while they train.

    `fk.train` prunes it. With plain `fit`, pass `callbacks=[fk.callbacks.Prune()]`.
    """
    options = {"linear": "field"} | options
    model = _deep(
        "deep_light", encoder, embedding_dim, interaction, lambda head, x: [head.pairs(interaction, x)], **options
    )
    model.is_pruned_in_training = True
    return model


def opnn(encoder: FieldEncoder, embedding_dim: Dims | None = None, **options: Any) -> keras.Model:
    """OPNN (Qu et al. 2016): an MLP on the embeddings and FmFM's pair scores, which are weighted outer products."""

    def with_scores(head: HeadParts, embeddings: Embeddings) -> list[Tensor]:
        joining = keras.layers.Concatenate if isinstance(embeddings, list) else keras.layers.Flatten
        return [joining(name=head.named("flat"))(embeddings), head.pairs("fmfm", embeddings, reduce=False)]

    options.setdefault("linear", None)
    return _deep("opnn", encoder, embedding_dim, "fmfm", mlp_input=with_scores, **options)


def dcn(
    encoder: FieldEncoder,
    embedding_dim: Dims | None = None,
    *,
    cross: str = "matrix",
    depth: int = 2,
    **options: Any,
) -> keras.Model:
    """DCN (Wang et al. 2017, 2021): `depth` cross layers, "vector" or "matrix", beside an MLP."""

    def network(head: HeadParts, embeddings: Embeddings) -> list[Tensor]:
        return [layers.CrossNetwork(depth, cross, name=head.named("cross"))(embeddings)]

    options.setdefault("linear", None)
    return _deep("dcn", encoder, embedding_dim, None, network, **options)


def autoint(
    encoder: FieldEncoder,
    embedding_dim: int = defaults.EMBEDDING_DIM,
    *,
    depth: int = 2,
    heads: int = 2,
    head_dim: int = 16,
    **options: Any,
) -> keras.Model:
    """AutoInt (Song et al. 2019): self-attention over the fields. `hidden_units` adds an MLP, as in AutoInt+."""

    def attention(head: HeadParts, embeddings: Embeddings) -> list[Tensor]:
        return [layers.FieldAttention(depth, heads, head_dim, name=head.named("attention"))(embeddings)]

    options = {"linear": None, "hidden_units": ()} | options
    return _deep("autoint", encoder, embedding_dim, "attention", attention, **options)


def mmoe(
    encoder: FieldEncoder,
    embedding_dim: Dims | None = None,
    *,
    experts: int = defaults.EXPERTS,
    expert_units: int = defaults.EXPERT_UNITS,
    interaction: str | None = "fmfm",
    linear: str | None = "field",
    hidden_units: Sequence[int] = defaults.TOWER_UNITS,
    hidden_dropout: float = defaults.HIDDEN_DROPOUT,
    l2: float | None = None,
    dropout: float | None = None,
) -> keras.Model:
    """MMoE (Ma et al. 2018): each label mixes shared experts by a gate of its own, and has an MLP on the mix.

    Each label has a pair term beside it, since an MLP is slow to learn products of ids. The paper's model is
    `interaction=None, linear=None`.
    """
    parts = ModelParts(encoder)
    embeddings = parts.embeddings(parts.sizes(embedding_dim, interaction), l2, dropout)
    mixtures = layers.MixtureOfExperts(len(parts.heads), experts, expert_units, name="experts")(embeddings)

    def terms_of(head: HeadParts) -> list[Tensor]:
        tower = layers.MLP(hidden_units, hidden_dropout, name=head.named("tower"))
        terms = [*head.linear(linear, embeddings), tower([mixtures[head.number]])]
        return [*terms, head.pairs(interaction, embeddings)] if interaction else terms

    return parts.model("mmoe", terms_of)
