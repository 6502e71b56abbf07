"""Rules that remove transposes, and bring windows to a target's layout."""
