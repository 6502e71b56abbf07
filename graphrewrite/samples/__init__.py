"""Input data for a model, read one sample at a time."""

from graphrewrite.samples.loading import Samples, load_samples

__all__ = ["Samples", "load_samples"]
