"""Field-matrixed factorization machines and their family, for click prediction on Keras 3."""

from fmfm_keras import layers, models
from fmfm_keras.data import dataset, synthetic_log
from fmfm_keras.errors import DataError, UnknownValuesWarning
from fmfm_keras.features import Categorical, FieldEncoder, MultiValued, Numeric, Schema, Timestamp, encoder_of
from fmfm_keras.sources import Files
from fmfm_keras.training import callbacks, metrics, optimizers
from fmfm_keras.training.predicting import evaluate, predict
from fmfm_keras.training.train import train

__version__ = "0.1.0"
