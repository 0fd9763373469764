"""What the layers that own a row for each feature share."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from fmfm_keras import allocator, limits
from fmfm_keras.features.layout import Features, FieldLayout
from fmfm_keras.layers import noise
from fmfm_keras.layers.base import Tensor
from fmfm_keras.layers.lookup import Lookup, Read, batch_size
from fmfm_keras.layers.penalty import Penalty

Dims = int | Sequence[int] | Mapping[str, int]

_CHUNK_ROWS = 1 << 15
_COPIES_IN_TRAINING = 3  # the table, and Adam's two moments


class TableLayer(keras.layers.Layer):
    """Looks up the features' rows, touching no others. See `FieldEmbedding` for the arguments.

    Attributes:
        layout: The fields.
        tables: The weights, one for each width of row. A row is a feature's `vectors` vectors.
    """

    lookup_type = Lookup

    def __init__(
        self,
        fields: Any,
        embedding_dim: Dims,
        vectors: int = 1,
        *,
        l2: float = 0.0,
        dropout: float = 0.0,
        embeddings_initializer: Any = "uniform",
        embeddings_regularizer: Any = None,
        embeddings_constraint: Any = None,
        seed: int | None = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs | {"autocast": False})
        if not (l2 >= 0 and 0 <= dropout < 1):
            raise ValueError(f"l2 must be 0 or more and dropout in [0, 1), got l2={l2} and dropout={dropout}.")
        self.layout = FieldLayout.of(fields)
        self.dims = _field_dims(self.layout, embedding_dim)
        self.dropout, self.seed = dropout, seed
        self.embeddings_initializer = keras.initializers.get(embeddings_initializer)
        self.embeddings_regularizer = keras.regularizers.get(embeddings_regularizer)
        self.embeddings_constraint = keras.constraints.get(embeddings_constraint)
        self.seed_generator = keras.random.SeedGenerator(seed)
        by_vocabulary = {spec.vocabulary: dim for spec, dim in zip(self.layout.fields, self.dims)}
        self.lookup = self.lookup_type(self.layout, [vectors * dim for _, dim in sorted(by_vocabulary.items())])
        self._require_memory(1 if isinstance(fields, dict) else _COPIES_IN_TRAINING)  # a loaded model may only predict
        self._penalty = Penalty(l2, self.lookup)

    @property
    def l2(self) -> float:
        """Unless it began as 0, it may be changed while the model trains."""
        return self._penalty.l2

    @l2.setter
    def l2(self, l2: float) -> None:
        self._penalty.l2 = l2
        self.scale_penalty(1)

    def scale_penalty(self, times: float) -> None:
        """Train with so many times `l2` from now on. A saved layer keeps `l2` itself."""
        self._penalty.factor.assign(times * self.l2)

    def numbers_a_row(self) -> int:
        return sum(self.lookup.widths[spec.vocabulary] for spec in self.layout.fields)

    def _shaped(self, embeddings: Any) -> Any:
        return embeddings

    def _require_memory(self, copies: int) -> None:
        numbers = sum(width * rows for width, rows in self.lookup.table_rows.items())
        limits.require_memory(
            copies * numbers * np.dtype(self.variable_dtype).itemsize,
            f"{type(self).__name__}, with {numbers:,} weights for {sum(self.layout.sizes):,} features"
            + (" and the optimizer's state," if copies > 1 else ","),
            "Lower embedding_dim, cut the vocabularies with min_count, max_size or hash_buckets, "
            "or use fmfm in place of ffm: it keeps one vector a feature.",
        )
        if max(self.lookup.table_rows.values()) > limits.MAX_VOCABULARY:
            raise ValueError(f"A table takes at most {limits.MAX_VOCABULARY:,} rows. Cut the vocabularies.")

    def build(self, input_shape: Any = None) -> None:
        shapes = input_shape if isinstance(input_shape, dict) else {"ids": input_shape}
        count = len(self.layout.singles)
        if input_shape is not None and count and tuple(shapes.get("ids", ())[1:]) != (count,):
            raise ValueError(
                f"{type(self).__name__} takes the features of encoder.inputs(), or ids of shape (batch, {count}), "
                f'got {input_shape}. Write keras.Input(({count},), dtype="int32").'
            )
        self.tables = [
            self.add_weight(
                name=f"table{width}",
                shape=(rows, width),
                initializer=self.embeddings_initializer,
                regularizer=self.embeddings_regularizer,
                constraint=self.embeddings_constraint,
                autocast=False,
            )
            for width, rows in self.lookup.table_rows.items()
        ]

    def _table(self, width: int) -> tf.Variable:
        return self.tables[list(self.lookup.table_rows).index(width)].value

    def read(self, width: int, places: Tensor) -> Tensor:
        # ops.take would read the whole variable, which makes every update copy it.
        return tf.gather(self._table(width), places)

    def chunks(self, vocabulary: int) -> Iterator[tuple[slice, np.ndarray]]:
        """A vocabulary's ids and their rows, a few at a time."""
        size, offset = self.layout.sizes[vocabulary], self.lookup.offsets[vocabulary]
        for start in range(0, size, _CHUNK_ROWS):
            ids = slice(start, min(start + _CHUNK_ROWS, size))
            yield ids, self.read(self.lookup.widths[vocabulary], tf.range(ids.start, ids.stop) + offset).numpy()

    def write(self, vocabulary: int, ids: slice, rows: np.ndarray) -> None:
        places = tf.range(ids.start, ids.stop) + self.lookup.offsets[vocabulary]
        self._table(rows.shape[1]).scatter_update(tf.IndexedSlices(tf.cast(rows, self.variable_dtype), places))

    def embed(self, features: Features, layout: FieldLayout, read: Read, check: bool = False) -> Any:
        """The layer's output for the fields of `layout`, with the rows that `read` gives."""
        return self.finish(self.lookup.embed(as_features(features, self), layout, read, self.variable_dtype, check))

    def finish(self, embeddings: Any) -> Any:
        """The layer's output, from each field's row."""
        return keras.tree.map_structure(lambda x: tf.cast(x, self.compute_dtype), self._shaped(embeddings))

    def call(self, features: Features | Tensor, training: bool = False) -> Any:
        allocator.keep_freed_memory()
        features = as_features(features, self)
        if not training or not (self.l2 or self.dropout):
            return self.embed(features, self.layout, self.read, check=True)
        groups = [
            group.filled() for group in self.lookup.groups(features, self.layout, self.variable_dtype, check=True)
        ]
        rows, penalty = noise.regularize(
            [self.read(group.width, group.places) for group in groups],
            [group.scale for group in groups],
            [self._penalty.at(group) for group in groups],
            noise.draw_seeds(len(groups), self.seed_generator),
            self.dropout,
        )
        if self.l2 and self.trainable:
            factor = self._penalty.factor / tf.cast(tf.maximum(batch_size(features), 1), tf.float64)
            self.add_loss(penalty * tf.cast(factor, self.variable_dtype))
        return self.finish(self.lookup.assemble(groups, rows, features))

    def compute_output_spec(self, features: Any, training: bool = False) -> Any:
        batch = keras.tree.flatten(as_features(features, self))[0].shape[0]
        shapes = self._output_shapes()
        specs = [keras.KerasTensor((batch, *shape), self.compute_dtype) for shape in shapes]
        return specs if len(specs) > 1 else specs[0]

    def _output_shapes(self) -> list[tuple[int | None, ...]]:
        """Of each output, without the batch."""
        raise NotImplementedError

    def get_rows(self) -> list[np.ndarray]:
        """For each vocabulary, the row of each of its ids."""
        return self.lookup.split({table.shape[1]: table.numpy() for table in self.tables})

    def set_rows(self, rows: Sequence[np.ndarray]) -> None:
        for table, values in zip(self.tables, self.lookup.join(rows).values()):
            table.assign(values)

    def save_own_variables(self, store: Any) -> None:
        for i, table in enumerate(self.tables):
            store[str(i)] = table.numpy()
        for width, weights in self._penalty.arrays.items():
            store[f"penalty{width}"] = weights

    def load_own_variables(self, store: Any) -> None:
        for i, table in enumerate(self.tables):
            table.assign(store[str(i)])
        keys = {width: f"penalty{width}" for width in self.lookup.table_rows}
        if set(keys.values()) <= set(store.keys()):
            self._penalty.set_weights({width: np.array(store[key]) for width, key in keys.items()})

    def get_config(self) -> dict[str, Any]:
        return super().get_config() | {
            "fields": self.layout.get_config(),
            "embedding_dim": self.dims[0] if len(set(self.dims)) == 1 else list(self.dims),
            "l2": self.l2,
            "dropout": self.dropout,
            "embeddings_initializer": keras.initializers.serialize(self.embeddings_initializer),
            "embeddings_regularizer": keras.regularizers.serialize(self.embeddings_regularizer),
            "embeddings_constraint": keras.constraints.serialize(self.embeddings_constraint),
            "seed": self.seed,
        }


