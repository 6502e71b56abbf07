"""How to build for a processor, and where to run."""

from attrs import frozen

from graphrewrite.generators.c.running.cycles import CycleModel


@frozen
class Toolchain:
    compiler: str
    packages: str
    """The Debian packages that provide it."""
    binutils: str = ""
    """The prefix of its `size` and `nm`."""
    link_flags: tuple[str, ...] = ()


@frozen
class Board:
    """A bare-metal QEMU machine that counts instructions."""

    emulator: str
    package: str
    options: tuple[str, ...]
    architecture: str
    """Names the start-up code in templates/."""
    flash: tuple[int, int]
    """Address and size."""
    ram: tuple[int, int]
    counter: int = 0
    """The address of the timer, where the core has no instruction counter."""
    ticks_per_instruction: float = 1


@frozen
class Platform:
    toolchain: Toolchain
    flags: tuple[str, ...] = ()
    """What the compiler needs to know about the CPU. No optimization level."""
    board: Board | None = None
    """Where its code runs. None is this computer."""
    cycles: CycleModel | None = None
    """It gives the modelled cycles of a profile."""

    @property
    def is_cross(self) -> bool:
        """Whether it builds for bare metal, and not for this computer."""
        return bool(self.board or self.toolchain.binutils)


HOST_CC = Toolchain("cc", "gcc")
HOST = Platform(HOST_CC)
ARM_GCC = Toolchain("arm-none-eabi-gcc", "gcc-arm-none-eabi libnewlib-arm-none-eabi", "arm-none-eabi-")
RISCV_GCC = Toolchain(
    "riscv64-unknown-elf-gcc", "gcc-riscv64-unknown-elf picolibc-riscv64-unknown-elf", "riscv64-unknown-elf-"
)

_MB = 1 << 20
MPS2_AN386 = Board(
    "qemu-system-arm",
    "qemu-system-arm",
    ("-M", "mps2-an386", "-icount", "shift=7,sleep=off"),
    "arm",
    flash=(0, 4 * _MB),
    ram=(0x21000000, 16 * _MB),
    counter=0x40028018,
    ticks_per_instruction=3.2,
)
MPS3_AN547 = Board(
    "qemu-system-arm",
    "qemu-system-arm",
    ("-M", "mps3-an547", "-icount", "shift=7,sleep=off"),
    "arm",
    flash=(0x60000000, 64 * _MB),
    ram=(0x64000000, 64 * _MB),
    counter=0x49302018,
    ticks_per_instruction=2.56,
)
RISCV_VIRT = Board(
    "qemu-system-riscv32",
    "qemu-system-misc",
    ("-M", "virt", "-bios", "none", "-icount", "shift=0,sleep=off"),
    "riscv",
    flash=(0x80000000, 64 * _MB),
    ram=(0x84000000, 32 * _MB),
)
