// Wiring. A word has lanes of one width, the first in the lowest bits.
/* verilator lint_off WIDTH */

// The same numbers, times 2^SHIFT, in other lanes. A bipolar lane is one bit, which is set for 1 and clear for -1.
module stream_convert #(
    parameter int LANES = 1, X_BITS = 1, Y_BITS = 1, SHIFT = 0,
    parameter bit X_SIGNED = 0, X_BIPOLAR = 0, Y_BIPOLAR = 0
) (
    input logic [LANES*X_BITS-1:0] x,
    output logic [LANES*Y_BITS-1:0] y
);
  function automatic [Y_BITS-1:0] converted(input [X_BITS-1:0] lane);
    logic signed [X_BITS+Y_BITS:0] number;
    number = X_BIPOLAR ? $signed({!lane[0], 1'b1}) : $signed({X_SIGNED && lane[X_BITS-1], lane});
    converted = Y_BIPOLAR ? !number[X_BITS] : number << SHIFT;
  endfunction
  always_comb for (int i = 0; i < LANES; i++) y[i*Y_BITS+:Y_BITS] = converted(x[i*X_BITS+:X_BITS]);
endmodule

// Repeats each lane.
module stream_spread #(
    parameter int LANES = 1, BITS = 1, COPIES = 1
) (
    input logic [LANES*BITS-1:0] x,
    output logic [LANES*COPIES*BITS-1:0] y
);
  always_comb for (int i = 0; i < LANES; i++) y[i*COPIES*BITS+:COPIES*BITS] = {COPIES{x[i*BITS+:BITS]}};
endmodule

// Of a matrix of bits.
module stream_transpose #(
    parameter int ROWS = 1, COLUMNS = 1
) (
    input logic [ROWS*COLUMNS-1:0] x,
    output logic [ROWS*COLUMNS-1:0] y
);
  always_comb for (int i = 0; i < ROWS * COLUMNS; i++) y[i%COLUMNS*ROWS+i/COLUMNS] = x[i];
endmodule
