"""SavedModels for TF Serving, and rankings of whole catalogues."""

from fmfm_keras.serving.exporting import export
from fmfm_keras.serving.recommending import recommend
from fmfm_keras.serving.retrieval import retrieval_vectors

__all__ = ["export", "recommend", "retrieval_vectors"]
