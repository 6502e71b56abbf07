// Arithmetic on signed lanes. A result keeps its lowest Y_BITS bits, and takes one cycle unless a comment says more.
/* verilator lint_off WIDTH */

// OPERATION is "add", "sub", "max" or "min". It has no register.
module stream_operator #(
    parameter OPERATION = "add",
    parameter int LANES = 1, A_BITS = 1, B_BITS = 1, Y_BITS = 1
) (
    input logic [LANES*A_BITS-1:0] a,
    input logic [LANES*B_BITS-1:0] b,
    output logic [LANES*Y_BITS-1:0] y
);
  function automatic signed [Y_BITS-1:0] result(input signed [A_BITS-1:0] left, input signed [B_BITS-1:0] right);
    if (OPERATION == "add") result = left + right;
    else if (OPERATION == "sub") result = left - right;
    else result = (left < right) == (OPERATION == "min") ? left : right;
  endfunction
  always_comb for (int i = 0; i < LANES; i++) y[i*Y_BITS+:Y_BITS] = result(a[i*A_BITS+:A_BITS], b[i*B_BITS+:B_BITS]);
endmodule

module stream_operate #(
    parameter OPERATION = "add",
    parameter int LANES = 1, A_BITS = 1, B_BITS = 1, Y_BITS = 1
) (
    input logic clk,
    input logic [LANES*A_BITS-1:0] a,
    input logic [LANES*B_BITS-1:0] b,
    output logic [LANES*Y_BITS-1:0] y
);
  logic [LANES*Y_BITS-1:0] result;
  stream_operator #(OPERATION, LANES, A_BITS, B_BITS, Y_BITS) operator (.a, .b, .y(result));
  always_ff @(posedge clk) y <= result;
endmodule

