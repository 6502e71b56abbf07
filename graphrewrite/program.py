"""The `graphrewrite` program: what must happen before numpy loads, and then the command line."""

import os


def main() -> int:
    # numpy's threads spin as they wait, which on a busy machine slows `quantize` severalfold.
    os.environ.setdefault("OMP_NUM_THREADS", "1")
    from graphrewrite import cli

    return cli.main()
