"""Explanations and plots."""

from fmfm_keras.analysis import plots
from fmfm_keras.analysis.explaining import Explanation, explain

__all__ = ["Explanation", "explain", "plots"]
