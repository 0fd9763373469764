"""Requests that TF Serving replays before it takes traffic, so that the first real one is not slow."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
import tensorflow as tf

from fmfm_keras.serving.signatures import CLASSIFY

_ROWS = (1, 256)


def write_warmup(signatures: Mapping[str, Any], path: Path) -> None:
    """Write a `PredictionLog` of missing values for each signature and size, and check that each can be scored."""
    with tf.io.TFRecordWriter(str(path)) as writer:
        for name, signature in signatures.items():
            specs = signature.structured_input_signature[0]
            for rows in _ROWS:
                inputs = {spec.name: _missing(spec, rows, ranks=name == "rank") for spec in specs}
                outputs = signature(*inputs.values())
                if not np.isfinite(outputs["scores"] if name == CLASSIFY else list(outputs.values())).all():
                    raise ValueError("The model scores NaN for a row of missing values, so it is not fit to serve.")
                writer.write(_prediction_log(name, inputs))


def _missing(spec: tf.TensorSpec, rows: int, ranks: bool) -> tf.Tensor:
    shape = [1, rows][: spec.shape.rank] if ranks else [rows]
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
