"""`Predictor`: a Keras model, its file or an export, behind one interface."""

import os
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Protocol

import keras
import pyarrow as pa

from fmfm_keras.data import encoded
from fmfm_keras.features import FieldEncoder, Schema, encoder_of
from fmfm_keras.features.drift import DriftWatch
from fmfm_keras.features.labels import Labels
from fmfm_keras.models.loading import load_model
from fmfm_keras.runtime import refuse_forked_process
from fmfm_keras.scoring.exports import ExportPredictor, version_folder
from fmfm_keras.scoring.fixed import Fixed, known_values
from fmfm_keras.scoring.scored import Predictions, concatenated, predicted_batches
from fmfm_keras.sources import Batch, Conventions
from fmfm_keras.sources.prefetch import prefetch

type AnyModel = keras.Model | str | os.PathLike[str]
"""A Keras model, its file, or an export's folder."""


class Predictor(Protocol):
    """Predicts for batches that `schema` has read with `conventions`."""

    schema: Schema
    conventions: Conventions

    def predicted(self, batches: Iterable[Batch], batch_size: int | None, warns: bool) -> Iterator[Predictions]:
        """The predictions in the rows' order, in pieces of any size. It `warns` of values unlike those of training."""

    def check_fixed(self, fixed: Fixed) -> None:
        """Raise unless it can hold these columns at these values."""


class ModelPredictor:
    def __init__(self, model: keras.Model) -> None:
        self._model, self._encoder = model, encoder_of(model)
        self.schema, self.conventions = self._encoder.schema, self._encoder.conventions

    def predicted(self, batches: Iterable[Batch], batch_size: int | None, warns: bool) -> Iterator[Predictions]:
        tables = encoded_tables(self._encoder, batches, warns)
        return (predictions for _, predictions in predicted_batches(self._model, tables, batch_size))

    def check_fixed(self, fixed: Fixed) -> None:
        known_values(self._encoder, fixed)


def encoded_tables(encoder: FieldEncoder, batches: Iterable[Batch], warns: bool = True) -> Iterator[pa.RecordBatch]:
    """The batches, encoded on another thread. At the end it warns of columns that are unlike those of training."""
    watch = DriftWatch(encoder)
    yield from prefetch(
        encoded.encode(encoder, batch, False) for batch in (watch.passing(batches) if warns else batches)
    )
    watch.warn()


def predictor_of(model: AnyModel, like: Schema | Labels | None = None) -> Predictor:
    """An export of version 0.2.0 holds no schema. It is read `like` another model, or for the labels named there."""
    refuse_forked_process()
    if isinstance(model, str | os.PathLike) and (folder := version_folder(Path(model).expanduser())):
        return ExportPredictor(folder, like)
    return ModelPredictor(load_model(model))


def all_predictions(
    predictor: Predictor, batches: Iterable[Batch], batch_size: int | None = None, warns: bool = True
) -> Predictions:
    return concatenated(list(predictor.predicted(batches, batch_size, warns)), predictor.schema.labels)
