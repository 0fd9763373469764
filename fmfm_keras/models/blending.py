"""One model whose logit is the mean of the logits of several."""

from collections.abc import Sequence

import keras
import numpy as np

from fmfm_keras.core.layout import Features
from fmfm_keras.core.protocol import Growth, Role, role_of
from fmfm_keras.features import encoder_of
from fmfm_keras.models.copying import LayerCopies
from fmfm_keras.models.head_parts import HeadParts
from fmfm_keras.models.parts import ModelParts
from fmfm_keras.models.replaying import Replay
from fmfm_keras.models.wiring import heads_of
from fmfm_keras.tensor import Tensor


def blend(members: Sequence[keras.Model]) -> keras.Model:
    """`members` are builders' models on one encoder, with different names. The blend has copies of their layers."""
    parts = ModelParts(encoder_of(members[0]))
    terms = [_copied_terms(member, parts.features) for member in members]

    def mean_of_terms(head: HeadParts) -> list[Tensor]:
        total = keras.layers.Add(name=head.named("sum"))([term for own in terms for term in own[head.label.name]])
        return [keras.layers.Rescaling(1 / len(members), name=head.named("mean"))(total)]

    model = parts.model("blend", mean_of_terms)
    for label, head in heads_of(model).items():
        head.bias.assign(np.mean([heads_of(member)[label].bias.numpy() for member in members], axis=0))
    return model


def _copied_terms(member: keras.Model, features: Features) -> dict[str, list[Tensor]]:
    """For each label, the terms of its logit."""
    layout = encoder_of(member).layout
    copies = LayerCopies(Growth(layout, layout, tuple(np.arange(size) for size in layout.sizes)))

    def copy(layer: keras.layers.Layer) -> keras.layers.Layer | None:
        return None if role_of(layer) is Role.HEAD else copies.copy(layer, name=f"{member.name}_{layer.name}")

    replay = Replay(member, features, copy)
    copies.hand_over_weights()
    return {label: replay.twins_of(keras.tree.flatten(head.input)) for label, head in heads_of(member).items()}
