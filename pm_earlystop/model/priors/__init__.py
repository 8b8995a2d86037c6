"""Each prior as a centre and a metric."""