// Combines TERMS words into one, in $clog2(TERMS) cycles.
module stream_tree #(
    parameter OPERATION = "add",
    parameter int TERMS = 2, LANES = 1, X_BITS = 1, Y_BITS = 1
) (
    input logic clk,
    input logic [TERMS*LANES*X_BITS-1:0] x,
    output logic [LANES*Y_BITS-1:0] y
);
  localparam int LEVELS = $clog2(TERMS), GROWTH = OPERATION == "add" ? 1 : 0;
  for (genvar n = 0; n <= LEVELS; n++) begin : level
    localparam int COUNT = (TERMS + (1 << n) - 1) >> n, BITS = X_BITS + n * GROWTH;
    logic [COUNT*LANES*BITS-1:0] terms;
    if (n == 0) begin : leaves
      assign terms = x;
    end else begin : nodes
      localparam int PAIRED = ((TERMS + (1 << n - 1) - 1) >> n - 1) / 2 * LANES, BELOW = BITS - GROWTH;
      stream_operate #(OPERATION, PAIRED, BELOW, BELOW, BITS) pairs (
          .clk, .a(level[n-1].terms[0+:PAIRED*BELOW]), .b(level[n-1].terms[PAIRED*BELOW+:PAIRED*BELOW]),
          .y(terms[COUNT*LANES*BITS-1-:PAIRED*BITS])
      );
      if (COUNT * LANES > PAIRED) begin : odd
        stream_operate #("add", LANES, BELOW, 1, BITS) alone (
            .clk, .a(level[n-1].terms[2*PAIRED*BELOW+:LANES*BELOW]), .b({LANES{1'b0}}), .y(terms[0+:LANES*BITS])
        );
      end
    end
  end
  stream_convert #(.LANES(LANES), .X_BITS(X_BITS + LEVELS * GROWTH), .X_SIGNED(1), .Y_BITS(Y_BITS)) root (
      .x(level[LEVELS].terms), .y
  );
endmodule

// Factors are cut into pieces for DSPs of DSP_A by DSP_B bits. It takes 2 cycles, and a tree's for the pieces.
// SPACED adds two, for DSPs whose own registers synthesis doesn't use: the registers beside one can then lie close to it.
module stream_multiply #(
    parameter int LANES = 1, A_BITS = 2, B_BITS = 2, Y_BITS = 4, DSP_A = 18, DSP_B = 18,
    parameter bit SPACED = 0
) (
    input logic clk,
    input logic [LANES*A_BITS-1:0] a,
    input logic [LANES*B_BITS-1:0] b,
    output logic [LANES*Y_BITS-1:0] y
);
  localparam int A_PIECES = (A_BITS + DSP_A - 3) / (DSP_A - 1), B_PIECES = (B_BITS + DSP_B - 3) / (DSP_B - 1);
  logic [A_PIECES*B_PIECES*LANES*Y_BITS-1:0] terms;
  for (genvar n = 0; n < A_PIECES * B_PIECES; n++) begin : pieces
    // Only a factor's top piece has a sign. The others get a zero in its place.
    localparam int A_LOW = n / B_PIECES * (DSP_A - 1), B_LOW = n % B_PIECES * (DSP_B - 1);
    localparam bit A_TOP = n / B_PIECES == A_PIECES - 1, B_TOP = n % B_PIECES == B_PIECES - 1;
    localparam int A = A_TOP ? A_BITS - A_LOW : DSP_A, B = B_TOP ? B_BITS - B_LOW : DSP_B;
    logic [LANES*A-1:0] left, near_left;
    logic [LANES*B-1:0] right, near_right;
    logic [LANES*(A+B)-1:0] product, near_product;
    always_ff @(posedge clk)
      for (int i = 0; i < LANES; i++) begin
        left[i*A+:A] <= {A_TOP && a[i*A_BITS+A_BITS-1], a[i*A_BITS+A_LOW+:A-1]};
        right[i*B+:B] <= {B_TOP && b[i*B_BITS+B_BITS-1], b[i*B_BITS+B_LOW+:B-1]};
        near_product[i*(A+B)+:A+B] <= $signed(near_left[i*A+:A]) * $signed(near_right[i*B+:B]);
      end
    if (SPACED) begin : spaced
      (* keep *) always_ff @(posedge clk) {near_left, near_right} <= {left, right};
      always_ff @(posedge clk) product <= near_product;
    end else begin : adjacent
      assign {near_left, near_right, product} = {left, right, near_product};
    end
    stream_convert #(.LANES(LANES), .X_BITS(A + B), .X_SIGNED(1), .Y_BITS(Y_BITS), .SHIFT(A_LOW + B_LOW)) placed (
        .x(product), .y(terms[n*LANES*Y_BITS+:LANES*Y_BITS])
    );
  end
  stream_tree #("add", A_PIECES * B_PIECES, LANES, Y_BITS, Y_BITS) sum (.clk, .x(terms), .y);
endmodule

