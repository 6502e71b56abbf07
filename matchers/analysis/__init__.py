"""What the rules and the generators know about a graph. No module here holds a rule."""
