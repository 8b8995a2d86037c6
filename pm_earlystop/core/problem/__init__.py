"""A likelihood in whitened coordinates, its states and its curvature."""
