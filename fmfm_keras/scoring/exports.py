"""Reads an export back, and predicts with it as a server does."""

import json
import os
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path

import numpy as np

from fmfm_keras.features import Categorical, Field, FieldEncoder, Numeric, Schema
from fmfm_keras.features.drift import DriftWatch
from fmfm_keras.features.encoder_files import conventions_from
from fmfm_keras.features.labels import Labels
from fmfm_keras.runtime import tf
from fmfm_keras.scoring.fixed import Fixed, raw_values
from fmfm_keras.scoring.scored import BATCH_SIZE, Predictions
from fmfm_keras.sources import Batch, Conventions
from fmfm_keras.sources.prefetch import prefetch
from fmfm_keras.sources.tensors import raw_tensor

INPUTS_FILE, SCHEMA_FILE = "assets.extra/inputs.json", "assets.extra/schema.json"
DRIFT_FOLDER = "assets.extra/drift"  # which an export of version 0.3.0 or earlier lacks

UNNAMED_LABEL = "(the label)"


def version_folder(path: Path) -> Path | None:
    """`path` if it is one version of an export, or else the version below it that TF Serving serves."""
    versions = [folder for folder in path.iterdir() if folder.name.isdecimal()] if path.is_dir() else []
    newest_first = sorted(versions, key=lambda folder: -int(folder.name))
    return next((folder for folder in (path, *newest_first) if (folder / "saved_model.pb").exists()), None)


def lacks_schema(model: object) -> bool:
    """Whether it is the folder of an export of version 0.2.0."""
    folder = version_folder(Path(model).expanduser()) if isinstance(model, str | os.PathLike) else None
    return folder is not None and not (folder / SCHEMA_FILE).exists()


class ExportPredictor:
    """Calls the signature `serving_default`. `predictor_of` describes `like`."""

    def __init__(self, folder: Path, like: Schema | Labels | None = None) -> None:
        if not (folder / INPUTS_FILE).exists():
            raise ValueError(f"{folder} has no {INPUTS_FILE}, so fk.export did not write it. Copy the whole folder.")
        self.folder = folder
        self._inputs = json.loads((folder / INPUTS_FILE).read_bytes())
        self.saved_model = tf.saved_model.load(str(folder))  # it owns the variables
        self._signature = self.saved_model.signatures["serving_default"]
        if (folder / SCHEMA_FILE).exists():
            stored = json.loads((folder / SCHEMA_FILE).read_bytes())
            self.schema, self.conventions = Schema.from_dict(stored["schema"]), conventions_from(stored["conventions"])
        else:
            self.schema = _schema_from_inputs(self._inputs, list(self._signature.structured_outputs), like)
            self.conventions = Conventions(version=1)

    def predicted(self, batches: Iterable[Batch], batch_size: int | None, warns: bool) -> Iterator[Predictions]:
        size, reference = batch_size or BATCH_SIZE, self.folder / DRIFT_FOLDER
        watch = DriftWatch(FieldEncoder.load(reference), self.schema.fields) if warns and reference.exists() else None
        for batch in prefetch(watch.passing(batches) if watch else iter(batches)):
            inputs = {own["input"]: raw_tensor(batch.table[column]) for column, own in self._inputs.items()}
            for start in range(0, len(batch), size):
                outputs = self._signature(**{name: tensor[start : start + size] for name, tensor in inputs.items()})
                yield {
                    label: np.array(outputs[name]) for label, name in zip(self.schema.labels, self.schema.output_names)
                }
        if watch:
            watch.warn()

    def check_fixed(self, fixed: Fixed) -> None:
        raw_values(self.schema, fixed)


def _schema_from_inputs(
    inputs: Mapping[str, Mapping[str, str]], outputs: list[str], like: Schema | Labels | None
) -> Schema:
    """A column that `like` has is read as it is there. Any other must be written as a client sends it."""
    fields: list[Field] = []
    label: Labels = UNNAMED_LABEL if like is None or isinstance(like, Schema) else like
    if isinstance(like, Schema):
        label = like.targets[0]
        for field in like.fields:
            fits = all(inputs.get(name, {}).get("dtype") == field.raw_type for name in field.columns)
            if field.columns and fits and field.shares_with in (None, *inputs):
                fields.append(field)
    covered = {column for field in fields for column in field.columns}
    for column in inputs.keys() - covered:
        fields.append(Categorical(column) if inputs[column]["dtype"] == "string" else Numeric(column))
    return Schema(fields, label if outputs == ["probability"] else outputs)
