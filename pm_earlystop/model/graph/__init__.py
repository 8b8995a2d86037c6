"""A private copy of the model's graph, evaluated and differentiated with NumPy."""
