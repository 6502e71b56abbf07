// The layers that only move elements.
/* verilator lint_off WIDTH */

// Regroups words of IN units into words of OUT units, in 3 cycles if IN is 1 and else in 4. If CYCLES is given, it
// starts afresh after so many passes and reads only in the first READING_CYCLES, which drops or adds a frame's padding.
module stream_regroup #(
    parameter int UNIT_BITS = 1, IN = 1, OUT = 1, CYCLES = 0, READING_CYCLES = 0
) (
    input logic clk, rst, available, room,
    output logic take, claim,
    input logic [IN*UNIT_BITS-1:0] x,
    output logic [OUT*UNIT_BITS-1:0] y
);
  localparam int BITS = $clog2(IN > OUT ? IN : OUT) + 1, HELD = (IN + OUT - 1) * UNIT_BITS;
  localparam logic [BITS-1:0] GAIN = IN, LOSS = -OUT, BOTH = IN - OUT, EMPTY = IN > OUT ? LOSS : BOTH;

  // The units that are held, less OUT. Where each pass reads, it includes that pass's word.
  logic [BITS-1:0] surplus;
  logic reading, last;
  wire shifts = IN <= OUT || surplus[BITS-1], writes = IN >= OUT || !surplus[BITS-1];
  wire pass = (available || !(shifts && reading)) && (room || !writes);
  assign take = pass && shifts && reading;
  assign claim = pass && writes;
  always_ff @(posedge clk)
    if (rst || (pass && last)) surplus <= EMPTY;
    else if (pass) surplus <= surplus + (!writes ? GAIN : shifts ? BOTH : LOSS);
  if (CYCLES > 0) begin : padded
    stream_phase #(.COUNT(CYCLES), .END(READING_CYCLES)) phase (.clk, .rst, .step(pass), .active(reading), .last);
  end else begin : whole
    assign {reading, last} = 2'b10;
  end

  // Words come in at the top, and an output lies below the units that are left over.
  logic [HELD-1:0] held;
  logic arrives;
  stream_delay #(.CYCLES(2)) fetching (.clk, .x(pass && shifts), .y(arrives));
  always_ff @(posedge clk) if (arrives) held <= {x, held} >> IN * UNIT_BITS;
  if (IN == 1) begin : direct
    assign y = held;
  end else begin : chosen
    localparam int STAGES = $clog2(IN);
    wire [STAGES-1:0] leaves = IN > OUT && shifts ? surplus + GAIN : surplus;
    logic [STAGES-1:0] left_over;
    logic [HELD-1:0] raised;
    stream_delay #(.BITS(STAGES), .CYCLES(3)) waiting (.clk, .x(leaves), .y(left_over));
    always_comb begin
      raised = held;
      for (int i = STAGES - 1; i >= 0; i--) raised = left_over[i] ? raised << (UNIT_BITS << i) : raised;
    end
    always_ff @(posedge clk) y <= raised[HELD-1-:OUT*UNIT_BITS];
  end
endmodule

// Repeats each pixel of FOLDS words, and then each row of WIDTH pixels. It passes only while `go`.
// A word takes 2 cycles if nothing repeats, 3 if a row is one word, and else 5.
module stream_repeat #(
    parameter int BITS = 1, FOLDS = 1, WIDTH = 1, PIXEL_REPEATS = 1, ROW_REPEATS = 1
) (
    input logic clk, rst, available, go,
    output logic take, pass, last_fold,
    input logic [BITS-1:0] x,
    output logic [BITS-1:0] y
);
  localparam int WORDS = WIDTH * FOLDS, ADDRESS = $clog2(WORDS);
  logic [(FOLDS > 1 ? $clog2(FOLDS) : 1)-1:0] fold;
  logic first_copy, last_copy, last_pixel, first_row, arrives;
  wire fresh = first_copy && first_row, pixel_done = pass && last_fold && last_copy;
  assign pass = go && (available || !fresh);
  assign take = go && available && fresh;
  stream_counter #(.COUNT(FOLDS)) folds (.clk, .rst, .step(pass), .value(fold), .first(), .last(last_fold));
  stream_counter #(.COUNT(PIXEL_REPEATS)) copies (
      .clk, .rst, .step(pass && last_fold), .value(), .first(first_copy), .last(last_copy)
  );
  stream_counter #(.COUNT(WIDTH)) pixels (.clk, .rst, .step(pixel_done), .value(), .first(), .last(last_pixel));
  stream_counter #(.COUNT(ROW_REPEATS)) rows (
      .clk, .rst, .step(pixel_done && last_pixel), .value(), .first(first_row), .last()
  );
  stream_delay #(.CYCLES(2)) fetching (.clk, .x(take), .y(arrives));

  if (PIXEL_REPEATS * ROW_REPEATS == 1) begin : direct
    assign y = x;
  end else if (WORDS == 1) begin : single
    always_ff @(posedge clk) if (arrives) y <= x;
  end else begin : stored
    // A fresh word too is read from the memory, a cycle after it is written, which saves a multiplexer.
    logic [ADDRESS-1:0] pixel, address, write_address, read_address;
    always_ff @(posedge clk) begin
      if (rst || (pixel_done && last_pixel)) pixel <= 0;
      else if (pixel_done) pixel <= pixel + FOLDS;
      address <= WIDTH > 1 ? pixel + fold : fold;
      write_address <= address;
      read_address <= write_address;
    end
    stream_ram #(.WORDS(WORDS), .BITS(BITS)) ram (
        .clk, .write(arrives), .write_address, .write_data(x), .read_address, .read_data(y)
    );
  end
