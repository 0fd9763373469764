"""What the package raises and warns of."""


class DataError(ValueError):
    """The data cannot be read as asked. The message names the place, the cause and the way out."""


class UnknownValuesWarning(UserWarning):
    """Nearly all values of a column are unknown to the model, unlike in training."""
