"""A cluster's memories and timing, as far as tiling depends on them."""

from attrs import frozen

MOST_CORES = 64
CORE_FLAGS = ("-march=rv32imc", "-mabi=ilp32", "-mtune=size", "--specs=picolibc.specs")
"""For Debian's GCC and a PULP core. Tuning for size tells it that misaligned words are cheap."""


@frozen
class Chip:
    """The defaults resemble a GAP8. Times are in cycles of the cores."""

    cores: int = 8
    l1: int = 64 * 1024
    external_weights: bool = False
    """Whether weights live in a memory that the cluster's DMA can't reach, and are fetched to L2 a layer ahead."""
    dma_setup_cycles: float = 40
    dma_line_cycles: float = 2
    dma_bytes_per_cycle: float = 4
    external_bytes_per_cycle: float = 1
    fork_cycles: float = 400
    """What each tile costs besides its kernel: fork, barrier and bookkeeping."""
    cycles_per_instruction: float = 1
