// Memories, FIFOs and ports. Data comes two cycles after its address, since a block RAM is slow to give it.
/* verilator lint_off WIDTH */

module stream_rom #(
    parameter int WORDS = 2, BITS = 1,
    parameter FILE = "",
    parameter STYLE = "auto"
) (
    input logic clk,
    input logic [$clog2(WORDS)-1:0] address,
    output logic [BITS-1:0] data
);
  (* rom_style = STYLE *) logic [BITS-1:0] words[0:WORDS-1];
  logic [BITS-1:0] word;
  initial if (FILE != "") $readmemh(FILE, words);
  always_ff @(posedge clk) begin
    word <= words[address];
    data <= word;
  end
endmodule

// No word that is read in the cycle of its writing is ever used.
module stream_ram #(
    parameter int WORDS = 2, BITS = 1
) (
    input logic clk, write,
    input logic [$clog2(WORDS)-1:0] write_address, read_address,
    input logic [BITS-1:0] write_data,
    output logic [BITS-1:0] read_data
);
  (* no_rw_check *) logic [BITS-1:0] words[0:WORDS-1];
  logic [BITS-1:0] word;
  always_ff @(posedge clk) begin
    if (write) words[write_address] <= write_data;
    word <= words[read_address];
    read_data <= word;
  end
endmodule

// The state of a FIFO. Each count is one short, so that its sign is a flag that comes straight from a register.
module stream_queue #(
    parameter int DEPTH = 2, WORDS = DEPTH
) (
    input logic clk, rst, claim, push, take,
    output logic room, available,
    output logic [$clog2(WORDS)-1:0] head, tail
);
  localparam int BITS = $clog2(DEPTH);
  logic [BITS:0] unclaimed, filled;
  assign room = !unclaimed[BITS];
  assign available = !filled[BITS];
  always_ff @(posedge clk) begin
    if (rst) unclaimed <= DEPTH - 1;
    else if (take != claim) unclaimed <= unclaimed + {{BITS{claim}}, 1'b1};
    if (rst) filled <= '1;
    else if (take != push) filled <= filled + {{BITS{!push}}, 1'b1};
  end
  stream_counter #(.COUNT(WORDS)) writing (.clk, .rst, .step(push), .value(head), .first(), .last());
  stream_counter #(.COUNT(WORDS)) reading (.clk, .rst, .step(take), .value(tail), .first(), .last());
endmodule

// A writer claims a place while there is room, and pushes the word later. A word that is taken comes in two cycles.
module stream_fifo #(
    parameter int BITS = 1, DEPTH = 2
) (
    input logic clk, rst, claim, push, take,
    output logic room, available,
    input logic [BITS-1:0] pushed,
    output logic [BITS-1:0] taken
);
  // Addresses wrap for free at a power of two, and up to here such a memory is no larger.
  localparam int WORDS = DEPTH > 8 && DEPTH <= 1024 ? 1 << $clog2(DEPTH) : DEPTH;
  logic [$clog2(WORDS)-1:0] head, tail;
  stream_queue #(.DEPTH(DEPTH), .WORDS(WORDS)) queue (.clk, .rst, .claim, .push, .take, .room, .available, .head, .tail);
  stream_ram #(.WORDS(WORDS), .BITS(BITS)) ram (
      .clk, .write(push), .write_address(head), .write_data(pushed), .read_address(tail), .read_data(taken)
  );
endmodule

// A FIFO that is read as an AXI-Stream, in packets of WORDS words. The last of each has LAST_BYTES bytes.
module stream_packets #(
    parameter int BITS = 8, DEPTH = 2, WORDS = 1, LAST_BYTES = 1
) (
    input logic clk, rst, claim, push, tready,
    output logic room, tvalid, tlast,
    input logic [BITS-1:0] pushed,
    output logic [BITS-1:0] tdata,
    output logic [BITS/8-1:0] tkeep
);
  logic [BITS-1:0] words[0:DEPTH-1];
  logic [$clog2(DEPTH)-1:0] head, tail;
  wire take = tvalid && tready;
  stream_queue #(.DEPTH(DEPTH)) queue (.clk, .rst, .claim, .push, .take, .room, .available(tvalid), .head, .tail);
  stream_counter #(.COUNT(WORDS)) sent (.clk, .rst, .step(take), .value(), .first(), .last(tlast));
  always_ff @(posedge clk) if (push) words[head] <= pushed;
  assign tdata = words[tail];
  assign tkeep = {BITS / 8{!tlast}} | {LAST_BYTES{1'b1}};
endmodule
