"""Builds generated code and runs it, on this computer or on an emulated board."""
