"""The default size of each field's embedding, for the models that allow mixed sizes."""

import numpy as np

from fmfm_keras import defaults
from fmfm_keras.core.layout import FieldLayout


def field_sizes(layout: FieldLayout) -> list[int]:
    """A field with few ids gets the small size. In a wide table so do more, those with the fewest ids to learn first.

    The cost of a step goes with the square of the sizes' sum. Each size is a table of its own, so there are only two.
    """
    assert layout.counts is not None
    ids = np.array(layout.sizes)
    learned_ids = np.array([np.minimum(counts / defaults.EXAMPLES_OF_AN_ID, 1).sum() for counts in layout.counts])
    for spec in layout.vectors:
        ids[spec.vocabulary], learned_ids[spec.vocabulary] = spec.vector_size, np.inf
    sizes = np.where(ids > defaults.SMALL_DIM, defaults.EMBEDDING_DIM, defaults.SMALL_DIM)
    vocabularies = [spec.vocabulary for spec in layout.fields]
    for vocabulary in np.argsort(learned_ids, kind="stable"):
        if sizes[vocabularies].sum() > defaults.MOST_SUMMED_DIMS:
            sizes[vocabulary] = defaults.SMALL_DIM
    return sizes[vocabularies].tolist()
