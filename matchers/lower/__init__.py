"""Rules that bring a graph to the operators that a target has."""
