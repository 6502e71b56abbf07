"""The PMSIS port against a mock of the SDK, which prints the DMA commands that it gets."""

import pytest

from graphrewrite.generators.c.running.harness import workshop
from graphrewrite.generators.tools import run_tool
from tests.support.c import compile_c
from tests.support.networks import Networks

MOCK = r"""
#include <assert.h>
#include <stdint.h>
#include <stdio.h>
#define PI_L1
typedef struct { int busy; } pi_cl_dma_cmd_t;
typedef enum { PI_CL_DMA_DIR_LOC2EXT, PI_CL_DMA_DIR_EXT2LOC } pi_cl_dma_dir_e;
extern int busy;
static void pi_cl_dma_cmd_2d(uint32_t l2, uint32_t l1, uint32_t size, uint32_t stride, uint32_t length,
                             pi_cl_dma_dir_e direction, pi_cl_dma_cmd_t *command)
{
    assert(direction == PI_CL_DMA_DIR_EXT2LOC && size < 65536 && stride < 65536 && !command->busy++ && ++busy <= 8);
    for (uint32_t line = 0; line < size / length; line++)
        printf("%u %u %u\n", l1 + line * length, l2 + line * stride, length);
}
#define pi_cl_dma_cmd(l2, l1, size, direction, command) pi_cl_dma_cmd_2d(l2, l1, size, size, size, direction, command)
static void pi_cl_dma_cmd_wait(pi_cl_dma_cmd_t *command) { assert(command->busy--); busy--; }
#define pi_core_id() 0
#define pi_cl_team_fork(cores, entry, argument) entry(argument)
"""
MAIN = """
#include <stdlib.h>
#include "cluster_port.h"
int busy;
int main(int count, char **words)
{
    cluster_load_start(NULL, NULL, atoi(words[1]), atoi(words[2]), atoi(words[3]));
    cluster_load_wait();
    return busy;
}
"""


@pytest.fixture(scope="module")
def folder():
    with workshop(compile_c(Networks().mobile_net(blocks=1, size=8), "pulp")) as shop:
        (shop.folder / "pmsis.h").write_text(MOCK)
        (shop.folder / "mock.c").write_text(MAIN)
        run_tool(["cc", "-w", "-D__riscv", "-I.", "mock.c", "ports/pmsis.c", "-o", "mock"], shop.folder, "gcc")
        yield shop.folder


@pytest.mark.parametrize(("size", "lines", "stride"), [(200_000, 1, 0), (1000, 300, 1500), (7, 9, 70_000), (3, 5, 8)])
def test_long_transfers_are_cut_to_what_the_dma_takes(folder, size, lines, stride):
    printed = run_tool([str(folder / "mock"), *map(str, (size, lines, stride))], folder, "")
    runs = [map(int, line.split()) for line in printed.splitlines()]
    moved = [(l1 + byte, l2 + byte) for l1, l2, length in runs for byte in range(length)]
    assert moved == [(line * size + byte, line * stride + byte) for line in range(lines) for byte in range(size)]
