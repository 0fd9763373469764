"""A size for each field, and the smaller model."""

from fmfm_keras.compress.shrinking import shrink, shrink_sweep

__all__ = ["shrink", "shrink_sweep"]
