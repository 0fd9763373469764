"""The command line: a thin shell over the Python calls."""
