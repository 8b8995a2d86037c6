"""The terms of the likelihood."""
