"""Every way of drawing from a posterior, with its diagnostics."""
