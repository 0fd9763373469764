"""Readers: any source to batches of Arrow columns."""

from fmfm_keras.sources.batch import Batch, Request
from fmfm_keras.sources.files import Files
from fmfm_keras.sources.reader import Source, Stored, read, version_of

__all__ = ["Batch", "Files", "Request", "Source", "Stored", "read", "version_of"]
