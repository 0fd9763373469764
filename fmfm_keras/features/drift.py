"""Warns of columns whose values are clearly not those that the model was trained on."""

import dataclasses
from collections.abc import Iterable, Iterator, Sequence

import numpy as np
import pyarrow.compute as pc

from fmfm_keras.errors import UnknownValuesWarning, warn
from fmfm_keras.features.encoder import FieldEncoder
from fmfm_keras.features.kinds import Field
from fmfm_keras.features.kinds.drift import COMPARED_TOKENS, FEWEST_VALUES
from fmfm_keras.features.vocabulary import Vocabulary
from fmfm_keras.sources import Batch
from fmfm_keras.sources.row_sample import RowSample

_SAMPLE_ROWS = 2_000


class DriftWatch:
    """Keeps a sample of the batches that pass, and compares it with the encoder's training data at the end."""

    def __init__(self, encoder: FieldEncoder, fields: Sequence[Field] | None = None) -> None:
        self._encoder, self._sample = encoder, RowSample(_SAMPLE_ROWS)
        self._fields = [field for field in (encoder.schema.fields if fields is None else fields) if field.columns]

    def passing(self, batches: Iterable[Batch]) -> Iterator[Batch]:
        for batch in batches:
            self._sample.add(batch)
            yield batch

    def warn(self) -> None:
        if self._sample.rows_seen < FEWEST_VALUES:
            return
        table, coder = self._sample.table(), self._encoder.coder
        encoded = coder.columns_from_arrow(table, self._fields)
        for field in self._fields:
            if message := field.drift(table, encoded, coder.lookups):
                warn(f"{message} Check that the column is written as it was then.", UnknownValuesWarning)


def warn_of_drift(encoder: FieldEncoder, batches: Iterable[Batch], fields: Sequence[Field] | None = None) -> None:
    watch = DriftWatch(encoder, fields)
    for _ in watch.passing(batches):
        pass
    watch.warn()


def drift_reference(encoder: FieldEncoder) -> FieldEncoder:
    """The encoder with only the first tokens of each field. They show how it is written, and keep an export small.

    A list keeps all, since its check goes by the share of its items that are known.
    """
    of_lists = {encoder.schema.vocabulary_names[spec.name] for spec in encoder.layout.lists}
    vocabularies = {name: own if name in of_lists else _shortened(own) for name, own in encoder.vocabularies.items()}
    return FieldEncoder(encoder.schema, vocabularies, encoder.totals, encoder.conventions)


def _shortened(vocabulary: Vocabulary) -> Vocabulary:
    """The shares of the unknown and the missing values stay as they were."""
    vocabulary = dataclasses.replace(vocabulary, count_table=None)
    if vocabulary.tokens is None or len(vocabulary.tokens) <= COMPARED_TOKENS:
        return vocabulary
    is_missing = np.asarray(pc.equal(vocabulary.tokens, ""), bool)
    is_kept = is_missing | (np.arange(len(is_missing)) < COMPARED_TOKENS)
    counts = vocabulary.counts[1:].copy()
    counts[np.argmin(is_missing)] += counts[~is_kept].sum()  # the first real token stands in for those left out
    return dataclasses.replace(
        vocabulary,
        counts=np.concatenate([vocabulary.counts[:1], counts[is_kept]]),
        tokens=vocabulary.tokens.filter(is_kept),
    )
