"""What a column means: field kinds, the schema, vocabularies and the encoder."""

from fmfm_keras.features.carrying import encoder_of, holder_of, require_model
from fmfm_keras.features.encoder import FieldEncoder, FieldInputs
from fmfm_keras.features.kinds import (
    Categorical,
    Counts,
    Encoded,
    Field,
    History,
    MultiValued,
    Numeric,
    Timestamp,
    Vector,
)
from fmfm_keras.features.labels import Label
from fmfm_keras.features.schema import Schema

__all__ = [
    "Categorical",
    "Counts",
    "Encoded",
    "Field",
    "FieldEncoder",
    "FieldInputs",
    "History",
    "Label",
    "MultiValued",
    "Numeric",
    "Schema",
    "Timestamp",
    "Vector",
    "encoder_of",
    "holder_of",
    "require_model",
]
