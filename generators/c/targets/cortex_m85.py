"""The Cortex-M85. It takes the M55's kernels and the M55's timings, since its vector unit is as wide."""

from attrs import evolve

from graphrewrite.generators.c.targets import cortex_m55

_FLAGS = ("-march=armv8.1-m.main+mve.fp+fp.dp", "-mthumb", "-mfloat-abi=hard")
"""GCC 12.2 has no name for the core."""

CPU = evolve(
    cortex_m55.CPU,
    name="cortex-m85",
    description="Cortex-M85, with Helium",
    platform=evolve(cortex_m55.CPU.platform, flags=_FLAGS),
)
