"""Rules that turn simulated quantization into integer operators."""
