"""Changes to a model's interface or precision, made on request."""
