"""Rules that remove what does nothing, and merge what is done twice."""
