"""The geometry of positive quantities, in which the centred prior is an entropy."""
