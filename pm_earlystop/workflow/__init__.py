"""The public verbs: read the model, call the core, label the result."""