def tables_of(model: keras.Model) -> list[TableLayer]:
    return [layer for layer in model.layers if isinstance(layer, TableLayer)]


def numbers_a_row(model: keras.Model) -> int:
    """In the largest tensors, for one row of the data. It decides how many rows make a good batch."""
    return max(sum(layer.numbers_a_row() for layer in tables_of(model)), 1)


def as_features(features: Features | Tensor, layer: keras.layers.Layer) -> Features:
    features = features if isinstance(features, dict) else {"ids": features}
    for key, ids in features.items():
        if key.endswith("ids") and not keras.backend.is_int_dtype(ids.dtype):
            raise ValueError(
                f"{type(layer).__name__} takes integer ids, got {ids.dtype}, which rounds large ones. "
                'Write keras.Input(shape, dtype="int32").'
            )
    return {
        key: value if not key.endswith("ids") or "64" in str(value.dtype) else keras.ops.cast(value, "int32")
        for key, value in features.items()
    }


def _field_dims(layout: FieldLayout, dims: Dims) -> tuple[int, ...]:
    names = layout.names
    if isinstance(dims, Mapping):
        # A timestamp's name stands for both its fields.
        keys = [name if name in dims else name.removesuffix("_weekday").removesuffix("_hour") for name in names]
        if set(keys) != set(dims):
            raise ValueError(f"embedding_dim needs a size for each of the fields {names}, got {list(dims)}.")
        dims = [dims[key] for key in keys]
    sizes = list(dims) if isinstance(dims, Sequence | np.ndarray) else [dims] * len(names)
    if len(sizes) != len(names) or not all(isinstance(size, int | np.integer) and size > 0 for size in sizes):
        raise ValueError(f"embedding_dim takes one positive size, or one for each of {len(names)} fields, got {dims}.")
    first: dict[int, int] = {}
    for spec in layout.fields:
        other = first.setdefault(spec.vocabulary, spec.number)
        if sizes[other] != sizes[spec.number]:
            raise ValueError(f'"{spec.name}" and "{names[other]}" share a table, so give them one embedding size.')
    return tuple(map(int, sizes))
