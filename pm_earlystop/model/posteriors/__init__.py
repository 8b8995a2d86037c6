"""The posteriors of a model, in the forms from which the core draws."""
