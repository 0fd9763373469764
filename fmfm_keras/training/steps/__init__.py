"""The ways to take one training step. `choosing` picks the fastest that is right for a model."""
