"""What a field's `encode` gives."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from fmfm_keras.tensor import Tensor

type Raw = Mapping[str, Tensor]
"""A `[batch]` tensor of raw values for each column. A vector's is `[batch, size]`."""


@dataclass(frozen=True)
class Fault:
    """The examples of a batch whose raw values cannot be encoded. A server scores those NaN, and the others as ever.

    Attributes:
        is_faulty: A `[batch]` of booleans.
        message: Names the column and what it takes.
    """

    is_faulty: Tensor
    message: str


@dataclass(frozen=True)
class Encoded:
    """The ids of a batch, for one or more of the model's fields.

    Attributes:
        ids: int32 `[fields, batch]`, or `[batch]` for one field. For a list, the ids of all items in a row.
        values: What multiplies each id's embedding, in the shape of `ids`. Only valued fields and lists have them.
        examples: For a list, the number of the example that each item belongs to, in rising order.
        faults: What was wrong with the raw values, if anything can be.
        vector: For a field with a `vector_size`, float32 `[batch, size]`.
    """

    ids: Tensor
    values: Tensor | None = None
    examples: Tensor | None = None
    faults: Sequence[Fault] = ()
    vector: Tensor | None = None


@dataclass(frozen=True)
class EncodedColumn:
    """The ids and values of one of the model's fields, for the rows of a table. A list's are Arrow lists."""

    ids: np.ndarray | pa.ListArray
    values: np.ndarray | pa.ListArray | None = None
    vector: np.ndarray | None = None
