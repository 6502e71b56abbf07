"""Firmware is built with stack protectors, profilers and coverage. None of them may get into the assembly."""

import re

import pytest

from graphrewrite.generators.c.running.harness import Settings, workshop
from graphrewrite.generators.tools import run_tool
from tests.c_kernels.test_filters import random_graph
from tests.support.c import assert_matches_executor, compile_c

ASSEMBLY_TARGETS = ["cortex-m4", "cortex-m55", "rv32imc"]
HOOKS = """
#define HOOK __attribute__((weak, used, no_instrument_function, no_stack_protector))
__attribute__((weak, used)) unsigned long __stack_chk_guard = 0x5AFE;
HOOK void __stack_chk_fail(void) { __builtin_trap(); }
HOOK void __cyg_profile_func_enter(void *function, void *site) { (void)function; (void)site; }
HOOK void __cyg_profile_func_exit(void *function, void *site) { (void)function; (void)site; }
"""


@pytest.mark.parametrize(
    ("target", "flags"),
    [
        *((target, ("-O1", "-fstack-protector-all", "-finstrument-functions")) for target in ASSEMBLY_TARGETS),
        *((target, ("-O0", "-fstack-protector-all", "-fno-omit-frame-pointer")) for target in ASSEMBLY_TARGETS),
        *((target, ("-O2", "-flto", "-fno-omit-frame-pointer")) for target in ASSEMBLY_TARGETS),
        ("x86-avx2", ("-O1", "-fstack-protector-all", "-finstrument-functions")),
    ],
)
def test_instrumented_code_gives_the_same_results(target, flags, tmp_path):
    (tmp_path / "hooks.h").write_text(HOOKS)
    hooks = ("-include", str(tmp_path / "hooks.h")) if target in ASSEMBLY_TARGETS else ()
    assert_matches_executor(random_graph(41, count=1), target, flags=(*flags, *hooks), sanitizers="")


@pytest.mark.parametrize("target", ASSEMBLY_TARGETS)
@pytest.mark.parametrize("compiler", [None, "clang-19"])
def test_no_instruction_comes_before_the_assembly(target, compiler):
    """These need a run-time library that a bare board lacks, so the listing is read instead."""
    flags = ("-O1", "-pg", "--coverage", "-fsanitize-coverage=trace-pc", "-fstack-protector-all")
    compiled = compile_c(random_graph(41, count=1), target)
    with workshop(compiled, Settings(compiler=compiler, flags=flags)) as shop:
        listing = run_tool([*shop.model_compiler(), "-S", "-o-", "model.c"], shop.folder, "gcc")
    names = "|".join(re.findall(r"static NAKED void (\w+)", compiled.files["model_kernels.h"]))
    prologues = re.findall(rf'^(?:{names}):(.*?)^\s*(?:[@#]APP|@ \d+ ")', listing, re.DOTALL | re.MULTILINE)
    assert prologues
    assert not re.findall(r"^\t[a-z].*", "".join(prologues), re.MULTILINE)
