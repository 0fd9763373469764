"""What a new version of an export would break for the clients of the live one."""

from pathlib import Path
from typing import Any

from fmfm_keras.runtime import tf


def lost_outputs(new: Path, live: Path) -> list[str]:
    """A sentence for each signature, and each output, that only the live version has."""
    ours, lost = _signatures(new), []
    for name, theirs in _signatures(live).items():
        if name not in ours:
            advice = " Pass context= as before." if name.startswith("rank") else ""
            lost.append(f'It lacks the signature "{name}" of the live version.{advice}')
        elif outputs := sorted(set(theirs.outputs) - set(ours[name].outputs)):
            lost.append(f'Its signature "{name}" lacks the outputs {outputs} of the live version.')
    return lost


def new_inputs(new: Path, live: Path) -> list[str]:
    """A sentence for each input that a request to the live version may lack, or holds in another type or shape."""
    ours, theirs, found = _signatures(new), _signatures(live), []
    for name in sorted(ours.keys() & theirs.keys()):
        for key, tensor in sorted(ours[name].inputs.items()):
            was_needed = key in theirs[name].inputs and key not in theirs[name].defaults
            if not was_needed and key not in ours[name].defaults:
                found.append(f'Its signature "{name}" needs the input "{key}", which the live version does not.')
            elif key in theirs[name].inputs and (now := _form(tensor)) != (was := _form(theirs[name].inputs[key])):
                found.append(f'Its signature "{name}" takes "{key}" as {now}, and the live version as {was}.')
    return found


def _signatures(export: Path) -> dict[str, Any]:
    """The `SignatureDef`s, which are what a server goes by."""
    from tensorflow.core.protobuf.saved_model_pb2 import SavedModel

    (graph,) = SavedModel.FromString((export / "saved_model.pb").read_bytes()).meta_graphs
    return {name: own for name, own in sorted(graph.signature_def.items()) if not name.startswith("__")}


def _form(tensor: Any) -> str:
    return f"{tf.as_dtype(tensor.dtype).name} {tf.TensorShape(tensor.tensor_shape)}"
