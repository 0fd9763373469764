"""`embeddings`: a field's vectors by token."""

import keras
import numpy as np
import pyarrow as pa

from fmfm_keras.core.walk import walk
from fmfm_keras.features import FieldEncoder, encoder_of
from fmfm_keras.layers.table_layer import TableLayer


def embeddings(model: keras.Model, field: str) -> pa.Table:
    """A field's embeddings, as an Arrow table of `token` and `vector`. `train` takes such a table as `pretrained=`.

    For FFM a token's vector holds those for all other fields, and for a blend those of all its members.
    """
    encoder = encoder_of(model)
    tokens, number = tokens_of(encoder, field), vocabulary_number(encoder, field)
    by_table = [np.concatenate([rows for _, rows in table.tables.chunks(number)]) for table in embedding_tables(model)]
    vectors = np.hstack(by_table, dtype=np.float32)[1:]  # without "unknown"
    return pa.table({"token": tokens, "vector": pa.FixedSizeListArray.from_arrays(vectors.ravel(), vectors.shape[1])})


def tokens_of(encoder: FieldEncoder, field: str) -> pa.Array:
    if (tokens := encoder.vocabulary(field).tokens) is None:
        raise ValueError(
            f'"{field}" has no tokens, so it has no vector for each. Declare it as fk.Categorical("{field}"), '
            "without hash_buckets."
        )
    return tokens


def vocabulary_number(encoder: FieldEncoder, field: str) -> int:
    return encoder.layout.fields[encoder.layout.names.index(field)].vocabulary


def embedding_tables(model: keras.Model) -> list[TableLayer]:
    """The layers that hold an embedding for each feature of the model's encoder."""
    layout = encoder_of(model).layout
    tables = [layer for layer in walk(model, TableLayer) if layer.embedding_dims() and layer.layout == layout]
    if not tables:
        raise ValueError(f'"{model.name}" has no embeddings. Use a model with a FieldEmbedding, such as "fmfm".')
    return tables
