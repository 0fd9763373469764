"""`Lookups`: what a field needs to turn its raw values into ids."""

import functools
from collections.abc import Callable, Mapping, Sequence
from typing import cast

import numpy as np

from fmfm_keras.features.token_table import TokenTable
from fmfm_keras.features.vocabulary import Vocabulary
from fmfm_keras.runtime import tf
from fmfm_keras.sources import Conventions


class Lookups:
    """The vocabularies of an encoder, by the names of the model's fields.

    Args:
        vocabularies: By the name of the field that owns each.
        owners: For each of the model's fields, the name of its vocabulary.
        conventions: How the encoder reads text.
    """

    def __init__(
        self, vocabularies: Mapping[str, Vocabulary], owners: Mapping[str, str], conventions: Conventions
    ) -> None:
        self.conventions = conventions
        self._vocabularies, self._owners = vocabularies, owners
        self._made: dict[str, object] = {}
        self._slots = {name: slot for slot, name in enumerate(vocabularies)}

    def made_once[Made](self, name: str, make: Callable[[], Made]) -> Made:
        """What a field makes of its vocabulary and keeps, such as a table. It is made outside any graph."""
        if name not in self._made:
            with tf.init_scope():
                self._made[name] = make()
        return cast(Made, self._made[name])

    def vocabulary(self, name: str) -> Vocabulary:
        return self._vocabularies[self._owners[name]]

    def slots(self, names: Sequence[str]) -> np.ndarray:
        """The number of each field's vocabulary, by which `tokens` tells their tokens apart."""
        return np.array([self._slots[self._owners[name]] for name in names])

    @functools.cached_property
    def tokens(self) -> TokenTable:
        with tf.init_scope():
            return TokenTable(self._vocabularies, self.conventions)
