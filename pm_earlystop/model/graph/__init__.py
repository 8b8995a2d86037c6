"""A private copy of the model's graph."""
