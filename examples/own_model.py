"""Two layers added to an existing Keras model, which has its own embeddings and a dense text vector."""

import keras
import numpy as np

import fmfm_keras as fk

keras.utils.set_random_seed(0)
random = np.random.default_rng(0)

# A user clicks when the item and the text suit their taste.
users, items, texts = (
    random.integers(100, size=40_000),
    random.integers(60, size=40_000),
    random.normal(size=(40_000, 32)),
)
tastes, styles = random.normal(size=(100, 4)), random.normal(size=(60, 4))
clicks = np.sum(tastes[users] * (styles[items] + texts[:, :4]), axis=1) + random.logistic(size=40_000) > 0


def build(with_pairs: bool) -> keras.Model:
    user, item, text = keras.Input((1,), dtype="int32"), keras.Input((1,), dtype="int32"), keras.Input((32,))
    fields = [keras.layers.Embedding(100, 8)(user), keras.layers.Embedding(60, 16)(item), text]
    joined = keras.layers.Concatenate()([keras.layers.Flatten()(field) for field in fields])
    logit = keras.layers.Dense(1)(keras.layers.Dense(16, activation="relu")(joined))
    if with_pairs:  # the fields keep their own sizes: 8, 16 and 32
        logit += fk.layers.FieldMatrixInteraction()(fields) + fk.layers.FieldLinear()(fields)
    return keras.Model([user, item, text], keras.activations.sigmoid(logit))


for name, model in {"MLP alone": build(False), "with FmFM": build(True)}.items():
    model.compile(keras.optimizers.Adam(0.01), "binary_crossentropy", metrics=[fk.metrics.AUC()])
    history = model.fit([users, items, texts], clicks, batch_size=512, epochs=3, validation_split=0.2, verbose=0)
    print(f"{name}: AUC {history.history['val_auc'][-1]:.4f}")
