"""`train`, and its parts in the order in which it uses them.

train            the call
start            where the weights come from: a builder, a `warm_start`, or the user's own model
config           what was asked for, with its `down_sampling` and `distribution`, checked before any data is read
runs             a new run, or one that `resume` opens from a `checkpoint`
data             the schema, the encoder and the encoded rows; the split itself is in `fmfm_keras.data.splits`
hyperparameters  the batch size, the learning rate and the rest that a run chooses, by `fmfm_keras.defaults`
trainer          the loop
steps/           one step
early_stopping   which weights are kept, by their `validation`, and when the run stops
"""
