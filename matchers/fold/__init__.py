"""Rules that move constants, pads and scales into the layers beside them."""
