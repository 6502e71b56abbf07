"""Rules that recognize an operator in the simpler ones that an exporter wrote for it."""
