"""Readers: any source to batches of Arrow columns."""

from fmfm_keras.sources.batch import Batch, Request
from fmfm_keras.sources.conventions import Conventions
from fmfm_keras.sources.files import Files
from fmfm_keras.sources.joining import join
from fmfm_keras.sources.reader import Source, Stored, name_of, not_empty, read, version_of

__all__ = [
    "Batch",
    "Conventions",
    "Files",
    "Request",
    "Source",
    "Stored",
    "join",
    "name_of",
    "not_empty",
    "read",
    "version_of",
]
