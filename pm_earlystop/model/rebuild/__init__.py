"""The user's model under other priors."""
