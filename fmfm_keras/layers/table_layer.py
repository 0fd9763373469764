"""What the layers that own a row for each feature share."""

from collections.abc import Mapping, MutableMapping, Sequence
from dataclasses import replace
from typing import Any, ClassVar

import keras
import numpy as np
from keras import ops

from fmfm_keras import limits
from fmfm_keras.core import backend, tensorflow_only
from fmfm_keras.core.layout import Features, FieldLayout, Fields, FieldSpec
from fmfm_keras.core.protocol import Growth
from fmfm_keras.core.walk import sublayers
from fmfm_keras.embedding import regularization
from fmfm_keras.embedding.lookup import Embeddings, Gather, Lookup, Reading, scaled
from fmfm_keras.embedding.penalty import RowPenalty
from fmfm_keras.embedding.tables import Tables, read_rows
from fmfm_keras.layers.base import BaseLayer, Config, Constraint, Initializer, Regularizer
from fmfm_keras.layers.field_weights import FieldRows, FieldWeights
from fmfm_keras.layers.inputs import Shape
from fmfm_keras.tensor import Tensor

type Dims = int | Sequence[int] | Mapping[str, int]

_COPIES_IN_TRAINING = 3  # the table, and Adam's two moments


class TableLayer(BaseLayer):
    """Looks up the features' rows, touching no others. See `FieldEmbedding` for the arguments.

    Attributes:
        layout: The fields.
        tables: The weights, one for each width of row. A row is a feature's `vectors` vectors.
        field_weights: The further weights of vectors and histories, if there are any such fields.
    """

    pools_lists: ClassVar[bool] = True
    attends: ClassVar[bool] = True
    """Whether a history is pooled by attention. Otherwise it is read as any list."""

    def __init__(
        self,
        fields: Fields,
        embedding_dim: Dims,
        vectors: int = 1,
        *,
        l2: float = 0.0,
        dropout: float = 0.0,
        embeddings_initializer: Initializer = "uniform",
        embeddings_regularizer: Regularizer = None,
        embeddings_constraint: Constraint = None,
        frozen: Sequence[str] = (),
        seed: int | None = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs | {"autocast": False})
        if not (l2 >= 0 and 0 <= dropout < 1):
            raise ValueError(f"l2 must be 0 or more and dropout in [0, 1), got l2={l2} and dropout={dropout}.")
        self.layout = FieldLayout.of(fields)
        self.dims = _field_dims(self.layout, embedding_dim)
        self.l2, self.dropout, self.seed = l2, dropout, seed
        self.frozen = tuple(frozen)
        if not set(frozen) <= set(self.layout.names):
            raise ValueError(f"frozen takes a list of the fields {self.layout.names}, got {frozen!r}.")
        self.embeddings_initializer = keras.initializers.get(embeddings_initializer)
        self.embeddings_regularizer = keras.regularizers.get(embeddings_regularizer)
        self.embeddings_constraint = keras.constraints.get(embeddings_constraint)
        self.seed_generator = keras.random.SeedGenerator(seed)
        self.field_weights: FieldWeights | None = None
        by_vocabulary = {spec.vocabulary: dim for spec, dim in zip(self.layout.fields, self.dims)}
        self.lookup = Lookup(self.layout, [vectors * dim for _, dim in sorted(by_vocabulary.items())])
        self._require_memory(1 if isinstance(fields, dict) else _COPIES_IN_TRAINING)  # a loaded model may only predict
        self.penalty = RowPenalty(self.lookup, is_used=bool(l2))
        if backend.IS_TENSORFLOW and self.layout.lists:  # XLA would compile anew for each length of a list
            self.supports_jit = False

    def _require_memory(self, copies: int) -> None:
        numbers = sum(width * rows for width, rows in self.lookup.table_rows.items())
        backend.require_device_memory(
            copies * numbers * np.dtype(self.variable_dtype).itemsize,
            f"{type(self).__name__}, with {numbers:,} weights for {sum(self.layout.sizes):,} features"
            + (" and the optimizer's state," if copies > 1 else ","),
            "Lower embedding_dim, cut the vocabularies with min_count, max_size or hash_buckets, "
            "or use fmfm in place of ffm: it keeps one vector a feature.",
        )
        if max(self.lookup.table_rows.values()) > limits.MAX_VOCABULARY:
            raise ValueError(f"A table takes at most {limits.MAX_VOCABULARY:,} rows. Cut the vocabularies.")

    def build(self, input_shape: Shape | Mapping[str, Shape] | None = None) -> None:
        shapes = input_shape if isinstance(input_shape, Mapping) else {"ids": input_shape or ()}
        count = len(self.layout.singles)
        if input_shape is not None and count and tuple(shapes.get("ids", ())[1:]) != (count,):
            raise ValueError(
                f"{type(self).__name__} takes the features of encoder.inputs(), or ids of shape (batch, {count}), "
                f'got {input_shape}. Write keras.Input(({count},), dtype="int32").'
            )
        variables = [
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
        self.tables = Tables(self.lookup, variables)
        if self.layout.vectors or self.layout.histories:
            start = keras.initializers.serialize(self.embeddings_initializer)
            self.field_weights = FieldWeights(
                self.layout, self.widths, self.attends, start, self.l2, self.variable_dtype
            )
            self.field_weights.trainable = self.trainable

    @property
    def widths(self) -> list[int]:
        """Of each field's rows."""
        return [self.lookup.widths[spec.vocabulary] for spec in self.layout.fields]

    @property
    def frozen_vocabularies(self) -> set[int]:
        return {spec.vocabulary for spec in self.layout.fields if spec.name in self.frozen}

    @property
    def unpooled_lists(self) -> list[FieldSpec]:
        return [spec for spec in self.layout.lists if not self._reading().pools(spec)]

    def call(self, features: Features | Tensor, training: bool = False) -> Embeddings:
        return self._embed_in_training(self._as_features(features)) if training else self.embed(features)

    def embed(self, features: Features | Tensor, checks_ids: bool = True) -> Embeddings:
        """The layer's output outside of training. Ids that come straight from its encoder need no check."""
        features = self._as_features(features)
        gathers = self.lookup.gathers(features, self.layout, self._reading(checks_ids))
        return self._output(gathers, self._scaled_rows(gathers), features)

    def _embed_in_training(self, features: Features) -> Embeddings:
        is_regularized = bool(self.l2 or self.dropout)
        packs_all_lists = not self.layout.lists or (not self.unpooled_lists and self.lookup.packs_lists)
        few_shapes = is_regularized and packs_all_lists and regularization.is_fused()
        gathers = self.lookup.gathers(features, self.layout, self._reading(few_shapes=few_shapes))
        gathers = self._with_nan_moved_to_loss(gathers)
        if not is_regularized:
            return self._output(gathers, self._scaled_rows(gathers), features)
        rows, penalty = regularization.regularized(
            [self.read(gather.width, gather.places) for gather in gathers],
            [ops.ones((), self.variable_dtype) if gather.scale is None else gather.scale for gather in gathers],
            [self.penalty.weights_at(gather) for gather in gathers],
            self.dropout,
            self.seed_generator,
            few_shapes,
        )
        if self.l2 and self.trainable:
            batch = ops.cast(ops.maximum(ops.shape(next(iter(features.values())))[0], 1), self.variable_dtype)
            self.add_loss(penalty * self.l2 * ops.cast(self.penalty.factor, self.variable_dtype) / batch)
        return self._output(gathers, rows, features)

    def _with_nan_moved_to_loss(self, gathers: Sequence[Gather]) -> list[Gather]:
        """An example with an id out of range reads zeros, and makes the loss NaN by a term that has no gradient.

        A NaN in the output would reach every weight of the model. This matters where the id raises no error.
        """
        masks = [ops.isnan(gather.scale) for gather in gathers]
        self.add_loss(ops.where(ops.any(ops.stack([ops.any(mask) for mask in masks])), np.nan, 0.0))
        return [
            replace(gather, scale=ops.where(mask, ops.zeros_like(gather.scale), gather.scale))
            for gather, mask in zip(gathers, masks)
        ]

    def _reading(self, checks_ids: bool = True, few_shapes: bool = False) -> Reading:
        return Reading(self.variable_dtype, checks_ids, few_shapes, self.pools_lists, not self.attends)

    def _scaled_rows(self, gathers: Sequence[Gather]) -> list[Tensor]:
        return [scaled(self.read(gather.width, gather.places), gather) for gather in gathers]

    def _output(self, gathers: Sequence[Gather], rows: Sequence[Tensor], features: Features) -> Embeddings:
        """The layer's output, from the scaled rows of the gathers."""
        if self.field_weights is None and self.pools_lists:
            return self.output_from_rows(self.lookup.assemble(gathers, rows))
        return self.output_from_fields(self.with_field_weights(self.lookup.by_field(gathers, rows), features), features)

    def field_rows(self, features: Features, layout: FieldLayout) -> FieldRows:
        """The rows of the fields of `layout`, whose ids come straight from an encoder."""
        gathers = self.lookup.gathers(features, layout, self._reading(checks_ids=False))
        return self.with_field_weights(self.lookup.by_field(gathers, self._scaled_rows(gathers)), features)

    def with_field_weights(self, rows: FieldRows, features: Features) -> FieldRows:
        return self.field_weights.applied(rows, features) if self.field_weights else rows

    def output_from_fields(self, rows: FieldRows, features: Features) -> Embeddings:
        listed = [rows[spec.number] for spec in self.layout.fields]
        if self.lookup.mixed:
            return self.output_from_rows(listed)
        return self.output_from_rows(ops.reshape(ops.concatenate(listed, axis=1), (-1, len(listed), self.widths[0])))

    def output_from_rows(self, embeddings: Embeddings) -> Embeddings:
        """The layer's output, from each field's row."""
        return keras.tree.map_structure(lambda x: ops.cast(x, self.compute_dtype), self._shaped(embeddings))

    def _shaped(self, embeddings: Any) -> Embeddings:
        return embeddings

    def _as_features(self, features: Features | Tensor) -> Features:
        """Those that the layer reads."""
        given = features if isinstance(features, dict) else {"ids": features}
        keys = ["values", *(spec.key for spec in self.layout.input_specs)]
        id_keys = {spec.key for spec in self.layout.input_specs if spec.holds_ids}
        return {key: as_ids(given[key], self) if key in id_keys else given[key] for key in keys if key in given}

    def compute_output_spec(self, features: Features | Tensor, training: bool = False) -> Embeddings:
        batch = next(iter(self._as_features(features).values())).shape[0]
        specs = [keras.KerasTensor((batch, *shape), self.compute_dtype) for shape in self._output_shapes()]
        return specs if len(specs) > 1 else specs[0]

    def _output_shapes(self) -> list[tuple[int | None, ...]]:
        """Of each output, without the batch."""
        raise NotImplementedError

    def read(self, width: int, places: Tensor) -> Tensor:
        rows = read_rows(self.tables.of_width(width), places)
        for vocabulary in self.frozen_vocabularies:
            if self.lookup.widths[vocabulary] == width:  # a row with no gradient stays as it is
                ids = ops.expand_dims(places, -1) - self.lookup.offsets[vocabulary]
                rows = ops.where((ids >= 0) & (ids < self.layout.sizes[vocabulary]), ops.stop_gradient(rows), rows)
        return rows

    # What it says of itself

    def flops(self, features: int = 0) -> int:
        if self.field_weights is None:
            return 0
        return self.field_weights.flops(max(features - len(self.dims), 0) // max(len(self.layout.histories), 1) + 1)

    def numbers_per_example(self) -> int:
        return sum(self.widths)

    def embedding_dims(self) -> dict[str, int]:
        return dict(zip(self.layout.names, self.dims))

    def grown_config(self, growth: Growth) -> Config:
        if self.layout != growth.old:
            return self.get_config()
        l2 = self.l2 * growth.old.rows / growth.new.rows  # the same pull on a feature of the same count
        # An added field takes the size of the field whose table it shares, or else the largest.
        by_vocabulary = {spec.vocabulary: dim for spec, dim in zip(self.layout.fields, self.dims)}
        dims = [by_vocabulary.get(spec.vocabulary, max(self.dims)) for spec in growth.new.fields]
        config = self.get_config() | {"fields": growth.new, "l2": l2}
        return config | ({"embedding_dim": dims} if len(set(dims)) > 1 else {})

    def hand_weights_to(self, copy: TableLayer, growth: Growth) -> None:
        if self.layout != growth.old:
            return super().hand_weights_to(copy, growth)
        copy.tables.set_rows(self._grown_rows(copy, growth))
        tables = {id(table) for table in (*self.tables, *copy.tables)}
        own, copied = ([each for each in layer.weights if id(each) not in tables] for layer in (self, copy))
        if not growth.added:
            for weight, twin in zip(own, copied, strict=True):
                twin.assign(weight)
        elif copy.field_weights:
            copy.field_weights.take_over(self.field_weights, silences_added=self.widths[0] == copy.widths[0])

    def _grown_rows(self, copy: TableLayer, growth: Growth) -> list[np.ndarray]:
        """An added field's rows are zeros, so that it adds nothing to any term."""
        kept = [rows[ids] for rows, ids in zip(self.tables.get_rows(), growth.old_ids)]
        added = list(zip(copy.layout.sizes, copy.lookup.widths))[len(kept) :]
        return kept + [np.zeros(shape, self.variable_dtype) for shape in added]

    # Saving

    def save_own_variables(self, store: MutableMapping[str, np.ndarray]) -> None:
        for i, weight in enumerate(self._own_weights()):
            store[str(i)] = tensorflow_only.without_copy(ops.convert_to_tensor(weight))  # since Keras copies it
        self.penalty.save(store)

    def load_own_variables(self, store: Mapping[str, np.ndarray]) -> None:
        for i, weight in enumerate(self._own_weights()):
            if i < len(self.tables) or str(i) in store:
                weight.assign(store[str(i)])
        self.penalty.load(store)

    def _own_weights(self) -> list[keras.Variable]:
        """The tables, then any weights that a subclass has added."""
        elsewhere = {id(weight) for layer in sublayers(self) for weight in layer.weights} | set(map(id, self.tables))
        return [*self.tables, *(weight for weight in self.weights if id(weight) not in elsewhere)]

    def get_config(self) -> Config:
        return super().get_config() | {
            "fields": self.layout.get_config(),
            "embedding_dim": self.dims[0] if len(set(self.dims)) == 1 else list(self.dims),
            "l2": self.l2,
            "dropout": self.dropout,
            "embeddings_initializer": keras.initializers.serialize(self.embeddings_initializer),
            "embeddings_regularizer": keras.regularizers.serialize(self.embeddings_regularizer),
            "embeddings_constraint": keras.constraints.serialize(self.embeddings_constraint),
            "frozen": list(self.frozen),
            "seed": self.seed,
        }


def as_ids(ids: Tensor, layer: keras.layers.Layer) -> Tensor:
    dtype = keras.backend.standardize_dtype(ids.dtype)
    if not keras.backend.is_int_dtype(dtype):
        raise ValueError(
            f"{type(layer).__name__} takes integer ids, got {dtype}, which rounds large ones. "
            'Write keras.Input(shape, dtype="int32").'
        )
    return ids if dtype == "int64" else ops.cast(ids, backend.index_dtype())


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
