"""Other priors for a model: as weights on its draws, and as a graph to refit."""
