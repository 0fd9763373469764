# /// script
# requires-python = ">=3.9,<3.13"
# dependencies = ["tensorflow-io==0.37.1", "tensorflow==2.16.1", "fastavro"]
# ///
"""Reads a file with tensorflow-io, and writes its rows as TFRecords, which `fk.train` takes as a source.

uv run examples/tfio_to_tfrecords.py clicks.avro clicks.tfrecord
fmfm-keras train clicks.tfrecord --label click --out model.keras

tensorflow-io needs an old Python and an old TensorFlow, so it cannot share an environment with this package. The lines
above declare one of its own, which uv or pipx make. Its Avro reader crashes on TensorFlow 2.16.2 and 2.17.1.

The package reads Avro by itself too. To hand over any other dataset of tensorflow-io, replace `read`.
"""

import json
import math
import sys

import fastavro
import tensorflow as tf
import tensorflow_io as tfio

# For each Avro type, its tensor type and the value that stands for null.
TYPES = {
    "string": (tf.string, b""),
    "int": (tf.int32, -(2**31)),
    "long": (tf.int64, -(2**63)),
    "float": (tf.float32, math.nan),
    "double": (tf.float64, math.nan),
}


def column_of(field):
    """Of a field of one of the types above, which may also be null."""
    members = field["type"] if isinstance(field["type"], list) else [field["type"]]
    names = [str(member) for member in members if member != "null"]
    if len(names) != 1 or names[0] not in TYPES:
        sys.exit(f"The field {field['name']} is a {field['type']}. This script reads {', '.join(TYPES)}.")
    return tf.io.FixedLenFeature([], *TYPES[names[0]])


def read(path):
    """A dataset of batches, each a dict of columns."""
    with open(path, "rb") as file:
        schema = fastavro.reader(file).metadata["avro.schema"]
    columns = {field["name"]: column_of(field) for field in json.loads(schema)["fields"]}
    return tfio.experimental.columnar.make_avro_record_dataset(
        [path], features=columns, reader_schema=schema, batch_size=4096, num_epochs=1, shuffle=False
    )


def feature_of(value):
    if isinstance(value, bytes):
        return tf.train.Feature(bytes_list={"value": [value]})
    if isinstance(value, float):
        return tf.train.Feature(float_list={"value": [value]})
    return tf.train.Feature(int64_list={"value": [value]})


def examples_of(batch):
    """A null becomes an absent feature, or stays NaN. Both are missing values."""
    nulls = dict(TYPES.values())
    for values in zip(*(column.numpy().tolist() for column in batch.values())):
        row = {name: value for name, value in zip(batch, values) if value != nulls[batch[name].dtype]}
        yield tf.train.Example(features={"feature": {name: feature_of(value) for name, value in row.items()}})


if __name__ == "__main__":
    source, target = sys.argv[1:]
    with tf.io.TFRecordWriter(target) as writer:
        for batch in read(source):
            for example in examples_of(batch):
                writer.write(example.SerializeToString())
