"""The calls that predict, evaluate and compare."""

from fmfm_keras.scoring.comparing import compare
from fmfm_keras.scoring.evaluating import evaluate
from fmfm_keras.scoring.predicting import predict

__all__ = ["compare", "evaluate", "predict"]
