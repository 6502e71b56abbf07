"""Feeds damaged files to the command line, under a cap on memory and time, and lists every unclear ending."""

import argparse
import math
import resource
import sys
import tempfile
import time
from collections import Counter
from pathlib import Path

from tests.support.fuzzing import Fuzzer

MEMORY_BYTES = 8 * 2**30


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--files", type=int, default=100_000)
    parser.add_argument("--first-seed", type=int, default=0)
    parser.add_argument("--kinds", nargs="+", choices=Fuzzer.KINDS, default=Fuzzer.KINDS)
    parser.add_argument("--seconds", type=float, default=math.inf, help="of CPU time for each kind")
    args = parser.parse_args()
    resource.setrlimit(resource.RLIMIT_AS, (MEMORY_BYTES, MEMORY_BYTES))
    faults = 0
    with tempfile.TemporaryDirectory() as folder:
        fuzzer = Fuzzer(Path(folder))
        for kind in args.kinds:
            counts, end = Counter(), time.process_time() + args.seconds
            for seed in range(args.first_seed, args.first_seed - (-args.files // len(args.kinds))):
                if time.process_time() > end:
                    break
                outcome = fuzzer.outcome(kind, seed)
                if outcome not in ("result", "error"):
                    print(f"{kind} seed {seed}: {outcome[:240]}", flush=True)
                counts[outcome if outcome in ("result", "error") else "fault"] += 1
            print(
                f"{kind}: {counts['result']} results, {counts['error']} clear errors, {counts['fault']} faults",
                flush=True,
            )
            faults += counts["fault"]
    return bool(faults)


if __name__ == "__main__":
    sys.exit(main())
