"""The kinds of field. Each reads its columns, learns its vocabulary and encodes its values."""

from fmfm_keras.features.kinds.base import Field, Learner, Learning, field_from_dict
from fmfm_keras.features.kinds.categorical import Categorical
from fmfm_keras.features.kinds.counts import Counts
from fmfm_keras.features.kinds.dropped import Dropped
from fmfm_keras.features.kinds.encoded import Encoded
from fmfm_keras.features.kinds.history import History
from fmfm_keras.features.kinds.multi_valued import MultiValued
from fmfm_keras.features.kinds.numeric import Numeric
from fmfm_keras.features.kinds.timestamp import Timestamp
from fmfm_keras.features.kinds.vector import Vector

__all__ = [
    "Categorical",
    "Counts",
    "Dropped",
    "Encoded",
    "Field",
    "History",
    "Learner",
    "Learning",
    "MultiValued",
    "Numeric",
    "Timestamp",
    "Vector",
    "field_from_dict",
]
