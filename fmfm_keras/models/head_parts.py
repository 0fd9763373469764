"""The terms of one label's logit, and the layer that turns them into its prediction."""

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import keras

from fmfm_keras import layers
from fmfm_keras.core.layout import Features
from fmfm_keras.embedding.lookup import Embeddings
from fmfm_keras.features import FieldEncoder
from fmfm_keras.layers.ffm_interaction import WeightedFFMInteraction
from fmfm_keras.tensor import Tensor

INTERACTIONS = {
    "fm": layers.FMInteraction,
    "fwfm": layers.FieldWeightedInteraction,
    "fvfm": layers.FieldVectorInteraction,
    "fmfm": layers.FieldMatrixInteraction,
}

type NamedPairs = Sequence[tuple[str, str]]


class HeadParts:
    """Makes the layers that belong to the schema's label number `number`.

    FM's and FFM's pair terms have no weights, so on shared embeddings they would be the same for every label.
    With several labels, each therefore gets a weight for each pair of fields, which starts at 1.
    """

    def __init__(self, encoder: FieldEncoder, features: Features, number: int) -> None:
        self.encoder, self.features, self.number = encoder, features, number
        self.label = encoder.schema.targets[number]
        self.is_alone = len(encoder.schema.targets) == 1
        self.recipe = encoder.recipe
        if not self.is_alone:
            self.recipe = replace(self.recipe, click_rate=encoder.event_rates[self.label.name])

    def named(self, layer: str) -> str:
        return layer if self.is_alone else f"{layer}_{self.number}"

    def linear(
        self, kind: str | None, embeddings: Embeddings | None = None, l2: float | None = None, name: str = "linear"
    ) -> list[Tensor]:
        """The linear term, or none."""
        if kind == "feature":
            l2 = self.recipe.linear_l2 if l2 is None else l2
            return [layers.FeatureLinear(self.encoder, l2=l2, name=self.named(name))(self.features)]
        if kind == "field" and embeddings is not None:
            return [layers.FieldLinear(name=self.named(name))(embeddings)]
        if kind is not None:
            choices = '"feature" or None' if embeddings is None else '"feature", "field" or None'
            raise ValueError(f"linear must be {choices} for this model, got {kind!r}.")
        return []

    def pairs(
        self, interaction: str, embeddings: Embeddings, pairs: NamedPairs | None = None, **options: Any
    ) -> Tensor:
        if interaction not in INTERACTIONS:
            raise ValueError(f"interaction must be one of {', '.join(map(repr, INTERACTIONS))}, got {interaction!r}.")
        if len(names := self.encoder.layout.names) < 2:
            raise ValueError(
                f'{interaction} scores pairs of fields, and the only field is "{names[0]}". Use model="lr".'
            )
        if interaction != "fm":
            start = keras.initializers.Identity if interaction == "fmfm" else keras.initializers.Constant
            options["kernel_initializer"] = start(self.recipe.pair_gain)
        elif not self.is_alone:
            interaction, options["kernel_initializer"] = "fwfm", "ones"
        if interaction == "fmfm" and self.recipe.matrix_l2:
            options.setdefault("kernel_regularizer", keras.regularizers.L2(self.recipe.matrix_l2))
        return INTERACTIONS[interaction](self._field_numbers(pairs), name=self.named("pairs"), **options)(embeddings)

    def field_aware_pairs(self, embeddings: Embeddings, pairs: NamedPairs | None) -> Tensor:
        kind = layers.FFMInteraction if self.is_alone else WeightedFFMInteraction
        return kind(self._field_numbers(pairs), name=self.named("pairs"))(embeddings)

    def share_of(self, term: Tensor) -> Tensor:
        """A term that all labels have in common, times a weight of this label's own."""
        if self.is_alone:
            return term
        return keras.layers.Dense(1, use_bias=False, kernel_initializer="ones", name=self.named("share"))(term)

    def crosses(self, pairs: NamedPairs | None, hash_size: int, l2: float | None = None) -> Tensor:
        l2 = self.recipe.cross_l2 if l2 is None else l2
        layer = layers.Poly2Interaction(hash_size, self._field_numbers(pairs), l2=l2, name=self.named("crosses"))
        return layer(self.features)

    def prediction(self, terms: Sequence[Tensor]) -> Tensor:
        """From the sum of `terms`. It starts at the label's mean."""
        mean = self.encoder.click_rates[self.label.name]
        if not self.label.is_probability:
            scale = self.encoder.deviation_of(self.label.name) / 2
            return layers.PredictedNumber(mean, scale, name=self.named("number"))(list(terms))
        bias = math.log(mean / (1 - mean)) if 0 < mean < 1 else 0.0
        return layers.ClickProbability(bias, name=self.named("probability"))(list(terms))

    def _field_numbers(self, pairs: NamedPairs | None) -> list[list[int]] | None:
        names = self.encoder.layout.names
        if pairs is not None and not all(len(pair) == 2 and set(pair) <= set(names) for pair in pairs):
            raise ValueError(f"Expected pairs of the fields {names}, as in [{tuple(names[:2])}], got {pairs!r}.")
        return None if pairs is None else [[names.index(name) for name in pair] for pair in pairs]
