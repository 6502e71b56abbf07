"""Float sums that stay accurate however long they are.

Terms are added in float, a few at a time, and these parts in double. That costs little where doubles are emulated.
Unlike a compensated sum, it keeps infinities, and -ffast-math can't undo it.
"""

from attrs import frozen

from graphrewrite.generators.c.definitions import Sources
from graphrewrite.generators.c.source import Definition
from graphrewrite.ops.long_sums import LONGEST_PLAIN

PART = 128
"""The terms in each part of a long sum."""

LONG_SUM = Definition("long_sum_t", Sources(__file__).render("long_sum.c.j2", part=PART))


@frozen
class Total:
    """The C for a variable that sums up to `count` terms of a C type. A long one needs `LONG_SUM`."""

    name: str
    type: str
    count: int

    @property
    def long(self) -> bool:
        return self.type == "float" and self.count > LONGEST_PLAIN

    @property
    def declaration(self) -> str:
        return f"long_sum_t {self.name} = {{0, 0, 0, 0}};" if self.long else f"{self.type} {self.name} = 0;"

    def add(self, term: str) -> str:
        return f"long_sum_add(&{self.name}, {term});" if self.long else f"{self.name} += {term};"

    @property
    def value(self) -> str:
        return f"({self.name}.rounded + {self.name}.part)" if self.long else self.name
