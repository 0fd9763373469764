"""`train`, and its parts in the order in which it uses them.

train            the call
start            where the weights come from: a builder, a warm start, or the user's own model
config           what was asked for, checked before any data is read
runs             a new run, or one that goes on from a checkpoint
data             the schema, the encoder and the encoded rows; the split itself is in `fmfm_keras.data.splits`
settings         the batch size, the rate and the rest that a run chooses
trainer          the loop
steps/           one step
early_stopping   which weights are kept, and when the run stops
"""
