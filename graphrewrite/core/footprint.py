"""How a built model compares with its budget of flash."""

from typing import NamedTuple

HAS_CODEBOOKS = "codebooks"
"""Set in a graph's metadata if layers were quantized for codebooks, so that C has those even without a budget."""


class Footprint(NamedTuple):
    """The bytes of flash that a model takes, those of them that are constants, and those that it may take."""

    total: int
    constants: int
    budget: int

    @property
    def excess(self) -> int:
        return self.total - self.budget
