"""The tf.data pipeline, and the synthetic click log."""

from fmfm_keras.data.pipeline import dataset
from fmfm_keras.data.shop import synthetic_shop
from fmfm_keras.data.synthetic import SyntheticLog, synthetic_log

__all__ = ["SyntheticLog", "dataset", "synthetic_log", "synthetic_shop"]
