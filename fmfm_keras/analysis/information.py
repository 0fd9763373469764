"""The mutual information of each pair of fields with the label."""

import itertools

import numpy as np
import pyarrow as pa

from fmfm_keras.core.layout import list_keys
from fmfm_keras.data import encoded
from fmfm_keras.features import FieldEncoder


def pair_information(encoder: FieldEncoder, table: pa.RecordBatch) -> np.ndarray:
    """`(fields, fields)`, in nats, for encoded rows. A list stands for its first item, a number for its half.

    Counting alone credits fields of many values with information that they lack, so what the same count
    gives for shuffled labels is taken off.
    """
    values = next(iter(encoded.labels_of(table, encoder.schema).values()))
    is_known = ~np.isnan(values)
    layout, features = encoder.layout, encoded.features_of(table.filter(is_known), encoder.layout)
    ids = {spec.number: features["ids"][:, i] for i, spec in enumerate(layout.singles)}
    ids |= {spec.number: features[list_keys(spec.number)[0]][:, 0] for spec in layout.lists}
    labels = values[is_known]
    if not encoder.schema.targets[0].is_probability:
        labels = labels > labels.mean()
    shuffled = np.random.default_rng(0).permutation(labels)
    information = np.zeros((len(ids), len(ids)))
    for f, g in itertools.combinations(ids, 2):
        cells = pa.array(ids[f].astype(np.int64) << 32 | ids[g]).dictionary_encode().indices.to_numpy()
        gain = _entropy_given(cells, shuffled) - _entropy_given(cells, labels)
        information[f, g] = information[g, f] = max(gain, 0)
    return information


def _entropy_given(cells: np.ndarray, labels: np.ndarray) -> float:
    rows, clicks = np.bincount(cells), np.bincount(cells, labels)
    return -sum(float(part @ np.log(np.maximum(part, 1e-12) / rows)) for part in (clicks, rows - clicks)) / len(cells)
