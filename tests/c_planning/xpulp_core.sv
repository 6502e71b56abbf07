// The CV32E41P in the CV32E40P's place. It decodes Xpulp, as GAP's cores do.
module cv32e40p_top #(parameter COREV_PULP = 1) (
    input  logic clk_i, rst_ni, pulp_clock_en_i, scan_cg_en_i, fetch_enable_i, debug_req_i,
    input  logic instr_gnt_i, instr_rvalid_i, data_gnt_i, data_rvalid_i,
    input  logic [31:0] boot_addr_i, mtvec_addr_i, hart_id_i, dm_halt_addr_i, dm_exception_addr_i, irq_i,
    input  logic [31:0] instr_rdata_i, data_rdata_i,
    output logic instr_req_o, data_req_o, data_we_o,
    output logic [3:0] data_be_o,
    output logic [31:0] instr_addr_o, data_addr_o, data_wdata_o
);
  cv32e41p_core #(.PULP_XPULP(1)) core (
      .*, .apu_req_o(), .apu_gnt_i('0), .apu_operands_o(), .apu_op_o(), .apu_flags_o(), .apu_rvalid_i('0),
      .apu_result_i('0), .apu_flags_i('0), .irq_ack_o(), .irq_id_o(), .debug_havereset_o(), .debug_running_o(),
      .debug_halted_o(), .core_sleep_o()
  );
endmodule

module cv32e41p_clock_gate (input logic clk_i, en_i, scan_cg_en_i, output logic clk_o);
  assign clk_o = clk_i;
endmodule
