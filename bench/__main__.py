"""Measure kueue-usher against its targets, and print the figures as Markdown.

USHER_TEST_KUEUE with USHER_TEST_UPSTREAM adds Kueue's own webhook to the comparison.
USHER_TEST_KYVERNO, its binary, with USHER_TEST_KYVERNO_CRDS, a folder, adds Kyverno.
USHER_TEST_SAMPLES puts recorded objects in place of the generated ones.
"""

import argparse
import sys
import time

from bench import cpu, create, kyverno, launch, machine, scale, soak, sweep, waiting
from bench.sizes import FULL, QUICK

SECTIONS = {
    "cpu": cpu,
    "create": create,
    "kyverno": kyverno,
    "launch": launch,
    "sweep": sweep,
    "scale": scale,
    "soak": soak,
    "waiting": waiting,
}


def main():
    parser = argparse.ArgumentParser(
        "python -m bench", description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--quick", action="store_true", help="a tiny run, whose figures mean little")
    parser.add_argument("--only", action="append", choices=SECTIONS, help="run this section; may be repeated")
    options = parser.parse_args()
    if sys.platform != "linux":
        parser.error("needs Linux, where all of 127.0.0.0/8 is loopback")

    print(machine.describe(is_quick=options.quick), flush=True)
    for name in options.only or SECTIONS:
        started = time.monotonic()
        print(SECTIONS[name].run(QUICK if options.quick else FULL), flush=True)
        print(f"{name} took {time.monotonic() - started:.0f} s", file=sys.stderr)


if __name__ == "__main__":
    main()
