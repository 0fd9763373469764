"""What the kernels are told of a model. Each is a row of a structured array."""

from typing import Any

import numpy as np

type Record = Any
"""One such row. Numba gives its fields as attributes."""

READ = np.dtype(
    [
        ("field", np.int64),  # whose items are read
        ("table", np.int64),  # the address of the first row of the field's vocabulary
        ("size", np.int64),  # of the vocabulary
        ("width", np.int64),  # of a row
        ("output", np.int64),  # the address of the layer's (batch, stride) output, or of its gradient
        ("stride", np.int64),
        ("column", np.int64),  # where the field begins in an example's output
        ("item_step", np.int64),  # 0 sums a list's items, times their values. A width lays them side by side.
        ("masks", np.int64),  # where the layer's dropout masks begin
        ("last_mask", np.int64),  # their number, a power of two, less 1
    ]
)
"""One field of one table layer."""

UPDATE = np.dtype(
    [
        ("first_read", np.int64),  # the reads of this vocabulary follow one another
        ("reads", np.int64),
        ("first_moment", np.int64),  # addresses, like that of the table
        ("second_moment", np.int64),
        ("penalty_weights", np.int64),  # the address of a weight for each id, or 0 where all are 1
        ("l2", np.float64),
        ("part", np.int64),  # it updates the ids whose hash, modulo `parts`, is this
        ("parts", np.int64),  # a power of two
    ]
)
"""Some rows of one vocabulary in one table layer. One thread owns them, so the threads do not change the result."""

FFM = np.dtype(
    [
        *((name, np.int64) for name in ("table", "linear", "bias", "state")),  # addresses, or 0 for none
        ("features", np.int64),
        ("width", np.int64),  # of a row
        ("seed", np.int64),  # of the step's dropout
        ("rate", np.float64),
        ("dense_share", np.float64),  # of the rate, for the bias
        ("l2", np.float64),
        ("linear_l2", np.float64),
        ("log_kept_rate", np.float64),  # of the negative examples
    ]
)
"""A whole FFM, and its next step."""

FFM_STATE = np.dtype([(name, np.float32) for name in ("row_squares", "weight_squares", "penalty_weight")])
"""What a step on a feature needs besides its weights, side by side."""