// Two 16-bit products of each x in one DSP, in 3 cycles. A pair of weights is stored as {second - (first < 0), first},
// so that extending the first's sign gives second * 2^16 + first. Adding 2^15 keeps the lower product from borrowing.
module stream_multiply_pairs #(
    parameter int LANES = 1, X_BITS = 8, FIRST_BITS = 8, SECOND_BITS = 8
) (
    input logic clk,
    input logic [LANES*X_BITS-1:0] x,
    input logic [LANES*(FIRST_BITS+SECOND_BITS)-1:0] weights,
    output logic [LANES*32-1:0] y
);
  localparam int STORED = FIRST_BITS + SECOND_BITS, BOTH = SECOND_BITS + 16;
  logic [LANES*X_BITS-1:0] factor;
  logic [LANES*BOTH-1:0] pair;
  logic [LANES*32-1:0] product, lifted;
  always_ff @(posedge clk) begin
    factor <= x;
    for (int i = 0; i < LANES; i++) begin
      pair[i*BOTH+:16] <= $signed(weights[i*STORED+:FIRST_BITS]);
      pair[i*BOTH+16+:SECOND_BITS] <= weights[i*STORED+FIRST_BITS+:SECOND_BITS];
      product[i*32+:32] <= $signed(pair[i*BOTH+:BOTH]) * $signed(factor[i*X_BITS+:X_BITS]);
      lifted[i*32+:32] <= $signed(product[i*32+:32]) + 32'sh8000;
    end
  end
  assign y = lifted ^ {LANES{32'h8000}};
endmodule

// One stage of a compressor tree. In each lane it counts GROUPS groups of INPUTS bits, 3 or 6, and passes on the REST.
// Each bit of a count is one LUT. A bit's lanes lie side by side, so all are counted by the same operators.
module stream_count #(
    parameter int LANES = 1, INPUTS = 3, GROUPS = 1, REST = 0
) (
    input logic clk,
    input logic [(INPUTS*GROUPS+REST)*LANES-1:0] x,
    output logic [(GROUPS+REST)*LANES-1:0] ones,
    output logic [GROUPS*LANES-1:0] twos, fours
);
  localparam int N = GROUPS * LANES;
  logic [N-1:0] a, b, c, d, e, f;
  assign {f, e, d, c, b, a} = x[INPUTS*N-1:0];
  wire [N-1:0] low_sum = a ^ b ^ c, low_carry = a & b | (a | b) & c;
  wire [N-1:0] high_sum = d ^ e ^ f, high_carry = d & e | (d | e) & f, carry = low_sum & high_sum;
  always_ff @(posedge clk) begin
    ones <= {x >> INPUTS * N, low_sum ^ high_sum};
    twos <= low_carry ^ high_carry ^ carry;
    fours <= low_carry & high_carry | (low_carry | high_carry) & carry;
  end
endmodule

// The first stage, whose bits are gates: ANDs, or XORs where XOR is set, and perhaps INVERTED. Three fit a LUT.
module stream_count_gates #(
    parameter int LANES = 1, GROUPS = 1, REST = 0,
    parameter logic [(3*GROUPS+REST)*LANES-1:0] XOR = 0,
    parameter logic [(3*GROUPS+REST)*LANES-1:0] INVERTED = 0
) (
    input logic clk,
    input logic [(3*GROUPS+REST)*LANES-1:0] a, b,
    output logic [(GROUPS+REST)*LANES-1:0] ones,
    output logic [GROUPS*LANES-1:0] twos
);
  stream_count #(LANES, 3, GROUPS, REST) count (.clk, .x((XOR & (a ^ b) | ~XOR & a & b) ^ INVERTED), .ones, .twos, .fours());
endmodule

// Sums the words of some passes, from START. The sum comes a cycle after the `last`.
module stream_accumulate #(
    parameter int LANES = 1, X_BITS = 1, Y_BITS = 1,
    parameter logic [Y_BITS-1:0] START = 0
) (
    input logic clk, rst, pass, last,
    input logic [LANES*X_BITS-1:0] x,
    output logic [LANES*Y_BITS-1:0] y
);
  logic [LANES*Y_BITS-1:0] partial, sum;
  stream_operator #("add", LANES, Y_BITS, X_BITS, Y_BITS) adder (.a(partial), .b(x), .y(sum));
  always_ff @(posedge clk) begin
    if (rst || last) partial <= {LANES{START}};
    else if (pass) partial <= sum;
    y <= sum;
  end
endmodule

