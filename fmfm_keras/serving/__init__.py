"""SavedModels for TF Serving."""

from fmfm_keras.serving.exporting import export

__all__ = ["export"]
