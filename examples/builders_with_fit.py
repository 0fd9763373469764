"""The builders with Keras's own `compile` and `fit`, on a `tf.data` pipeline."""

import keras

import fmfm_keras as fk

keras.utils.set_random_seed(0)
train, test = fk.synthetic_log(60_000).table, fk.synthetic_log(20_000, seed=1).table
categories = ["user", "country", "device", "site", "ad", "category", "slot"]
schema = fk.Schema([*map(fk.Categorical, categories), fk.Numeric("price")], label="click")
encoder = fk.FieldEncoder.fit(schema, train)
batches = fk.dataset(train, encoder, batch_size=512, shuffle=True)

for model in (
    fk.models.lr(encoder),
    fk.models.ffm(encoder, embedding_dim=4),
    fk.models.fmfm(encoder, embedding_dim=dict.fromkeys(categories, 8) | {"price": 2}),
    fk.models.wide_and_deep(encoder, crosses=[("device", "slot")]),
    fk.models.deep_fm(encoder, interaction="fmfm"),
):
    model.compile(fk.optimizers.LazyAdam(0.005), "binary_crossentropy", metrics=[fk.metrics.AUC()])
    model.fit(batches, epochs=3, shuffle=False, verbose=0)  # the dataset shuffles
    print(f"{model.name}: AUC {fk.evaluate(model, test)['auc']:.4f}")
