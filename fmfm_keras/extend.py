"""The base classes for a kind of field or a layer of your own."""

from fmfm_keras.features.kinds import Encoded, Field, Learner
from fmfm_keras.features.vocabulary import Vocabulary
from fmfm_keras.layers.bilinear_interaction import BilinearInteraction

__all__ = ["BilinearInteraction", "Encoded", "Field", "Learner", "Vocabulary"]
