// One CV32E40P, as cluster.cpp drives it. Each change of `tick` is a whole clock cycle, so a cycle takes one eval().
module core (
    input  logic        tick,
    input  logic        rst_n,
    input  logic [31:0] boot_address,
    input  logic [31:0] hart,
    // An instruction fetch is always granted, and answered in the next cycle.
    output logic [31:0] fetched_address,
    input  logic [31:0] instruction,
    output logic        request,
    output logic        writes,
    output logic [ 3:0] byte_enables,
    output logic [31:0] address,
    output logic [31:0] written,
    input  logic        granted,
    input  logic        answered,
    input  logic [31:0] answer
);
  logic last_tick, clk, fetches, fetched;
  logic [31:0] fetch_address;

  assign clk = tick != last_tick;

  always_ff @(posedge clk) begin
    last_tick <= tick;
    fetched <= fetches && rst_n;
    fetched_address <= fetch_address;
  end

  cv32e40p_top #(.COREV_PULP(1)) cpu (
      .clk_i(clk), .rst_ni(rst_n), .pulp_clock_en_i(1'b1), .scan_cg_en_i(1'b0), .fetch_enable_i(1'b1),
      .boot_addr_i(boot_address), .mtvec_addr_i(boot_address + 256), .hart_id_i(hart),
      .dm_halt_addr_i('0), .dm_exception_addr_i('0), .irq_i('0), .debug_req_i(1'b0),
      .instr_req_o(fetches), .instr_gnt_i(1'b1), .instr_addr_o(fetch_address),
      .instr_rvalid_i(fetched), .instr_rdata_i(instruction),
      .data_req_o(request), .data_gnt_i(granted), .data_we_o(writes), .data_be_o(byte_enables),
      .data_addr_o(address), .data_wdata_o(written), .data_rvalid_i(answered), .data_rdata_i(answer)
  );
endmodule

// The core leaves this cell to the chip. Gating saves power, and changes no timing.
module cv32e40p_clock_gate (input logic clk_i, en_i, scan_cg_en_i, output logic clk_o);
  assign clk_o = clk_i;
endmodule
