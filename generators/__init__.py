"""What a graph can become: C, HLS C++, SystemVerilog and model files."""
