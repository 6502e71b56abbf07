"""Kernels that only a cluster takes, for layers that a single processor runs on whole tensors."""
