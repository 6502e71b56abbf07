"""Cycles by llvm-mca, as the oracle of the Cortex-M7's and the M55's models."""

import re
import subprocess

from attrs import evolve

from graphrewrite.generators.c.flash import Flash
from graphrewrite.generators.c.thumb.operations import BRANCH, CONDITION, MULTIPLE, decode

_TRIPLES = {"cortex-m7": "thumbv7em-none-eabihf", "cortex-m55": "thumbv8.1m.main-none-eabihf"}
_ITERATIONS = 50
_IF_THEN = re.compile(r"it[te]*$")
_CONDITIONAL = re.compile(rf"(?<=...)(?<!vnm)(?<!smm){CONDITION}$")


def llvm_mca_cycles(shop, target):
    """The cycles of each layer of a workshop's last build: llvm-mca's for each block, weighted by a trace."""
    platform = shop.compiled.platform

    def by_layer(block_cycles):
        model = evolve(platform.cycles, block=lambda block: block_cycles(tuple(map(_line, block))))
        own = evolve(shop, compiled=evolve(shop.compiled, platform=evolve(platform, cycles=model)))
        return {layer: cycles.core for layer, cycles in own.layer_cycles(Flash()).items()}

    blocks = {}
    by_layer(lambda lines: blocks.setdefault(lines, 0))
    return by_layer(dict(zip(blocks, _analyze(blocks, target), strict=True)).get)


def _line(instruction):
    """Every branch becomes a plain one, since llvm-mca would give a call 100 cycles.

    A block may end within the reach of an IT, so conditions are left out.
    """
    mnemonic, dot, suffix = instruction.mnemonic.removesuffix(".w").partition(".")
    if BRANCH.match(mnemonic):
        return "b 1f"
    return "" if _IF_THEN.match(mnemonic) else f"{_CONDITIONAL.sub('', mnemonic)}{dot}{suffix} {instruction.operands}"


def _analyze(blocks, target):
    source = "".join(
        "\n".join([f"@ LLVM-MCA-BEGIN block{number}", *lines, "@ LLVM-MCA-END", "1:\n"])
        for number, lines in enumerate(blocks)
    )
    options = [f"-mtriple={_TRIPLES[target]}", f"-mcpu={target}", f"-iterations={_ITERATIONS}", "-all-views=false"]
    # It skips what it has no timing for, and a predicated instruction whose VPST is in the block before.
    options += ["-summary-view", "-skip-unsupported-instructions=any"]
    report = subprocess.run(["llvm-mca-19", *options], input=source, capture_output=True, text=True, check=True)
    totals = dict(re.findall(r"block(\d+).*?Total Cycles: +(\d+)", report.stdout, re.DOTALL))
    for number, lines in enumerate(blocks):
        # It gives a load-multiple one cycle. With one more for each further pair of words, the M7 is close to silicon.
        multiples = [decode(line) for line in lines if MULTIPLE.match(line) and target == "cortex-m7"]
        further_pairs = sum((len(each.reads + each.writes) - 1) // 2 for each in multiples)
        yield int(totals.get(str(number), 0)) / _ITERATIONS + further_pairs
