"""Which rows train and which validate. `choosing` decides, and `split` divides the rows."""
