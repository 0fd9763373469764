"""Refuses to judge a model by rows that it has trained on."""

from collections.abc import Sequence

import keras
import numpy as np

from fmfm_keras import sources
from fmfm_keras.data.splits.learned import OVERLAP, digest_of, key_fields, label_bits, positions_of
from fmfm_keras.errors import DataError
from fmfm_keras.features import encoder_of, input_layer_of
from fmfm_keras.features.examples import example_hashes
from fmfm_keras.features.record import SeenRows
from fmfm_keras.sources import Source

_FEWEST_MATCHES = 5
_AGREEING = 0.8  # of the matches. Fresh rows of a known example have another label more often.


def refuse_learned_rows(model: keras.Model, source: Source) -> None:
    """Raise if `source` is the data of one of the model's runs, or clearly holds some of its rows."""
    encoder, record = encoder_of(model), input_layer_of(model).record
    if not (record and record.seen and (key := key_fields(record.seen, encoder.schema))):
        return
    label = encoder.schema.labels[0]
    examples = [(example_hashes(key, batch.table), batch.table[label].to_numpy()) for batch in encoder.read(source)]
    if digest_of(examples) in record.seen.sources or (
        examples and not record.settings["split"]["by_row"] and _repeats_labels(record.seen, examples)
    ):
        raise DataError(
            f"The model has trained on rows of {sources.name_of(source)}, so they would flatter it. "
            "Nothing was published. Give the gate later rows, which are not in the training data."
        )


def _repeats_labels(seen: SeenRows, examples: Sequence[tuple[np.ndarray, np.ndarray]]) -> bool:
    """Whether known examples come with the very labels that they had, which fresh rows of them would not.

    The most common label would agree by chance, so it is left out.
    """
    positions = np.concatenate([positions_of(seen, hashes) for hashes, _ in examples])
    bits = np.concatenate([label_bits(labels) for _, labels in examples])
    is_telling = (positions < seen.complete_below) & (bits != np.bincount(bits).argmax())
    is_known = is_telling & np.isin(positions, seen.positions)
    earlier = seen.labels[np.searchsorted(seen.positions, positions[is_known])]
    agreeing, with_one_label = np.sum(earlier == bits[is_known]), np.sum(np.bitwise_count(earlier) == 1)
    return bool(agreeing >= max(_FEWEST_MATCHES, OVERLAP * is_telling.sum(), _AGREEING * with_one_label))
