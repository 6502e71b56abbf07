"""How well a model's outputs match the truth. Arrays have a row for each sample, and hold real numbers."""
