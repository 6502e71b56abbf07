"""Kernels in portable C for the operators that have no microkernel of their own, each made for one layer's shapes."""
