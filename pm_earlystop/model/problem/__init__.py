"""From variables with roles to the core's `Problem`, and back."""
