/* What the simulator and the programs on it agree on. The registers are words from REGISTERS on. */
#define L1_START 0x10000000
#define L1_SIZE 0x02000000u
#define REGISTERS 0x1A000000u
#define L2_START 0x1C000000u
#define L2_SIZE 0x20000000u
/* The cores' stacks are at the start of L1. The odd words spread their tops over the banks. */
#define STACK_BYTES (64 * 1024 + 8 * 2)

enum {
    /* A transfer's description, which the host's calls use too. */
    AT_L1, AT_L2, BYTES, LINES, STRIDE,
    /* A write of LOAD or STORE starts a transfer. A read sleeps until all of that kind are done. */
    LOAD, STORE,
    /* The same for a copy from AT_L1, which is in external memory here, to AT_L2. */
    FETCH,
    /* A write wakes so many cores. A read sleeps until then. */
    FORK,
    /* A read sleeps until all cores of the fork have come. */
    BARRIER,
    /* Writes to the host, which take no time: count cycles under this number, copy BYTES from or to AT_L2, and end. */
    ACCOUNT, READ_INPUT, WRITE_OUTPUT, EXIT
};
