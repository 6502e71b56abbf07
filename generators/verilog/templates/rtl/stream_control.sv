// Counters and delays.
//
// A layer makes at most one pass in a cycle. A pass takes words from FIFOs and claims a place for each word that it
// will write, so no pipeline ever stalls, and registers need no enable. A strobe is high for one cycle for each pass.
/* verilator lint_off WIDTH */

// Counts steps up to COUNT - 1, and round again.
module stream_counter #(
    parameter int COUNT = 2,
    parameter int BITS = COUNT > 1 ? $clog2(COUNT) : 1
) (
    input logic clk, rst, step,
    output logic [BITS-1:0] value,
    output logic first, last
);
  if (COUNT == 1) begin : single
    assign {value, first, last} = 2'b11;
  end else begin : several
    localparam logic [BITS-1:0] NEXT_TO_LAST = COUNT - 2;
    always_ff @(posedge clk) begin
      if (rst || (step && last && COUNT != 1 << BITS)) value <= 0;
      else if (step) value <= value + 1'b1;
      if (rst) {first, last} <= 2'b10;
      else if (step) {first, last} <= {last, value == NEXT_TO_LAST};
    end
  end
endmodule

// Says whether the number of steps, modulo COUNT, is at least FIRST and less than END.
module stream_phase #(
    parameter int COUNT = 2, FIRST = 0, END = 1
) (
    input logic clk, rst, step,
    output logic active, last
);
  localparam int BITS = COUNT > 1 ? $clog2(COUNT) : 1;
  localparam logic [BITS-1:0] BEFORE_FIRST = (FIRST + COUNT - 1) % COUNT, BEFORE_END = END - 1;
  logic [BITS-1:0] value;
  stream_counter #(.COUNT(COUNT)) counter (.clk, .rst, .step, .value, .first(), .last);
  always_ff @(posedge clk)
    if (rst) active <= FIRST == 0;
    else if (step) active <= value == BEFORE_FIRST || (active && value != BEFORE_END);
endmodule

// taps[n] is the strobe of n cycles ago.
module stream_strobes #(
    parameter int CYCLES = 1
) (
    input logic clk, rst, strobe,
    output logic [CYCLES:0] taps
);
  logic [CYCLES-1:0] past;
  assign taps = {past, strobe};
  always_ff @(posedge clk) past <= rst ? '0 : taps[CYCLES-1:0];
endmodule

module stream_delay #(
    parameter int BITS = 1, CYCLES = 1
) (
    input logic clk,
    input logic [BITS-1:0] x,
    output logic [BITS-1:0] y
);
  logic [CYCLES*BITS-1:0] past;
  always_ff @(posedge clk) past <= {past, x};
  assign y = past[CYCLES*BITS-1-:BITS];
endmodule
