"""The common scale: what leaves it, and what it means in each variable's own units."""
