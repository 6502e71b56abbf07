"""The onnx package's backend node cases through the executor and `generic` C, under ASan and UBSan.

    python -m benchmarks.onnx_backend [--pin] [PART-OF-A-NAME...]

`--pin` runs only the executor, and adds the cases that pass to the list that the tests hold it to.
"""

import argparse
from collections import Counter

import graphrewrite
from tests.support.onnx_backend import PASSING_FILE, cases
from tests.support.onnx_backend_c import verdicts_in_c


def report(where, verdicts):
    for name, text in sorted(verdicts.items()):
        if text != "passed":
            print(f"{where}: {name} {text}")
    counts = Counter(verdict.partition(":")[0] for verdict in verdicts.values())
    print(f"{where}: {len(verdicts):,} cases,", ", ".join(f"{count:,} {what}" for what, count in counts.most_common()))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", default=[""])
    parser.add_argument("--pin", action="store_true")
    args = parser.parse_args()
    chosen = [case for case in cases() if any(part in case.name for part in args.parts)]
    for reason, count in Counter(case.left_out for case in chosen if case.left_out).most_common():
        print(f"left out: {count} cases with {reason}")
    counted = [case for case in chosen if not case.left_out]
    verdicts = {case.name: case.verdict(graphrewrite.run) for case in counted}
    report("Executor", verdicts)
    if args.pin:
        passing = {*PASSING_FILE.read_text().split(), *(name for name, text in verdicts.items() if text == "passed")}
        PASSING_FILE.write_text("".join(f"{name}\n" for name in sorted(passing)))
    else:
        report("C", verdicts_in_c(counted, flags=("-O1",)))


if __name__ == "__main__":
    main()
