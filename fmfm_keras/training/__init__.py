"""Optimizers, metrics, callbacks, and the calls that train, predict and evaluate."""
