"""What an export holds of its training data, so that scoring with it can warn of columns that have changed."""

import dataclasses
from pathlib import Path

import numpy as np
import pyarrow.compute as pc

from fmfm_keras.features import FieldEncoder
from fmfm_keras.features.drift import DriftWatch
from fmfm_keras.features.vocabulary import Vocabulary

_FOLDER = "assets.extra/drift"
_MOST_TOKENS = 20_000  # as many as the check for drift compares new values with


def save_drift_reference(encoder: FieldEncoder, export: Path) -> None:
    """The encoder with only the first tokens of each field. They show how it is written, and keep the export small.

    A list keeps all, since its check goes by the share of its items that are known.
    """
    of_lists = {encoder.schema.vocabulary_names[spec.name] for spec in encoder.layout.lists}
    vocabularies = {name: own if name in of_lists else _shortened(own) for name, own in encoder.vocabularies.items()}
    FieldEncoder(encoder.schema, vocabularies, encoder.totals, encoder.conventions).save(export / _FOLDER)


def drift_watch_of(export: Path) -> DriftWatch | None:
    """None for an export of version 0.3.0 or earlier."""
    return DriftWatch(FieldEncoder.load(export / _FOLDER)) if (export / _FOLDER).exists() else None


def _shortened(vocabulary: Vocabulary) -> Vocabulary:
    """The shares of the unknown and the missing values stay as they were."""
    vocabulary = dataclasses.replace(vocabulary, count_table=None)
    if vocabulary.tokens is None or len(vocabulary.tokens) <= _MOST_TOKENS:
        return vocabulary
    is_missing = np.asarray(pc.equal(vocabulary.tokens, ""), bool)
    is_kept = is_missing | (np.arange(len(is_missing)) < _MOST_TOKENS)
    counts = vocabulary.counts[1:].copy()
    counts[np.argmin(is_missing)] += counts[~is_kept].sum()  # the first real token stands in for those left out
    return dataclasses.replace(
        vocabulary,
        counts=np.concatenate([vocabulary.counts[:1], counts[is_kept]]),
        tokens=vocabulary.tokens.filter(is_kept),
    )
