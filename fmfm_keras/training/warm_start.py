"""A copy of a trained model on grown vocabularies, and with any fields that were added.

`start.WarmStart` calls this, and sets the learning rate and the penalty of a warm start.
"""

from collections.abc import Callable

import keras
import numpy as np
import pyarrow.compute as pc

from fmfm_keras.core.layout import Features, FieldLayout, list_keys
from fmfm_keras.core.protocol import Growth
from fmfm_keras.core.walk import walk
from fmfm_keras.features import FieldEncoder, FieldInputs, encoder_of, input_layer_of
from fmfm_keras.features.buckets import FIRST_BUCKET
from fmfm_keras.features.vocabulary import Vocabulary
from fmfm_keras.layers.base import BaseLayer
from fmfm_keras.layers.table_layer import TableLayer
from fmfm_keras.models.click_model import ClickModel
from fmfm_keras.models.copying import LayerCopies
from fmfm_keras.models.replaying import Replay
from fmfm_keras.models.wiring import Outputs
from fmfm_keras.runtime import tf

_PROBE_ROWS = 256
_PROBE_LENGTH = 2  # of a list

_CANNOT_ADD = (
    "A warm start cannot add a field to this model and keep its predictions. It can where each layer takes all the "
    "features or all the embeddings, as those of the builders do. Train a new model, with pretrained= for its tables."
)

type CopyLayer = Callable[[keras.layers.Layer], keras.layers.Layer]


def growth_between(old: FieldEncoder, new: FieldEncoder) -> Growth:
    return Growth(old.layout, new.layout, tuple(map(_old_ids, old.vocabularies.values(), new.vocabularies.values())))


def carried_over(model: keras.Model, encoder: FieldEncoder) -> keras.Model:
    """The model on `encoder`, which extends its own. A new token starts as "unknown", which it was so far."""
    old = encoder_of(model)
    growth = growth_between(old, encoder)
    new_features, old_features = _probe(growth)
    copies = LayerCopies(growth, _own_embeddings(model, growth))

    def copy(layer: keras.layers.Layer) -> keras.layers.Layer:
        if not isinstance(layer, keras.layers.Layer):  # an op, such as a slice
            return layer
        return copies.copy(layer, encoder=encoder) if isinstance(layer, FieldInputs) else copies.copy(layer)

    inputs, outputs = _with_added_fields(model, encoder, copy) if growth.added else _cloned(model, copy)
    copies.hand_over_weights()
    grown = ClickModel.like(model, inputs, outputs)
    if not _agree(grown, new_features, model, old_features):
        if growth.added:
            raise ValueError(_CANNOT_ADD)
        suspects = [layer.name for layer in walk(model) if layer.weights and _may_hold_rows(layer, growth)]
        raise ValueError(
            f"A warm start cannot carry {', '.join(map(repr, suspects[:5])) or 'this model'} over to the new tokens. "
            "Look ids up with fk.layers.FieldEmbedding(encoder), or with one keras.layers.Embedding for each field's "
            'ids as they are: Embedding(size, dim)(features["item"]).'
        )
    for table in walk(grown, TableLayer):
        if table.layout == encoder.layout:
            _silence_new_numbers(table, old, encoder)
    return grown


def _silence_new_numbers(table: TableLayer, old: FieldEncoder, new: FieldEncoder) -> None:
    """A scaled number or a coordinate that never varied was 0 to the model. Now that it varies, its weights are 0."""
    for number, (before, now) in enumerate(zip(old.vocabularies.values(), new.vocabularies.values())):
        if now.intervals and now.deviation and not before.deviation:
            table.tables.write(
                number, slice(FIRST_BUCKET, FIRST_BUCKET + 1), np.zeros((1, table.lookup.widths[number]))
            )
    for spec in old.layout.vectors:
        scales = zip(old.vocabulary(spec.name).scales, new.vocabulary(spec.name).scales)
        is_new = np.array([now > 0 and before == 0 for before, now in scales])
        if table.field_weights and is_new.any():
            projection = table.field_weights.projection_of(spec)
            projection.assign(np.where(is_new[:, None], 0, projection.numpy()))


def _cloned(model: keras.Model, copy: CopyLayer) -> tuple[Features, Outputs]:
    clone = keras.models.clone_model(model, clone_function=copy, recursive=True)
    return clone.input, clone.output


