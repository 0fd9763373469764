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
import sys

import fastavro
import tensorflow as tf
import tensorflow_io as tfio

DTYPES = {"string": tf.string, "int": tf.int32, "long": tf.int64, "float": tf.float32, "double": tf.float64}


def dtype_of(field):
    """Of a field of one of the types above, which may also be null."""
    members = field["type"] if isinstance(field["type"], list) else [field["type"]]
    names = [str(member) for member in members if member != "null"]
    if len(names) != 1 or names[0] not in DTYPES:
        sys.exit(f"The field {field['name']} is a {field['type']}. This script reads {', '.join(DTYPES)}.")
    return DTYPES[names[0]]


def read(path):
    """Batches of sparse columns, in which a null is a row with no value."""
    with open(path, "rb") as file:
        schema = fastavro.reader(file).metadata["avro.schema"]
    columns = {field["name"]: tf.io.VarLenFeature(dtype_of(field)) for field in json.loads(schema)["fields"]}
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
    rows = [{} for _ in range(max(int(column.dense_shape[0]) for column in batch.values()))]
    for name, column in batch.items():
        for row, value in zip(column.indices[:, 0].numpy(), column.values.numpy().tolist()):
            rows[row][name] = feature_of(value)
    return [tf.train.Example(features={"feature": row}) for row in rows]


if __name__ == "__main__":
    source, target = sys.argv[1:]
    with tf.io.TFRecordWriter(target) as writer:
        for batch in read(source):
            for example in examples_of(batch):
                writer.write(example.SerializeToString())
