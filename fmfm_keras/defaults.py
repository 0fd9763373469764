"""Every default that bears on accuracy. They were chosen on validation data, as one recipe for all."""

import math
import os


def _e(name, value):
    return float(os.environ.get(name, value))


# Features
MIN_COUNT = int(_e("MINC", 2))
BUCKETS = 32
UNKNOWN_RATE = _e("UNK", 0.005)  # the share of ids that training hides, so that each field's "unknown" is learned

# Models
EMBEDDING_DIM = int(_e("K", 16))
FFM_DIM = int(_e("FK", 4))
DROPOUT = _e("DROP", 0.2)
HIDDEN_UNITS = (256, 128)
HIDDEN_DROPOUT = _e("HDROP", 0.2)
HASH_SIZE = 1 << 20
CROSS_L2 = _e("CL2", 1e-3)


def embedding_scale(fields: int) -> float:
    """The standard deviation that embeddings start with."""
    return _e("STD", 0.01)


def pair_gain(fields: int) -> float:
    """What M starts as, in multiples of I."""
    return _e("GAIN", 1) * (10 / fields) ** _e("GP", 0)


def l2(rows: float, fields: int) -> float:
    return _e("L2", 2) * (fields / 10) ** _e("L2P", 0) / rows


def linear_l2(rows: float, fields: int) -> float:
    return _e("LL2", 0.5) * (fields / 10) ** _e("LL2P", 0) / rows


# Training
EPOCHS = int(_e("EP", 100))
PATIENCE = int(_e("PAT", 4))
LEARNING_RATE_DECAY = _e("DECAY", 0.5)
AVERAGE_DECAY = _e("AVG", 0.5)
HOLDOUT_SHARE = 0.1
MAX_HOLDOUT_ROWS = 500_000
ROWS_BETWEEN_CHECKS = 2_000_000
CHECKPOINT_SECONDS = 30.0


def batch_size(rows: float, click_rate: float) -> int:
    return int(min(2048, max(64, 2 ** round(math.log2(rows / _e("STEPS", 100))))))


def learning_rate(rows: float, fields: int) -> float:
    return _e("LR", 0.005) * (10 / fields) ** _e("LRP", 0)


def dense_share(rows: float, fields: int) -> float:
    return _e("DENSE", 1)


# Retraining
COUNT_DECAY = 0.7  # what a day's counts weigh on the next day
MAX_ABSENT = 1_000_000
FINE_TUNE_EPOCHS = 5
FINE_TUNE_RATE = 0.3  # of the learning rate
