"""All that knows of an earlier file format."""
