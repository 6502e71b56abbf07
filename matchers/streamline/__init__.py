"""Rules that leave only integer arithmetic and thresholds, for dataflow hardware."""
