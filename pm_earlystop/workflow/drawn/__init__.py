"""What the verbs make of posterior draws: groups, verdicts and replicates."""
