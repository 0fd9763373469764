"""Keras layers. An interaction layer knows tensors only, so it fits into any model."""

from fmfm_keras.layers.attentive_ffm_interaction import AttentiveFFMInteraction
from fmfm_keras.layers.bag_embedding import BagEmbedding
from fmfm_keras.layers.click_probability import ClickProbability
from fmfm_keras.layers.compressed_interaction import CompressedInteraction
from fmfm_keras.layers.cross_network import CrossNetwork
from fmfm_keras.layers.din_attention import DINAttention
from fmfm_keras.layers.feature_linear import FeatureLinear
from fmfm_keras.layers.ffm_interaction import FFMInteraction
from fmfm_keras.layers.field_attention import FieldAttention
from fmfm_keras.layers.field_aware_embedding import FieldAwareEmbedding
from fmfm_keras.layers.field_embedding import FieldEmbedding
from fmfm_keras.layers.field_linear import FieldLinear
from fmfm_keras.layers.field_matrix_interaction import FieldMatrixInteraction
from fmfm_keras.layers.field_vector_interaction import FieldVectorInteraction
from fmfm_keras.layers.field_weighted_interaction import FieldWeightedInteraction
from fmfm_keras.layers.fm_interaction import FMInteraction
from fmfm_keras.layers.history_transformer import HistoryTransformer
from fmfm_keras.layers.layered_experts import LayeredExperts
from fmfm_keras.layers.mask_network import MaskNetwork
from fmfm_keras.layers.mixture_of_experts import MixtureOfExperts
from fmfm_keras.layers.mlp import MLP
from fmfm_keras.layers.poly2_interaction import Poly2Interaction
from fmfm_keras.layers.predicted_number import PredictedNumber
from fmfm_keras.layers.squeezed_bilinear import SqueezedBilinear
from fmfm_keras.layers.target_attention import TargetAttention
from fmfm_keras.layers.three_field_interaction import ThreeFieldInteraction
from fmfm_keras.layers.two_stream_mlp import TwoStreamMLP

__all__ = [
    "MLP",
    "AttentiveFFMInteraction",
    "BagEmbedding",
    "ClickProbability",
    "CompressedInteraction",
    "CrossNetwork",
    "DINAttention",
    "FFMInteraction",
    "FMInteraction",
    "FeatureLinear",
    "FieldAttention",
    "FieldAwareEmbedding",
    "FieldEmbedding",
    "FieldLinear",
    "FieldMatrixInteraction",
    "FieldVectorInteraction",
    "FieldWeightedInteraction",
    "HistoryTransformer",
    "LayeredExperts",
    "MaskNetwork",
    "MixtureOfExperts",
    "Poly2Interaction",
    "PredictedNumber",
    "SqueezedBilinear",
    "TargetAttention",
    "ThreeFieldInteraction",
    "TwoStreamMLP",
]
