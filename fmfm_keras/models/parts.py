"""The pieces that builders are made of, with the defaults that follow from the data."""

from collections.abc import Callable, Sequence
from typing import Any

import keras

from fmfm_keras import defaults, layers
from fmfm_keras.embedding.lookup import Embeddings
from fmfm_keras.features import FieldEncoder
from fmfm_keras.layers.table_layer import Dims, TableLayer
from fmfm_keras.models.click_model import ClickModel
from fmfm_keras.models.head_parts import HeadParts
from fmfm_keras.models.sizes import field_sizes
from fmfm_keras.tensor import Tensor


def embedding_layer(
    encoder: FieldEncoder, embedding_dim: Dims = defaults.EMBEDDING_DIM, **options: Any
) -> layers.FieldEmbedding:
    """For a model of your own: a `FieldEmbedding` with the penalty, the dropout and the start that the builders use.

    They follow from the data that the encoder was fitted on. `options` go to the layer, and replace those.
    """
    l2, dropout = options.pop("l2", None), options.pop("dropout", None)
    return table_layer(encoder, embedding_dim, l2, dropout, layers.FieldEmbedding, **options)


def table_layer[Table: TableLayer](
    encoder: FieldEncoder, dim: Dims, l2: float | None, dropout: float | None, kind: type[Table], **options: Any
) -> Table:
    options.setdefault("embeddings_initializer", keras.initializers.RandomNormal(stddev=defaults.EMBEDDING_SCALE))
    recipe = encoder.recipe
    l2, dropout = recipe.l2 if l2 is None else l2, recipe.dropout if dropout is None else dropout
    return kind(encoder, dim, l2=l2, dropout=dropout, **options)


class ModelParts:
    """One model in the making: its inputs and its embeddings, which all its labels share.

    Attributes:
        heads: For each label, what makes the terms of its logit.
    """

    def __init__(self, encoder: FieldEncoder) -> None:
        if not isinstance(encoder, FieldEncoder):
            raise TypeError("A builder takes an encoder first: encoder = fk.FieldEncoder.fit(schema, source).")
        self.encoder = encoder
        self.recipe = encoder.recipe
        self.inputs, self.features = encoder.inputs(by_name=False)
        self.heads = [HeadParts(encoder, self.features, number) for number in range(len(encoder.schema.labels))]

    def sizes(self, asked: Dims | None, interaction: str | None) -> Dims:
        """Unless some were asked for, a size for each field where the pair term allows it."""
        if asked is not None:
            return asked
        may_be_mixed = self.recipe.has_field_sizes and interaction in (None, "fmfm")
        return field_sizes(self.encoder.layout) if may_be_mixed else defaults.EMBEDDING_DIM

    def embeddings(
        self,
        dim: Dims,
        l2: float | None,
        dropout: float | None,
        kind: type[TableLayer] = layers.FieldEmbedding,
        **options: Any,
    ) -> Embeddings:
        return table_layer(self.encoder, dim, l2, dropout, kind, name="embedding", **options)(self.features)

    def model(self, name: str, terms_of: Callable[[HeadParts], Sequence[Tensor]]) -> keras.Model:
        """The model in which each label's logit is the sum of the terms that `terms_of` makes for it."""
        outputs = {head.label.name: head.prediction(terms_of(head)) for head in self.heads}
        return ClickModel(self.inputs, outputs if len(outputs) > 1 else outputs.popitem()[1], name=name)
