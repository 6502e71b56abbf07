"""Kernels for audio: Fourier transforms, filter banks, and TensorFlow Lite Micro's signal operators."""
