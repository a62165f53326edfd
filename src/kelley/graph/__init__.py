"""What every model is made of: the observed variable, precomputed data and the record."""