def _with_added_fields(model: keras.Model, encoder: FieldEncoder, copy: CopyLayer) -> tuple[Features, Outputs]:
    inputs = encoder.layout.inputs()
    try:
        return inputs, Replay(model, copy(input_layer_of(model))(inputs), copy).twins_of(model.output)
    except (LookupError, TypeError, ValueError) as error:
        raise ValueError(_CANNOT_ADD) from error


def _own_embeddings(model: keras.Model, growth: Growth) -> dict[keras.layers.Layer, int]:
    """The Embedding layers that read ids as they are, each with their vocabulary."""
    found, layout = {}, growth.old
    # Each vocabulary's ids are all 1 in one probe and all 0 in the others, so what a layer gets shows what it reads.
    probes = [
        _features(layout, [np.full(1, v == own, int) for v in range(len(layout.sizes))])
        for own in range(len(layout.sizes))
    ]
    batch = {key: np.concatenate([probe[key] for probe in probes]) for key in probes[0]}
    for layer in model.layers:
        if type(layer) is keras.layers.Embedding and len(layer.weights) == 1:
            read = np.asarray(_inputs_of(model, layer)(batch)).reshape(len(probes), -1)
            (own,) = np.nonzero(read.any(axis=1))
            if len(own) == 1 and np.all(read[own] == 1) and layer.input_dim >= layout.sizes[own[0]]:
                found[layer] = int(own[0])
    return found


def _inputs_of(model: keras.Model, layer: keras.layers.Layer) -> keras.Function:
    """From the model's features to the layer's input. The model's own outputs keep every input connected."""
    function = keras.Function(model.input, [layer.input, *model.inputs])
    return lambda features: function({key: tf.constant(value) for key, value in features.items()})[0]


def _old_ids(old: Vocabulary, new: Vocabulary) -> np.ndarray:
    if new.tokens is not None:
        return np.concatenate([[0], pc.index_in(new.tokens, old.tokens).fill_null(-1).to_numpy() + 1])
    ids = np.arange(len(new))
    if new.missing:
        ids[new.missing] = old.missing
    if new.edges and not old.edges:  # a number that had never varied
        ids[FIRST_BUCKET:] = old.intervals[0]
    return ids


def _probe(growth: Growth) -> tuple[dict[str, np.ndarray], dict[str, np.ndarray]]:
    """Some examples with many new tokens, as the new and as the old encoder would encode them."""
    random, new_ids = np.random.default_rng(0), []
    for old_ids in growth.old_ids:
        new_tokens = random.choice(np.flatnonzero(old_ids == 0), _PROBE_ROWS)
        kept = random.choice(np.flatnonzero(old_ids == np.arange(len(old_ids))), _PROBE_ROWS)
        new_ids.append(np.where(random.random(_PROBE_ROWS) < 0.5, new_tokens, kept))
    as_before = [old_ids[ids] for old_ids, ids in zip(growth.old_ids, new_ids)]
    new_ids += [random.integers(size, size=_PROBE_ROWS) for size in growth.new.sizes[len(new_ids) :]]
    return _features(growth.new, new_ids), _features(growth.old, as_before)


def _features(layout: FieldLayout, ids: list[np.ndarray]) -> dict[str, np.ndarray]:
    """A batch in which each field has the `ids` of its vocabulary, with values of 1."""
    shapes = {spec.key: (len(ids[0]), spec.width or _PROBE_LENGTH) for spec in layout.input_specs}
    features = {spec.key: np.ones(shapes[spec.key], spec.dtype) for spec in layout.input_specs}
    for column, spec in enumerate(layout.singles):
        features["ids"][:, column] = ids[spec.vocabulary]
    for spec in layout.lists:
        features[list_keys(spec.number)[0]][:] = ids[spec.vocabulary][:, None]
    return features


def _agree(grown: keras.Model, new: dict[str, np.ndarray], model: keras.Model, old: dict[str, np.ndarray]) -> bool:
    expected = keras.tree.flatten(model(old, training=False))
    try:
        found = keras.tree.flatten(grown(new, training=False))
    except tf.errors.InvalidArgumentError:  # an id past the end of a table
        return False
    return all(
        np.allclose(a, b, rtol=0, atol=1e-5 * np.nanmax(np.abs(b), initial=1), equal_nan=True)
        for a, b in zip(found, expected)
    )


def _may_hold_rows(layer: keras.layers.Layer, growth: Growth) -> bool:
    """Whether the layer could be the one that did not grow."""
    if isinstance(layer, BaseLayer):  # only a table that was not built on the encoder
        return bool(layer.numbers_per_example()) and layer.grown_config(growth) == layer.get_config()
    return not isinstance(layer, keras.Model | keras.layers.Dense)
