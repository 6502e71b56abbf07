"""How each family of operators is written as TFLite."""
