"""Starts from which a fit can succeed."""