// Combines each word with the result of FOLDS passes before, or at `first` with START. `next` is two cycles ahead of x.
module stream_combine #(
    parameter OPERATION = "add",
    parameter int FOLDS = 1, LANES = 1, X_BITS = 1, Y_BITS = 1,
    parameter logic [Y_BITS-1:0] START = 0
) (
    input logic clk, rst, next, first,
    input logic [LANES*X_BITS-1:0] x,
    output logic [LANES*Y_BITS-1:0] y
);
  localparam int BITS = LANES * Y_BITS;
  logic [BITS-1:0] partial, result;
  logic [3:0] passed;
  stream_strobes #(3) strobes (.clk, .rst, .strobe(next), .taps(passed));
  stream_operator #(OPERATION, LANES, X_BITS, Y_BITS, Y_BITS) operator (
      .a(x), .b(first ? {LANES{START}} : partial), .y(result)
  );
  if (FOLDS < 4) begin : in_registers  // A memory takes four cycles to give a result back.
    logic [FOLDS*BITS-1:0] recent;
    always_ff @(posedge clk) if (passed[2]) recent <= {recent, result};
    assign partial = recent[FOLDS*BITS-1-:BITS];
    assign y = recent[BITS-1:0];
  end else begin : in_memory
    logic [$clog2(FOLDS)-1:0] read_address, write_address;
    always_ff @(posedge clk) y <= result;
    stream_counter #(.COUNT(FOLDS)) folds (.clk, .rst, .step(next), .value(read_address), .first(), .last());
    stream_delay #($clog2(FOLDS), 3) waiting (.clk, .x(read_address), .y(write_address));
    stream_ram #(FOLDS, BITS) ram (.clk, .write(passed[3]), .write_address, .write_data(y), .read_address, .read_data(partial));
  end
endmodule

// The indices of the LABELS greatest scores of FOLDS passes. Equal scores keep their order.
// It takes 2 cycles, and for one label also a tree's for the lanes.
module stream_labels #(
    parameter int LANES = 1, FOLDS = 1, LABELS = 1, X_BITS = 1, Y_BITS = 1
) (
    input logic clk, rst, pass,
    input logic [LANES*X_BITS-1:0] x,
    output logic [LABELS*Y_BITS-1:0] y
);
  // A key is a score above its inverted label, so no two are equal. A last bit lifts it above an empty place.
  localparam int KEY = X_BITS + Y_BITS + 1, RIVALS = LABELS == 1 ? 1 : LANES;
  localparam int CYCLES = LABELS == 1 ? 1 + $clog2(LANES) : 1;
  localparam logic [KEY-1:0] EMPTY = {1'b1, {KEY - 1{1'b0}}};
  logic [Y_BITS-1:0] label;
  logic [LANES*KEY-1:0] keys;
  logic [RIVALS*KEY-1:0] rivals;
  logic [LABELS*KEY-1:0] best, ranked;
  logic [KEY-1:0] moving;
  logic first, last, arrives, starts;
  stream_counter #(.COUNT(FOLDS)) folds (.clk, .rst, .step(pass), .value(), .first, .last);
  stream_delay #(2, CYCLES) waiting (.clk, .x({pass, first}), .y({arrives, starts}));
  stream_tree #("max", LANES / RIVALS, RIVALS, KEY, KEY) heats (.clk, .x(keys), .y(rivals));
  always_comb begin
    ranked = starts ? {LABELS{EMPTY}} : best;
    for (int i = 0; i < RIVALS; i++) begin
      moving = rivals[i*KEY+:KEY];
      for (int place = LABELS - 1; place >= 0; place--)
        if ($signed(moving) > $signed(ranked[place*KEY+:KEY])) begin
          if (place + 1 < LABELS) ranked[(place+1)%LABELS*KEY+:KEY] = ranked[place*KEY+:KEY];
          ranked[place*KEY+:KEY] = moving;
        end
    end
  end
  always_comb for (int place = 0; place < LABELS; place++) y[place*Y_BITS+:Y_BITS] = ~best[place*KEY+1+:Y_BITS];
  always_ff @(posedge clk) begin
    if (rst || (pass && last)) label <= 0;
    else if (pass) label <= label + LANES;
    for (int i = 0; i < LANES; i++) keys[i*KEY+:KEY] <= {x[i*X_BITS+:X_BITS], ~(Y_BITS'(label + i)), 1'b1};
    if (arrives) best <= ranked;
  end
endmodule
