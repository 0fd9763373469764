"""`explain`: the logit, split into the bias, fields and pairs of fields."""

from collections.abc import Callable
from dataclasses import dataclass

import keras
import numpy as np
import pyarrow as pa

from fmfm_keras import limits
from fmfm_keras.core.layout import Features, FieldLayout
from fmfm_keras.data import encoded
from fmfm_keras.data.pipeline import feature_spec
from fmfm_keras.embedding.lookup import Embeddings
from fmfm_keras.features import encoder_of
from fmfm_keras.layers.table_layer import TableLayer
from fmfm_keras.models.structure import Structure, structures_of
from fmfm_keras.runtime import require_tensorflow_backend, tf
from fmfm_keras.scoring.predictors import encoded_tables
from fmfm_keras.scoring.scored import rows_at_once
from fmfm_keras.sources import Source, not_empty
from fmfm_keras.tensor import Tensor

type Splitter = Callable[[Features], Tensor]


@dataclass(frozen=True)
class Explanation:
    """Each row's logit is `bias`, plus its row of `fields`, plus its row of `pairs`.

    The tables are Arrow's: `.to_pandas()` and `.to_pylist()` convert them.

    Attributes:
        bias: The logit of an average row of the training data.
        fields: A column for each field: what its value adds by itself.
        pairs: A column "f × g" for each pair: what the two values add together, beyond that.
        field_importance: "field" and "importance", the mean size of its share, largest first.
        pair_importance: "first", "second" and "importance", likewise.
    """

    bias: float
    fields: pa.Table
    pairs: pa.Table
    field_importance: pa.Table
    pair_importance: pa.Table


def explain(model: keras.Model, source: Source, *, per_row: bool = True) -> Explanation | dict[str, Explanation]:
    """Split the logit of each row exactly, or for a number the prediction itself. It needs no label column.

    Args:
        model: An `lr`, `poly2`, `fm`, `ffm`, `fwfm`, `fvfm` or `fmfm`.
        source: The rows.
        per_row: False leaves `fields` and `pairs` empty, so that the importances take no memory for each row.

    Returns:
        An `Explanation`. For several labels, a dict with one for each.
    """
    require_tensorflow_backend("fk.explain", "save the model and explain it in a process that has")
    if (structures := structures_of(model)) is None:
        raise ValueError(
            f'The logit of "{model.name}" is no sum over fields and pairs, so it has no exact split. explain takes '
            "lr, poly2, fm, ffm, fwfm, fvfm, and fmfm without activation or order=3. fk.importance takes any model."
        )
    encoder = encoder_of(model)
    explainers = {label: _Explainer(structure, encoder.layout, per_row) for label, structure in structures.items()}
    shares_per_row = sum(explainer.shares_per_row for explainer in explainers.values())
    tables, rows = encoded_tables(encoder, not_empty(encoder.read(source, labelled=False), source)), 0
    for table in encoded.rebatch(tables, rows_at_once(shares_per_row)):
        rows += len(table)
        if per_row:
            limits.require_memory(2 * 4 * rows * shares_per_row, "A share for every row", "Pass per_row=False.")
        features = encoded.as_tensors(encoded.features_of(table, encoder.layout))
        for explainer in explainers.values():
            explainer.add(features)
    found = {label: explainer.explanation(rows) for label, explainer in explainers.items()}
    return found if len(found) > 1 else found.popitem()[1]


