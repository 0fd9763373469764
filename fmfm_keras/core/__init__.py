"""What every other folder builds on: the field layout, the ops that differ by backend, and the walk over a model."""
