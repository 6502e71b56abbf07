"""What the Cortex-M targets share: a reading of Thumb assembly, a model of a pipeline, and a scheduler for it."""
