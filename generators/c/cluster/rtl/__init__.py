"""Runs a cluster's code on the RTL of the CV32E40P, under Verilator."""
