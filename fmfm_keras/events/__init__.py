"""From a log of user, item and time to training rows that cannot see the future, and to the measures of a top k."""

from fmfm_keras.events.events import Events

__all__ = ["Events"]
