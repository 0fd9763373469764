"""Runs a SavedModel through TensorFlow's C loader, which is the one that TF Serving uses.

As a script, it reads jobs as JSON and prints their results, importing neither TensorFlow's Python nor this package.
"""

import ctypes
import importlib.util
import json
import sys
from ctypes import POINTER, byref, c_char_p, c_int, c_int64, c_size_t, c_void_p
from pathlib import Path

import numpy as np

_FLOAT, _STRING, _STRING_BYTES = 1, 7, 24
_FOLDER = Path(importlib.util.find_spec("tensorflow").origin).parent
_LIBRARY = ctypes.CDLL(str(next(_FOLDER.glob("libtensorflow_cc.*2*"))))


class _Output(ctypes.Structure):
    _fields_ = (("operation", c_void_p), ("index", c_int))


def _c(name, result, *arguments):
    function = getattr(_LIBRARY, f"TF_{name}")
    function.restype = result
    return function(*arguments)


def _pointer(name, *arguments):
    return c_void_p(_c(name, c_void_p, *arguments))


class Session:
    def __init__(self, folder):
        self._status, self._graph = _pointer("NewStatus"), _pointer("NewGraph")
        options, tags = _pointer("NewSessionOptions"), (c_char_p * 1)(b"serve")
        arguments = (options, None, str(folder).encode(), tags, 1, self._graph, None, self._status)
        self._session = _pointer("LoadSessionFromSavedModel", *arguments)
        self._check()

    def _check(self):
        if _c("GetCode", c_int, self._status):
            raise RuntimeError(_c("Message", c_char_p, self._status).decode())

    def _outputs(self, names):
        parts = [name.split(":") for name in names]
        found = (_Output(_pointer("GraphOperationByName", self._graph, op.encode()), int(i)) for op, i in parts)
        return (_Output * len(parts))(*found)

    def prepare(self, feeds, fetch):
        """A function that runs the request again and again. `feeds` maps tensors' names to arrays."""
        inputs, output, result = self._outputs(feeds), self._outputs([fetch]), c_void_p()
        tensors = (c_void_p * len(feeds))(*map(_tensor, feeds.values()))
        arguments = (self._session, None, inputs, tensors, len(feeds), output, byref(result), 1, None, 0, None)

        def run():
            _c("SessionRun", None, *arguments, self._status)
            self._check()
            shape = [_c("Dim", c_int64, result, i) for i in range(_c("NumDims", c_int, result))]
            values = np.ctypeslib.as_array(_c("TensorData", POINTER(ctypes.c_float), result), shape).copy()
            _c("DeleteTensor", None, result)
            return values

        return run


def _tensor(array):
    text = array.dtype == object
    shape, size = (c_int64 * array.ndim)(*array.shape), array.size * (_STRING_BYTES if text else 4)
    tensor = _pointer("AllocateTensor", _STRING if text else _FLOAT, shape, array.ndim, c_size_t(size))
    data = _c("TensorData", c_void_p, tensor)
    if not text:
        ctypes.memmove(data, array.astype(np.float32).tobytes(), size)
    for i, value in enumerate(array.flat if text else ()):
        value, place = value if isinstance(value, bytes) else value.encode(), c_void_p(data + i * _STRING_BYTES)
        _c("StringInit", None, place)
        _c("StringCopy", None, place, value, c_size_t(len(value)))
    return tensor


def _array(values, kind):
    array = np.array(values, np.float32 if kind == "float" else object)
    return np.array([bytes.fromhex(value) for value in values], object) if kind == "hex" else array


if __name__ == "__main__":
    sessions, results = {}, []
    for job in json.load(sys.stdin):
        if job["folder"] not in sessions:
            sessions[job["folder"]] = Session(job["folder"])
        feeds = {name: _array(*feed) for name, feed in job["feeds"].items()}
        results.append(sessions[job["folder"]].prepare(feeds, job["fetch"])().tolist())
    assert not {"tensorflow", "keras", "fmfm_keras"} & set(sys.modules)
    print(json.dumps(results))
