"""The fitted model on new data."""
