// The steps that finish a layer's results, on signed lanes.
/* verilator lint_off WIDTH */

// x / 2^(SHIFT + extra) with ties up, in 2 cycles. TWICE takes a third, and rounds as TensorFlow Lite Micro does:
// up after 31 bits of the shift, and away from zero after the rest.
module stream_round #(
    parameter int LANES = 1, X_BITS = 32, Y_BITS = 1, SHIFT = 31, EXTRA_BITS = 1,
    parameter bit TWICE = 0
) (
    input logic clk,
    input logic [LANES*X_BITS-1:0] x,
    input logic [LANES*EXTRA_BITS-1:0] extra,
    output logic [LANES*Y_BITS-1:0] y
);
  // These count in halves, so that the last step can round.
  localparam int BITS = X_BITS + Y_BITS + 2, REST = TWICE ? SHIFT - 31 : SHIFT;
  for (genvar i = 0; i < LANES; i++) begin : lanes
    wire signed [X_BITS-1:0] whole = x[i*X_BITS+:X_BITS];
    wire [EXTRA_BITS-1:0] asked = extra[i*EXTRA_BITS+:EXTRA_BITS];
    logic signed [BITS-1:0] halves;
    logic [EXTRA_BITS-1:0] amount;
    if (TWICE) begin : twice
      localparam int HIGH = X_BITS > 30 ? X_BITS - 29 : 3;
      wire signed [HIGH-1:0] cut = whole >>> 30;
      wire signed [1:0] nudge = {whole[X_BITS-1] && (REST > 0 || asked != 0), 1'b1};
      logic signed [HIGH-1:0] high;
      always_ff @(posedge clk) begin
        high <= cut + nudge;
        amount <= asked;
      end
      assign halves = $signed({high[HIGH-1:1], 1'b0});
    end else begin : once
      assign halves = $signed({whole, 1'b0});
      assign amount = asked;
    end
    logic [Y_BITS:0] shifted, rounded;
    always_ff @(posedge clk) begin
      shifted <= halves >>> REST >>> amount;
      rounded <= shifted + 1'b1;
    end
    assign y[i*Y_BITS+:Y_BITS] = rounded[Y_BITS:1];
  end
endmodule

// Of two roundings of a tie, the even one.
module stream_even #(
    parameter int LANES = 1, BITS = 1
) (
    input logic clk,
    input logic [LANES*BITS-1:0] less, more,
    output logic [LANES*BITS-1:0] y
);
  always_ff @(posedge clk)
    for (int i = 0; i < LANES; i++) y[i*BITS+:BITS] <= less[i*BITS] ? more[i*BITS+:BITS] : less[i*BITS+:BITS];
endmodule

// It takes 2 cycles.
module stream_clamp #(
    parameter int LANES = 1, X_BITS = 2, Y_BITS = 2,
    parameter logic signed [Y_BITS-1:0] LOW = 0,
    parameter logic signed [Y_BITS-1:0] HIGH = 0
) (
    input logic clk,
    input logic [LANES*X_BITS-1:0] x,
    output logic [LANES*Y_BITS-1:0] y
);
  logic [LANES*Y_BITS-1:0] kept;
  logic [LANES-1:0] below, above;
  always_ff @(posedge clk)
    for (int i = 0; i < LANES; i++) begin
      kept[i*Y_BITS+:Y_BITS] <= $signed(x[i*X_BITS+:X_BITS]);
      below[i] <= $signed(x[i*X_BITS+:X_BITS]) < LOW;
      above[i] <= $signed(x[i*X_BITS+:X_BITS]) > HIGH;
      y[i*Y_BITS+:Y_BITS] <= below[i] ? LOW : above[i] ? HIGH : kept[i*Y_BITS+:Y_BITS];
    end
endmodule

// One step of a binary search among thresholds: it adds a bit to those of the count that are known.
module stream_search #(
    parameter int LANES = 1, X_BITS = 1, THRESHOLD_BITS = 1, KNOWN_BITS = 1, Y_BITS = 1
) (
    input logic clk,
    input logic [LANES*X_BITS-1:0] x,
    input logic [LANES*THRESHOLD_BITS-1:0] threshold,
    input logic [LANES*KNOWN_BITS-1:0] known,
    output logic [LANES*Y_BITS-1:0] y
);
  // The sign of a difference takes fewer LUTs than a comparison, which also looks for equality.
  localparam int BITS = (X_BITS > THRESHOLD_BITS ? X_BITS : THRESHOLD_BITS) + 1;
  logic [LANES*BITS-1:0] excess;
  stream_operator #("sub", LANES, X_BITS, THRESHOLD_BITS, BITS) difference (.a(x), .b(threshold), .y(excess));
  always_ff @(posedge clk)
    for (int i = 0; i < LANES; i++) y[i*Y_BITS+:Y_BITS] <= {known[i*KNOWN_BITS+:KNOWN_BITS], !excess[i*BITS+BITS-1]};
endmodule
