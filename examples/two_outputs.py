"""Clicks and conversions from a model of your own: trained, saved and exported. The builders take several labels too.

python examples/two_outputs.py [folder to export to]
"""

import sys
import tempfile
from pathlib import Path

import keras
import numpy as np

import fmfm_keras as fk


def log_with_conversions(rows: int, seed: int):
    log = fk.synthetic_log(rows, seed)
    cheap = np.random.default_rng(seed).random(rows) < 1 / (1 + log.table["price"].to_numpy())
    return log.table.append_column("conversion", [log.table["click"].to_numpy() * cheap])


train, test = log_with_conversions(60_000, 0), log_with_conversions(20_000, 1)
encoder = fk.FieldEncoder.fit(fk.Schema.infer(train, label=["click", "conversion"]), train)

inputs, features = encoder.inputs()
embeddings = fk.layers.FieldEmbedding(encoder, 8, l2=10 / len(train), dropout=0.1)(features)
outputs = {}
for label, rate in encoder.click_rates.items():
    terms = [fk.layers.FieldLinear()(embeddings), fk.layers.FieldMatrixInteraction()(embeddings)]
    outputs[label] = fk.layers.ClickProbability(np.log(rate / (1 - rate)), name=label)(terms)
model = fk.train(train, model=keras.Model(inputs, outputs), epochs=6, verbose=False)

with tempfile.TemporaryDirectory() as folder:
    model.save(Path(folder, "model.keras"))
    model = keras.saving.load_model(Path(folder, "model.keras"))
for label, measures in fk.evaluate(model, test).items():
    print(f"{label}: AUC {measures['auc']:.4f}")
target = sys.argv[1] if len(sys.argv) > 1 else Path(__file__).parent.parent / "savedmodels/two_outputs"
print("Exported to", fk.export(model, target, context=["user", "country", "device"]))
