"""The streaming layers for each operator. One that has none says why, and stays on the host."""
