"""Field-matrixed factorization machines and their family, for click prediction on Keras 3."""

from fmfm_keras.launch import is_starting_as_a_command

if not is_starting_as_a_command():
    from fmfm_keras import callbacks, extend, layers, metrics, models, optimizers
    from fmfm_keras.analysis import Explanation, explain, importance, plots
    from fmfm_keras.compress import shrink, shrink_sweep
    from fmfm_keras.data import dataset, synthetic_log, synthetic_shop
    from fmfm_keras.errors import DataError, UnknownValuesWarning, UnmatchedKeysWarning, WorkerError, WorseModelError
    from fmfm_keras.events import Events
    from fmfm_keras.features import (
        Categorical,
        Counts,
        FieldEncoder,
        History,
        Label,
        MultiValued,
        Numeric,
        Schema,
        Timestamp,
        Vector,
        encoder_of,
    )
    from fmfm_keras.models.cost import Cost, cost
    from fmfm_keras.models.embeddings import embeddings
    from fmfm_keras.scoring import compare, evaluate, predict
    from fmfm_keras.serving import export, recommend, retrieval_vectors
    from fmfm_keras.sources import Files, join
    from fmfm_keras.training.hyperparameters import settings_of
    from fmfm_keras.training.train import train

__version__ = "0.4.0.dev0"

__all__ = [
    "Categorical",
    "Cost",
    "Counts",
    "DataError",
    "Events",
    "Explanation",
    "FieldEncoder",
    "Files",
    "History",
    "Label",
    "MultiValued",
    "Numeric",
    "Schema",
    "Timestamp",
    "UnknownValuesWarning",
    "UnmatchedKeysWarning",
    "Vector",
    "WorkerError",
    "WorseModelError",
    "callbacks",
    "compare",
    "cost",
    "dataset",
    "embeddings",
    "encoder_of",
    "evaluate",
    "explain",
    "export",
    "extend",
    "importance",
    "join",
    "layers",
    "metrics",
    "models",
    "optimizers",
    "plots",
    "predict",
    "recommend",
    "retrieval_vectors",
    "settings_of",
    "shrink",
    "shrink_sweep",
    "synthetic_log",
    "synthetic_shop",
    "train",
]
