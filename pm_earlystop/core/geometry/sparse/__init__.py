"""The geometry of few large effects: its prior, its flow, its modes and its held values."""
