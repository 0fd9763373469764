"""From a column's cells to the numbers, lists, timestamps and keys that they mean."""
