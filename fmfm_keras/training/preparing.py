"""The data of a run: its schema, its one parse, and its training and validation rows."""

from collections.abc import Iterator, Sequence

import keras

from fmfm_keras import defaults, sources
from fmfm_keras.data.store import RowStore
from fmfm_keras.errors import DataError
from fmfm_keras.features import FieldEncoder, Schema, encoder_of
from fmfm_keras.features.fields import Field
from fmfm_keras.sources import Batch, Source, Stored
from fmfm_keras.training.predicting import require_both_classes, watch_unknowns
from fmfm_keras.training.sampling import Split

Label = str | Sequence[str] | None


def known_schema(schema: Schema | None, model: keras.Model | None, label: Label, inferring: bool) -> Schema | None:
    """The schema that was given or that comes with the model, or None if it is to be inferred."""
    if model is not None:
        if schema is not None and schema != encoder_of(model).schema:
            raise ValueError("The model brings its own schema, and this one differs. Leave out schema=.")
        schema = encoder_of(model).schema
    if schema is None and label is None:
        raise ValueError('Name the label column, as in fk.train("clicks.csv", label="click"), or pass schema=.')
    if schema is not None and inferring:
        raise ValueError("overrides, ignore and weight are for an inferred schema. Use schema.override(...).")
    if (
        schema is not None
        and label is not None
        and schema.labels != ((label,) if isinstance(label, str) else tuple(label))
    ):
        raise ValueError(f"The schema's label is {schema.label!r}, not {label!r}. Leave out label=.")
    return schema


def infer(
    source: Source, label: Label, overrides: Sequence[Field], ignore: Sequence[str], weight: str | None, verbose: bool
) -> tuple[Stored, Schema]:
    """The source, parsed, and its schema."""
    assert label is not None
    parsed = Stored(sources.read(source, Schema.inference_request(label, overrides, ignore, weight)))
    schema = Schema.infer(parsed, label, overrides=overrides, ignore=ignore, weight=weight)
    if verbose:
        print(f"{schema}\nTo correct a column: overrides=[fk.Numeric(name)], or ignore=[name].", flush=True)
    return parsed, schema


class Data:
    """The raw rows of a run."""

    def __init__(
        self, source: Source, valid: Source | None, schema: Schema, negative_rate: float, sampled_rate: float, seed: int
    ) -> None:
        if negative_rate * sampled_rate != 1 and len(schema.labels) > 1:
            raise ValueError("With several labels there is no one class of negative rows. Use row weights instead.")
        self._valid = None if valid is None else Stored(schema.read(valid))
        self._rows = Stored(schema.read(source))
        if not self._rows.rows:
            raise DataError("The source has no rows.")
        share = min(defaults.HOLDOUT_SHARE, defaults.MAX_HOLDOUT_ROWS / self._rows.rows) if valid is None else 0
        self._split = Split(seed, share, negative_rate, schema.labels[0])
        held = "the validation data" if valid is not None else "the held-out rows (pass valid= or more rows)"
        for origin, batches in (("the training data", self.training), (held, self._validation)):
            _check_classes(schema, batches(), origin)

    def training(self) -> Iterator[Batch]:
        return (batch for batch in self._split.training(self._rows) if len(batch))

    def _validation(self) -> Iterator[Batch]:
        batches = self._split.held_out(self._rows) if self._valid is None else self._valid
        return (batch for batch in batches if len(batch))

    def encoded(self, encoder: FieldEncoder) -> tuple[RowStore, RowStore]:
        held = RowStore(encoder, self._validation(), seed=None)
        if self._valid is not None:
            for _ in watch_unknowns(encoder, held.chunks()):
                pass
        return RowStore(encoder, self.training(), self._split.seed), held


def _check_classes(schema: Schema, batches: Iterator[Batch], origin: str) -> None:
    clicks, rows = dict.fromkeys(schema.labels, 0), 0
    for batch in batches:
        rows += len(batch)
        clicks = {name: count + int(batch.table[name].to_numpy().sum()) for name, count in clicks.items()}
        if all(0 < count < rows for count in clicks.values()):
            return
    if not rows:
        raise DataError(f"There are no rows in {origin}.")
    for name, count in clicks.items():
        require_both_classes(name, count, rows, origin)
