"""What the verbs share: settings, labels and the groups of a result."""
