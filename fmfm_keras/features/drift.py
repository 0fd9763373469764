"""Warns of columns whose values are clearly not those that the model was trained on."""

from collections.abc import Iterable, Iterator, Sequence

from fmfm_keras.errors import UnknownValuesWarning, warn
from fmfm_keras.features.encoder import FieldEncoder
from fmfm_keras.features.kinds import Field
from fmfm_keras.features.kinds.drift import FEWEST_VALUES
from fmfm_keras.sources import Batch
from fmfm_keras.sources.sampling import RowSample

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
