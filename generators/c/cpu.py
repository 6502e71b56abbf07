"""A processor target: its microkernels, its own kernels, and how to build for it."""

from collections.abc import Callable, Sequence

from attrs import Factory, evolve, frozen

from graphrewrite.generators.c.flash import Flash
from graphrewrite.generators.c.kernel import KernelTable, Tuning
from graphrewrite.generators.c.running.platforms import HOST, Platform


@frozen
class Extension:
    """Instructions that only some CPUs of a target have. The model is compiled again for them, and picks as it runs."""

    name: str
    """The name of the second copy, in which the macro `GRAPHREWRITE_<NAME>` is defined."""
    features: tuple[str, ...]
    """The CPU features that it needs, as GCC and clang call them."""
    condition: str
    """For the preprocessor: whether this build can have the second copy."""
    header: str
    """The header that declares its intrinsics."""


@frozen(eq=False)
class Cpu(Tuning):
    """A module in `targets` that binds one to the name `CPU` adds a target."""

    name: str
    description: str = ""
    kernels: KernelTable = Factory(KernelTable)
    """Whole kernels, for layers that no shared loop nest suits. They are asked before the portable ones."""
    platform: Platform = HOST
    extension: Extension | None = None
    scheduler: Callable[[Sequence[str]], Sequence[str]] | None = None
    """Rewrites the lines of each function in assembly for this processor's pipeline, as it is emitted."""
    tuned_for: Callable[[Flash], "Cpu"] | None = None
    """Makes the same processor with microkernels that suit another flash, if they depend on it."""

    def with_flash(self, flash: Flash) -> "Cpu":
        return evolve(self.tuned_for(flash) if self.tuned_for else self, name=self.name, flash=flash)
