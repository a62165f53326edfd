"""The functions that return models of counts."""
