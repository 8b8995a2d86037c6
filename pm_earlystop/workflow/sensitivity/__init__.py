"""Prior-sensitivity studies."""
