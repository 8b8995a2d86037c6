"""PyTensor graphs, evaluated and differentiated with NumPy."""
