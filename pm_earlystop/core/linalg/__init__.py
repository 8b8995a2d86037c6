"""Linear algebra and line searches, with no statistics in them."""
