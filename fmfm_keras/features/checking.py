"""Checks on a sample of the training data that each field has made something of its column."""

from collections.abc import Iterable, Iterator, Sequence

from fmfm_keras.errors import DataError
from fmfm_keras.features.coder import Coder
from fmfm_keras.features.kinds import Field
from fmfm_keras.features.schema import Schema
from fmfm_keras.sources import Batch
from fmfm_keras.sources.row_sample import RowSample

_SAMPLE_ROWS = 5_000


class FieldCheck:
    """Keeps a sample of the batches that pass, to be encoded once the vocabularies are known."""

    def __init__(self, schema: Schema) -> None:
        self._schema, self._sample = schema, RowSample(_SAMPLE_ROWS)

    def passing(self, batches: Iterable[Batch]) -> Iterator[Batch]:
        for batch in batches:
            self._sample.add(batch)
            yield batch

    def unknown_values(self, coder: Coder, earlier: Coder | None) -> Sequence[str]:
        """A message for each declared field whose values are nearly all unknown. Undeclared padding raises.

        One day's ids may all be new. So a field that the `earlier` encoder has learned is checked only if it drifts.
        """
        if not self._sample.rows_seen:
            return []
        table, fields = self._sample.table(), [field for field in self._schema.fields if field.columns]
        if earlier:
            old = [field for field in fields if field in earlier.fields and _has_learned(field, earlier)]
            encoded = earlier.columns_from_arrow(table, old)
            fields = [field for field in fields if field not in old or field.drift(table, encoded, earlier.lookups)]
        for field in fields:
            if message := field.undeclared_padding(table):
                raise DataError(message)
        declared = [field for field in fields if self._schema.reasons.get(field.name, "declared") == "declared"]
        by_name = {field.name: field for field in self._schema.fields}
        messages = (field.unknown_values(table, coder.lookups, by_name) for field in declared)
        return [message for message in messages if message]


def _has_learned(field: Field, coder: Coder) -> bool:
    """Whether it has more ids than "unknown" and the one value of an empty or constant column."""
    return len(coder.lookups.vocabulary(field.field_names[0])) > 2
