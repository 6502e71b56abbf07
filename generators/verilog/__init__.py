"""Streaming FPGA designs as SystemVerilog."""
