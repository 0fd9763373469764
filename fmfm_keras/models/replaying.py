"""Builds a model's graph again on other features, with other layers in the place of its own."""

from collections.abc import Callable

import keras

from fmfm_keras.core.layout import Features
from fmfm_keras.features.model_metadata import features_of, input_layer_of
from fmfm_keras.layers.head import Head
from fmfm_keras.models.structure import identities
from fmfm_keras.models.wiring import Outputs


class Replay:
    """For a model that is wired as the builders wire theirs. Unlike Keras's `clone_model`, it can add fields.

    Each layer must be called once: on the features, on the whole output of another layer, or on a list of tensors.

    Args:
        model: The original.
        features: From `encoder.inputs()`.
        layer_for: Gives the layer that stands for one of the original's, or None to leave out a last layer.

    Raises:
        LookupError: If the model has an op that is no layer.
    """

    def __init__(
        self,
        model: keras.Model,
        features: Features,
        layer_for: Callable[[keras.layers.Layer], keras.layers.Layer | None],
    ) -> None:
        old_features, input_layer = features_of(model), input_layer_of(model)
        all_features = set(identities(old_features))
        self._tensors = {id(tensor): features[key] for key, tensor in old_features.items()}
        whole_outputs: dict[tuple[int, ...], Outputs] = {}
        for layer in model.layers:
            if isinstance(layer, keras.layers.InputLayer) or layer is input_layer:
                continue
            read, twin = identities(layer.input), layer_for(layer)
            if twin is None:
                continue
            inputs: Outputs
            if isinstance(layer, Head):
                inputs = self.twins_of(keras.tree.flatten(layer.input))
            elif all_features <= set(read):
                inputs = features
            elif tuple(read) in whole_outputs:
                inputs = whole_outputs[tuple(read)]
            else:
                inputs = self.twins_of(keras.tree.flatten(layer.input))
            whole_outputs[tuple(identities(layer.output))] = outputs = twin(inputs)
            self._tensors |= zip(identities(layer.output), keras.tree.flatten(outputs))

    def twins_of[Structured: Outputs](self, tensors: Structured) -> Structured:
        """The new graph's tensors for some of the original's, in the same structure."""
        return keras.tree.map_structure(lambda tensor: self._tensors[id(tensor)], tensors)
