"""The default size of each field's embedding, for the models that allow mixed sizes."""

import numpy as np

from fmfm_keras import defaults
from fmfm_keras.core.layout import FieldLayout


def field_sizes(layout: FieldLayout) -> list[int]:
    """A field needs no more numbers than it has ids. In a wide table, those with the fewest ids to learn get fewer.

    The cost of a step goes with the square of the sizes' sum. Each size is a table of its own, so there are only three.
    """
    ids = np.array(layout.sizes)
    for spec in layout.vectors:
        ids[spec.vocabulary] += spec.vector_size
    sizes = np.clip(2 ** np.ceil(np.log2(ids)), defaults.LEAST_DIM, defaults.EMBEDDING_DIM).astype(int)
    vocabularies = [spec.vocabulary for spec in layout.fields]
    most_summed = max(defaults.MOST_SUMMED_DIMS, defaults.WIDE_TABLE_DIM * len(vocabularies))
    for vocabulary in np.argsort(_learned_ids(layout), kind="stable"):
        if sizes[vocabularies].sum() > most_summed:
            sizes[vocabulary] = min(sizes[vocabulary], defaults.WIDE_TABLE_DIM)
    return sizes[vocabularies].tolist()


def _learned_ids(layout: FieldLayout) -> np.ndarray:
    """For each vocabulary. An id with few examples counts as a part of one, and a vector comes last."""
    assert layout.counts is not None
    ids = np.array([np.minimum(counts / defaults.EXAMPLES_OF_AN_ID, 1).sum() for counts in layout.counts])
    ids[[spec.vocabulary for spec in layout.vectors]] = np.inf
    return ids
