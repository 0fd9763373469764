"""What a column means: field kinds, the schema, vocabularies and the encoder."""

from fmfm_keras.features.encoder import FieldEncoder
from fmfm_keras.features.fields import Categorical, MultiValued, Numeric, Timestamp
from fmfm_keras.features.holder import FieldInputs, encoder_of
from fmfm_keras.features.layout import FieldLayout
from fmfm_keras.features.schema import Schema

__all__ = [
    "Categorical",
    "FieldEncoder",
    "FieldInputs",
    "FieldLayout",
    "MultiValued",
    "Numeric",
    "Schema",
    "Timestamp",
    "encoder_of",
]
