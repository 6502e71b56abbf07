"""The streaming layers: how each can be folded, and when it reads and writes."""
