"""Times the four workloads of changes in `bench` and `dbsp` in turns, and checks each output."""

import argparse
import statistics
import subprocess
import tempfile
import time
from pathlib import Path

from cache import CACHE, HERE
from compare import make_input
from further import WORKLOADS, wrong_rows

CHANGES = ["category_best", "top_bids", "tiers", "standing_bids"]


def build_dbsp() -> str:
    target = CACHE / "dbsp"
    command = ["cargo", "build", "--release", "--locked", "--quiet", f"--target-dir={target}"]
    subprocess.run(command, cwd=HERE / "dbsp", check=True)
    return str(target / "release" / "peer-dbsp")


def seconds(program: str, workload: str, data: Path) -> float:
    with tempfile.TemporaryDirectory(dir=CACHE) as scratch:
        subprocess.run(["sync"], check=True)
        start = time.perf_counter()
        subprocess.run([program, workload, data, f"{scratch}/out", f"{scratch}/state"], check=True)
        took = time.perf_counter() - start
        if wrong := wrong_rows(WORKLOADS[workload][1], data, Path(scratch) / "out"):
            raise SystemExit(f"{workload}: {program} is WRONG in {wrong} rows")
    return took


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("bench", help="the path of the program")
    parser.add_argument("--events", type=int, default=4_000_000)
    parser.add_argument("--runs", type=int, default=5)
    args = parser.parse_args()
    programs = [args.bench, build_dbsp()]
    print("| Workload | Penstock, million a second | dbsp | Ratio |\n" + "| --- " * 4 + "|")
    for workload in CHANGES:
        data = make_input(WORKLOADS[workload][0], args.events, 1)
        turns = [[seconds(it, workload, data) for it in programs] for _ in range(args.runs)]
        ours, theirs = (
            args.events / statistics.median(it) / 1e6 for it in zip(*turns, strict=True)
        )
        print(f"| {workload} | {ours:.2f} | {theirs:.2f} | {ours / theirs:.2f} |", flush=True)


if __name__ == "__main__":
    main()
