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

_ONE_SIZE = "a term that needs one size for all fields"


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
    return _deep("autoint", encoder, embedding_dim, _ONE_SIZE, attention, **options)


def xdeep_fm(
    encoder: FieldEncoder,
    embedding_dim: int = defaults.EMBEDDING_DIM,
    *,
    cin_units: Sequence[int] = (16, 16),
    **options: Any,
) -> keras.Model:
    """xDeepFM (Lian et al. 2018): a compressed interaction network, with `cin_units` vectors a layer, beside an MLP."""

    def network(head: HeadParts, embeddings: Embeddings) -> list[Tensor]:
        return [layers.CompressedInteraction(cin_units, name=head.named("compressed"))(embeddings)]

    return _deep("xdeep_fm", encoder, embedding_dim, _ONE_SIZE, network, **options)


def fibinet(encoder: FieldEncoder, embedding_dim: int = defaults.EMBEDDING_DIM, **options: Any) -> keras.Model:
    """FiBiNET (Huang et al. 2019): an MLP on bilinear products of the embeddings, plain and weighted by field."""

    def products(head: HeadParts, embeddings: Embeddings) -> Tensor:
        return layers.SqueezedBilinear(name=head.named("bilinear"))(embeddings)

    return _deep("fibinet", encoder, embedding_dim, _ONE_SIZE, mlp_input=products, **options)


def final_mlp(
    encoder: FieldEncoder,
    embedding_dim: Dims | None = None,
    *,
    heads: int = 2,
    hidden_units: Sequence[int] = defaults.HIDDEN_UNITS,
    hidden_dropout: float = defaults.HIDDEN_DROPOUT,
    **options: Any,
) -> keras.Model:
    """FinalMLP (Mao et al. 2023): two gated MLPs, whose outputs meet in a bilinear form of so many `heads`."""

    def streams(head: HeadParts, embeddings: Embeddings) -> list[Tensor]:
        return [layers.TwoStreamMLP(hidden_units, hidden_dropout, heads, name=head.named("streams"))(embeddings)]

    options.setdefault("linear", None)
    return _deep("final_mlp", encoder, embedding_dim, None, streams, hidden_units=(), **options)


def mask_net(
    encoder: FieldEncoder,
    embedding_dim: int = defaults.EMBEDDING_DIM,
    *,
    depth: int = 2,
    block_units: int = 128,
    hidden_dropout: float = defaults.HIDDEN_DROPOUT,
    **options: Any,
) -> keras.Model:
    """The serial MaskNet (Wang et al. 2021): `depth` blocks behind masks. `hidden_units` adds an MLP beside them."""

    def blocks(head: HeadParts, embeddings: Embeddings) -> list[Tensor]:
        return [layers.MaskNetwork(depth, block_units, hidden_dropout, name=head.named("masks"))(embeddings)]

    options = {"linear": None, "hidden_units": (), "hidden_dropout": hidden_dropout} | options
    return _deep("mask_net", encoder, embedding_dim, _ONE_SIZE, blocks, **options)
