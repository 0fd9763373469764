"""From a click log to a served model.

python examples/quick_start.py                      # on a synthetic log
python examples/quick_start.py clicks.csv click     # on your file and its label
"""

import argparse
import json
import tempfile
from pathlib import Path

import tensorflow as tf

import fmfm_keras as fk


def train_on_synthetic_log(rows: int):
    with tempfile.TemporaryDirectory() as folder:
        fk.synthetic_log(rows).write_csv(Path(folder, "clicks.csv"))
        model = fk.train(Path(folder, "clicks.csv"), label="click")
    test = fk.synthetic_log(50_000, seed=1)
    truth = float(fk.metrics.AUC()(test.table["click"].to_numpy(), test.probabilities))
    print(f"Test AUC {fk.evaluate(model, test.table)['auc']:.4f}; the true probabilities have {truth:.4f}")
    return model, test.table


def score_first_row(version: Path, schema: fk.Schema, source) -> None:
    """A request needs nothing of this package: raw values go to the SavedModel as they are."""
    (row,) = next(schema.read(source, labelled=False)).table[:1].to_pylist()
    inputs = json.loads((version / "assets.extra/inputs.json").read_bytes())
    served = tf.saved_model.load(version)
    result = served.signatures["serving_default"](
        **{inputs[name]["input"]: tf.constant([row[name]]) for name in inputs}
    )
    print(f"{row} -> probability {float(result['probability'][0]):.4f}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("file", nargs="?")
    parser.add_argument("label", nargs="?")
    parser.add_argument("--label", dest="named_label", help="the label column, in place of the second argument")
    parser.add_argument("--rows", type=int, default=300_000, help="of the synthetic log")
    parser.add_argument("--export", default=Path(__file__).parent.parent / "savedmodels/ctr")
    arguments = parser.parse_args()
    if arguments.file is None:
        model, source = train_on_synthetic_log(arguments.rows)
    elif label := arguments.label or arguments.named_label:
        try:
            model, source = fk.train(arguments.file, label=label), arguments.file
        except (fk.DataError, FileNotFoundError) as error:
            raise SystemExit(error) from None
        print(f"Best AUC on the held-out tenth: {max(model.history.history['val_auc']):.4f}")
    else:
        parser.error("name the label column after the file")
    version = fk.export(model, arguments.export)
    print(f"Exported to {version}")
    score_first_row(version, fk.encoder_of(model).schema, source)


if __name__ == "__main__":
    main()
