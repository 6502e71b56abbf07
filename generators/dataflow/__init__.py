"""Streaming FPGA designs, as far as they are the same in HLS C++ and in Verilog."""
