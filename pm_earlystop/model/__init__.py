"""The only code that touches PyMC and PyTensor graphs."""