endmodule

// Writes the pixels of each window, TAPS in a word or each in FOLDS words, in 5 cycles. It works in rounds: while one
// window goes out, the pixels that the next one lacks come into a ring buffer. A last round reads the image's rest.
module stream_window #(
    parameter int BITS = 1, FOLDS = 1, TAPS = 1, BUFFERED_PIXELS = 2,
    parameter int INPUT_Y = 1, OUTPUT_Y = 1, KERNEL_Y = 1, STRIDE_Y = 1, DILATION_Y = 1, PAD_Y = 0,
    parameter int INPUT_X = 1, OUTPUT_X = 1, KERNEL_X = 1, STRIDE_X = 1, DILATION_X = 1, PAD_X = 0,
    parameter logic [BITS-1:0] FILL = 0
) (
    input logic clk, rst, available, room,
    output logic take, claim,
    input logic [BITS-1:0] x,
    output logic [TAPS*BITS-1:0] y
);
  function automatic int bits_for(input int count);
    bits_for = count > 1 ? $clog2(count) : 1;
  endfunction
  function automatic int clamped(input int position, input int size);
    clamped = position < 0 ? 0 : position < size ? position : size - 1;
  endfunction

  // The last row and column of the image that a window needs.
  localparam int REACH_Y = (KERNEL_Y - 1) * DILATION_Y - PAD_Y, REACH_X = (KERNEL_X - 1) * DILATION_X - PAD_X;
  function automatic int row_of(input int index);
    row_of = clamped(index * STRIDE_Y + REACH_Y, INPUT_Y);
  endfunction
  function automatic int column_of(input int index);
    column_of = clamped(index * STRIDE_X + REACH_X, INPUT_X);
  endfunction

  // The words that a window lacks, if it starts a row of windows or follows another. They differ only at the borders.
  function automatic int down(input int index);
    down = row_of(index) == row_of(index - 1) ? 0 :
        ((row_of(index) - row_of(index - 1)) * INPUT_X + column_of(0) - column_of(OUTPUT_X - 1)) * FOLDS;
  endfunction
  function automatic int across(input int index);
    across = (column_of(index) - column_of(index - 1)) * FOLDS;
  endfunction
  function automatic int first_reaching(input int position, input int reach, input int stride);
    first_reaching = position > reach + stride ? (position - reach + stride - 1) / stride : 1;
  endfunction
  localparam int TOP = first_reaching(1, REACH_Y, STRIDE_Y), BOTTOM = first_reaching(INPUT_Y - 1, REACH_Y, STRIDE_Y);
  localparam int LEFT = first_reaching(1, REACH_X, STRIDE_X), RIGHT = first_reaching(INPUT_X - 1, REACH_X, STRIDE_X);
  localparam int AT_START = (row_of(0) * INPUT_X + column_of(0) + 1) * FOLDS;
  localparam int AT_END = ((INPUT_Y - row_of(OUTPUT_Y - 1)) * INPUT_X - column_of(OUTPUT_X - 1) - 1) * FOLDS;
  localparam int AT_TOP = down(TOP), DOWN = down(TOP + 1), AT_BOTTOM = down(BOTTOM);
  localparam int AT_LEFT = across(LEFT), ACROSS = across(LEFT + 1), AT_RIGHT = across(RIGHT);

  localparam int STEPS = KERNEL_Y * KERNEL_X / TAPS, ADDRESS = bits_for(BUFFERED_PIXELS * FOLDS);
  logic reading, writing, loads_window, finishing, last_fold, last_step;
  logic first_x, last_x, first_y, last_y, starts_row, starts_image;
  logic [ADDRESS:0] to_load;  // Two short, so that its sign marks a round's last read.
  logic [bits_for(FOLDS)-1:0] fold;
  logic [bits_for(STEPS)-1:0] step;
  logic [bits_for(OUTPUT_X)-1:0] next_x;  // The window that the next round loads for, unless it is `finishing`.
  logic [bits_for(OUTPUT_Y)-1:0] next_y;

  wire pass = (available || !reading) && (room || !writing);
  wire round_ends = pass && to_load[ADDRESS] && (!writing || (last_fold && last_step));
  wire moves = round_ends && !finishing;
  assign take = pass && reading;
  assign claim = pass && writing;
  stream_counter #(.COUNT(FOLDS)) folds (.clk, .rst, .step(claim), .value(fold), .first(), .last(last_fold));
  stream_counter #(.COUNT(STEPS)) steps (.clk, .rst, .step(claim && last_fold), .value(step), .first(), .last(last_step));
  stream_counter #(.COUNT(OUTPUT_X)) columns (.clk, .rst, .step(moves), .value(next_x), .first(first_x), .last(last_x));
  stream_counter #(.COUNT(OUTPUT_Y)) rows (
      .clk, .rst, .step(moves && last_x), .value(next_y), .first(first_y), .last(last_y)
  );

  // Where the next window lies among the borders. Each flag is set a window ahead, and holds to the end of its axis.
  logic at_left, past_left, at_right, past_right, at_top, past_top, at_bottom, past_bottom;
  always_ff @(posedge clk) begin
    if (rst || (moves && last_x)) {at_left, past_left, at_right, past_right} <= 0;
    else if (moves) begin
      {at_left, past_left} <= {next_x == LEFT - 1, at_left || past_left};
      {at_right, past_right} <= {next_x == RIGHT - 1, at_right || past_right};
    end
    if (rst || (moves && last_x && last_y)) {at_top, past_top, at_bottom, past_bottom} <= 0;
    else if (moves && last_x) begin
      {at_top, past_top} <= {next_y == TOP - 1, at_top || past_top};
      {at_bottom, past_bottom} <= {next_y == BOTTOM - 1, at_bottom || past_bottom};
    end
  end

  function automatic [ADDRESS+1:0] loading(input int words);
    loading = {words != 0, (ADDRESS + 1)'(words - 2)};
  endfunction
  wire new_row = first_y || (AT_TOP != 0 && !past_bottom && (at_top || past_top));
  logic [ADDRESS+1:0] upcoming;
  always_comb
    if (finishing) upcoming = loading(AT_END);
    else if (first_x && first_y) upcoming = loading(AT_START);
    else if (!new_row) upcoming = loading(0);
    else if (first_x) upcoming = at_top ? loading(AT_TOP) : at_bottom ? loading(AT_BOTTOM) : loading(DOWN);
    else if (past_right || !(at_left || past_left)) upcoming = loading(0);
    else upcoming = at_left ? loading(AT_LEFT) : at_right ? loading(AT_RIGHT) : loading(ACROSS);

  always_ff @(posedge clk) begin
    if (rst) {reading, to_load} <= loading(0);
    else if (round_ends) {reading, to_load} <= upcoming;
    else if (pass) {reading, to_load} <= {!to_load[ADDRESS], to_load - !to_load[ADDRESS]};
    if (rst) {writing, loads_window, finishing} <= 0;
    else if (round_ends) {writing, loads_window, finishing} <= {loads_window, !finishing, !finishing && last_x && last_y};
    else if (claim && last_fold && last_step) writing <= 0;
    if (round_ends) {starts_row, starts_image} <= {first_x, first_x && first_y};
  end

  // The corner of the window that goes out, in the image and in the ring. These follow a cycle behind the rounds.
  localparam int Y_BITS = $clog2(OUTPUT_Y * STRIDE_Y + KERNEL_Y * DILATION_Y + PAD_Y + INPUT_Y) + 1;
  localparam int X_BITS = $clog2(OUTPUT_X * STRIDE_X + KERNEL_X * DILATION_X + PAD_X + INPUT_X) + 1;
  localparam logic [ADDRESS-1:0] NEXT_COLUMN = STRIDE_X * FOLDS;
  localparam logic [ADDRESS-1:0] NEXT_ROW = (STRIDE_Y * INPUT_X - (OUTPUT_X - 1) * STRIDE_X) * FOLDS;
  logic [Y_BITS-1:0] top;
  logic [X_BITS-1:0] left;
  logic [ADDRESS-1:0] corner, head;
  logic to_window, to_row, to_image, arrives, restarts;
  stream_delay #(.BITS(2), .CYCLES(2)) fetching (.clk, .x({take, moves && first_x && first_y}), .y({arrives, restarts}));
  always_ff @(posedge clk) begin
    {to_window, to_row, to_image} <= {round_ends, round_ends && starts_row, round_ends && starts_image};
    if (to_image) top <= -PAD_Y;
    else if (to_row) top <= top + STRIDE_Y;
    if (to_row) left <= -PAD_X;
    else if (to_window) left <= left + STRIDE_X;
    if (to_image) corner <= -(PAD_Y * INPUT_X + PAD_X) * FOLDS;
    else if (to_window) corner <= corner + (to_row ? NEXT_ROW : NEXT_COLUMN);
    if (restarts) head <= 0;
    else if (arrives) head <= head + 1'b1;
  end

  // Only an axis that is padded needs a check.
  localparam bit CHECKS_Y = PAD_Y > 0 || (OUTPUT_Y - 1) * STRIDE_Y + REACH_Y >= INPUT_Y;
  localparam bit CHECKS_X = PAD_X > 0 || (OUTPUT_X - 1) * STRIDE_X + REACH_X >= INPUT_X;
  localparam logic [Y_BITS-1:0] HEIGHT = INPUT_Y;
  localparam logic [X_BITS-1:0] WIDTH = INPUT_X;
  for (genvar tap = 0; tap < TAPS; tap++) begin : taps
    logic [ADDRESS-1:0] pixel, offset, address;
    logic [Y_BITS-1:0] below, row;
    logic [X_BITS-1:0] beside, column;
    logic [1:0] outside;
    logic [BITS-1:0] word, chosen;
    always_comb begin
      pixel = 0;
      for (int i = 0; i < STEPS; i++)
        if (step == i)
          pixel = ((i * TAPS + tap) / KERNEL_X * DILATION_Y * INPUT_X + (i * TAPS + tap) % KERNEL_X * DILATION_X) * FOLDS;
    end
    always_ff @(posedge clk) begin
      {below, beside} <= 0;
      for (int i = 0; i < STEPS; i++)
        if (step == i) begin
          below <= (i * TAPS + tap) / KERNEL_X * DILATION_Y;
          beside <= (i * TAPS + tap) % KERNEL_X * DILATION_X;
        end
      offset <= FOLDS & (FOLDS - 1) ? pixel + fold : pixel | fold;
      address <= corner + offset;
      row <= top + below;
      column <= left + beside;
      outside <= {outside[0], (CHECKS_Y && row >= HEIGHT) || (CHECKS_X && column >= WIDTH)};
      chosen <= outside[1] ? FILL : word;
    end
    stream_ram #(.WORDS(1 << ADDRESS), .BITS(BITS)) ring (
        .clk, .write(arrives), .write_address(head), .write_data(x), .read_address(address), .read_data(word)
    );
    assign y[tap*BITS+:BITS] = chosen;
  end
endmodule

// Gives the WORDS parts of a word one after another, from the cycle after `load`.
module stream_serialize #(
    parameter int BITS = 1, WORDS = 2
) (
    input logic clk, load,
    input logic [WORDS*BITS-1:0] x,
    output logic [BITS-1:0] y
);
  logic [WORDS*BITS-1:0] held;
  always_ff @(posedge clk) held <= load ? x : {x[WORDS*BITS-1-:BITS], held[WORDS*BITS-1:BITS]};
  assign y = held[BITS-1:0];
endmodule

// The words of the last WORDS cycles, side by side.
module stream_collect #(
    parameter int BITS = 1, WORDS = 2
) (
    input logic clk,
    input logic [BITS-1:0] x,
    output logic [WORDS*BITS-1:0] y
);
  always_ff @(posedge clk) y <= {x, y[WORDS*BITS-1:BITS]};
endmodule
