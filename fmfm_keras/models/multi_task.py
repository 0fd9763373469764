"""Models for several labels, which share experts.

Each label has an MLP on its mix of the experts, and a pair term beside it, since an MLP is slow to learn products of
ids. The papers' models are `interaction=None, linear=None`.
"""

from collections.abc import Callable, Sequence
from typing import Any

import keras

from fmfm_keras import defaults, layers
from fmfm_keras.features import FieldEncoder
from fmfm_keras.layers.table_layer import Dims
from fmfm_keras.models.head_parts import HeadParts
from fmfm_keras.models.parts import ModelParts
from fmfm_keras.tensor import Tensor


def _with_experts(
    name: str,
    encoder: FieldEncoder,
    embedding_dim: Dims | None,
    experts_for: Callable[[int], keras.layers.Layer],
    interaction: str | None,
    *,
    linear: str | None = "field",
    hidden_units: Sequence[int] = defaults.TOWER_UNITS,
    hidden_dropout: float = defaults.HIDDEN_DROPOUT,
    l2: float | None = None,
    dropout: float | None = None,
) -> keras.Model:
    """`experts_for` makes the shared layer for so many labels."""
    parts = ModelParts(encoder)
    embeddings = parts.embeddings(parts.sizes(embedding_dim, interaction), l2, dropout)
    mixtures = experts_for(len(parts.heads))(embeddings)

    def terms_of(head: HeadParts) -> list[Tensor]:
        tower = layers.MLP(hidden_units, hidden_dropout, name=head.named("tower"))
        terms = [*head.linear(linear, embeddings), tower([mixtures[head.number]])]
        return [*terms, head.pairs(interaction, embeddings)] if interaction else terms

    return parts.model(name, terms_of)


def mmoe(
    encoder: FieldEncoder,
    embedding_dim: Dims | None = None,
    *,
    experts: int = defaults.EXPERTS,
    expert_units: int = defaults.EXPERT_UNITS,
    interaction: str | None = "fmfm",
    **options: Any,
) -> keras.Model:
    """MMoE (Ma et al. 2018): each label mixes the same experts by a gate of its own."""

    def shared(tasks: int) -> keras.layers.Layer:
        return layers.MixtureOfExperts(tasks, experts, expert_units, name="experts")

    return _with_experts("mmoe", encoder, embedding_dim, shared, interaction, **options)


def ple(
    encoder: FieldEncoder,
    embedding_dim: Dims | None = None,
    *,
    experts: int = 2,
    expert_units: int = defaults.EXPERT_UNITS,
    depth: int = 2,
    interaction: str | None = "fmfm",
    **options: Any,
) -> keras.Model:
    """PLE (Tang et al. 2020): at each of `depth` levels, so many shared `experts`, and as many for each label alone."""

    def shared(tasks: int) -> keras.layers.Layer:
        return layers.LayeredExperts(tasks, experts, expert_units, depth, name="experts")

    return _with_experts("ple", encoder, embedding_dim, shared, interaction, **options)
