"""The readers, one format a file. `detection` says which one a file needs."""
