"""How each family of TFLite operators is read."""
