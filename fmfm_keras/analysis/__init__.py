"""Explanations and plots."""

from fmfm_keras.analysis import plots
from fmfm_keras.analysis.explaining import Explanation, explain
from fmfm_keras.analysis.permuting import importance

__all__ = ["Explanation", "explain", "importance", "plots"]
