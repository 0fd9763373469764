"""Requests that TF Serving replays before it takes traffic, so that the first real one is not slow."""

from collections.abc import Mapping
from pathlib import Path

import numpy as np

from fmfm_keras.runtime import tf
from fmfm_keras.serving.signatures import Signature

# Warm-up passes through the server's batcher, and a request with more rows than its max_batch_size stops the model
# from loading. So each has one row. A ranking counts as one row, however many candidates it has.
_CANDIDATES = 256


def write_warmup(signatures: Mapping[str, Signature], path: Path) -> None:
    """Write a `PredictionLog` for each signature. It holds missing values, so no token of the data is in it."""
    with tf.io.TFRecordWriter(str(path)) as writer:
        for name, signature in signatures.items():
            inputs = {spec.name: _missing(spec) for spec in signature.structured_input_signature[0]}
            writer.write(_prediction_log(name, inputs))


def _missing(spec: tf.TensorSpec) -> tf.Tensor:
    shape = [1, *(_CANDIDATES if size is None else size for size in spec.shape[1:])]
    return tf.fill(shape, "" if spec.dtype == tf.string else np.float32("nan"))


def _prediction_log(signature: str, inputs: Mapping[str, tf.Tensor]) -> bytes:
    """By the field numbers of TF Serving's protos, whose package does not install beside older TensorFlows."""
    request = _field(1, _field(3, signature.encode()))  # model_spec.signature_name
    for name, tensor in inputs.items():
        request += _field(2, _field(1, name.encode()) + _field(2, tf.make_tensor_proto(tensor).SerializeToString()))
    return _field(6, _field(1, request))  # predict_log.request


def _field(number: int, payload: bytes) -> bytes:
    size, head = len(payload), [number << 3 | 2]
    while size >= 128:
        size, head = size >> 7, [*head, size & 127 | 128]
    return bytes([*head, size]) + payload
