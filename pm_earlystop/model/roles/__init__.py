"""The free variables, and which of them are fitted, held and shrunk."""
