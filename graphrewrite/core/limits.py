"""Sizes past which input is refused. Each is well above what real models need."""

MAX_RANK = 12
MAX_TENSOR_ELEMENTS = 2**31 - 1
MAX_NODES = 2_000_000
MAX_UNROLLED_NODES = 20_000
"""Of a loop that is unrolled."""
MAX_LOOP_STEPS = 100_000
"""Of one run of a Loop or a While in the executor."""
MAX_NESTING = 32
"""Of subgraphs, local functions and scripts that run scripts."""
MAX_FILE_BYTES = 4 * 2**30
"""Of a model file, or of what an archive unpacks to."""
MAX_TABLE_BYTES = 256 * 2**20
"""Of a CSV file, which is held in memory."""
MAX_FOLDED_BYTES = 256 * 2**20
"""Of a constant that is computed rather than read."""
MAX_EVALUATED_BYTES = 2 * 2**30
"""Of one tensor in the executor."""
MAX_C_TENSOR_BYTES = 256 * 2**20
MAX_ARENA_BYTES = 2**31 - 1
"""Generated code counts bytes in 32 bits."""
