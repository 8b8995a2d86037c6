"""The geometries: each is a way to step, with the centred prior that goes with it."""
