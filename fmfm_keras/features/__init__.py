"""What a column means: field kinds, the schema, vocabularies and the encoder."""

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
from fmfm_keras.features.model_metadata import encoder_of, input_layer_of, require_model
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
    "input_layer_of",
    "require_model",
]
