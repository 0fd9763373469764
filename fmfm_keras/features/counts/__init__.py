"""What the field kind `Counts` is made of: its table, and the counting that fills it."""