class _Explainer:
    """Collects the shares of one label's logit."""

    def __init__(self, structure: Structure, layout: FieldLayout, per_row: bool) -> None:
        self._names, self._per_row = layout.names, per_row
        pair_layer = structure.pairs or structure.crosses
        self._pairs = [(self._names[f], self._names[g]) for f, g in pair_layer.field_pairs] if pair_layer else []
        self.shares_per_row = len(self._names) + len(self._pairs)
        self._offset, self._unit = structure.head.units
        self._bias, split = _splitter(structure, layout)
        self._split = tf.function(split, autograph=False).get_concrete_function(feature_spec(layout))
        self._kept, self._sizes = [np.zeros((self.shares_per_row, 0), np.float32)], np.zeros(self.shares_per_row)

    def add(self, features: Features) -> None:
        shares = self._unit * self._split(features).numpy()  # (fields + pairs, batch)
        self._sizes += np.abs(shares).sum(axis=1, dtype=np.float64)
        if self._per_row:
            self._kept.append(shares)

    def explanation(self, rows: int) -> Explanation:
        columns, sizes, count = list(np.concatenate(self._kept, axis=1)), self._sizes / rows, len(self._names)
        firsts, seconds = (pa.array([pair[i] for pair in self._pairs], pa.string()) for i in (0, 1))
        largest_first = [("importance", "descending")]
        return Explanation(
            self._offset + self._unit * self._bias,
            pa.table(columns[:count], self._names),
            pa.table(columns[count:], [f"{f} × {g}" for f, g in self._pairs]),
            pa.table({"field": self._names, "importance": sizes[:count]}).sort_by(largest_first),
            pa.table({"first": firsts, "second": seconds, "importance": sizes[count:]}).sort_by(largest_first),
        )


def _splitter(structure: Structure, layout: FieldLayout) -> tuple[float, Splitter]:
    """The bias, and a function that gives the `(fields + pairs, batch)` shares.

    An embedding is its field's mean μ plus a deviation u. A pair's score is bilinear, so it falls into a constant,
    a term in each u alone, which is that field's, and a term in both. Without this, a pair would be credited with
    what one of its fields does by itself.
    """
    embedding, weights, pairs = structure.embedding, structure.feature_linear, structure.pairs
    bias = float(structure.head.bias[0])
    if weights:
        mean_weights = _mean_rows(weights, layout)
        bias += float(tf.reduce_sum(mean_weights))
    if embedding:
        means = embedding.output_from_rows(_mean_rows(embedding, layout))
        with tf.GradientTape() as tape:
            tape.watch(means)
            at_mean = tf.add_n([term(means) for term in (structure.field_linear, pairs) if term])
        slopes = tf.nest.map_structure(tf.convert_to_tensor, tape.gradient(at_mean, means))
        bias += float(at_mean[0, 0])

    def split(features: Features) -> Tensor:
        own = []
        if weights:
            rows = weights.field_rows(features, layout)
            own.append(_by_field(tf.stack([rows[spec.number] for spec in layout.fields], 1) - mean_weights))
        if embedding:
            deviations = tf.nest.map_structure(tf.subtract, embedding(features), means)
            own.append(_by_field(tf.nest.map_structure(tf.multiply, deviations, slopes)))
        shares = [sum(own) if own else tf.zeros((tf.shape(tf.nest.flatten(features)[0])[0], len(layout.fields)))]
        if pairs:
            shares.append(tf.cast(pairs.pair_scores(deviations), tf.float32))
        if structure.crosses:
            shares.append(tf.cast(structure.crosses.pair_scores(features), tf.float32))
        return tf.transpose(tf.concat(shares, 1))

    return bias, split


def _mean_rows(layer: TableLayer, layout: FieldLayout) -> Embeddings:
    """Each field's mean row in training, shaped as a batch of one. Lists and valued fields count from zero."""
    assert layout.counts is not None
    means = []
    for spec in layout.fields:
        counts = layout.counts[spec.vocabulary]
        shares = counts / counts.sum() if spec.plain else np.zeros_like(counts)
        mean = sum(shares[ids] @ rows for ids, rows in layer.tables.chunks(spec.vocabulary))
        means.append(tf.constant(mean, layer.dtype)[None])
    return means if layer.lookup.mixed else tf.stack(means, 1)


def _by_field(x: Embeddings) -> Tensor:
    """`(batch, fields)`: the sum of each field's numbers."""
    if isinstance(x, list):
        return tf.cast(tf.stack([tf.reduce_sum(part, 1) for part in x], 1), tf.float32)
    return tf.cast(tf.reduce_sum(x, list(range(2, len(x.shape)))), tf.float32)
