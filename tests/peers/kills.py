"""Kills each workload at random moments, restarts it on other worker counts, checks its output."""

import argparse
import os
import random
import shlex
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from checksum import checksum
from compare import make_input, right_answer
from workloads import WORKLOADS


def run_with_kills(command: list[str], longest: float, dice: random.Random) -> int:
    """Runs `command` again and again until it gets to its end, and counts the kills."""
    kills, workers = 0, 0
    while True:
        workers = dice.choice([count for count in range(1, 6) if count != workers])
        with subprocess.Popen(command, env={**os.environ, "PENSTOCK_WORKERS": str(workers)}) as run:
            time.sleep(dice.uniform(0, longest))
            run.kill()
        if run.returncode == 0:
            return kills
        if run.returncode != -9:
            raise SystemExit(f"failed after {kills} kills: {shlex.join(command)}")
        kills += 1


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--ours", required=True, help="the command, as for compare.py")
    parser.add_argument("--events", type=int, default=400_000)
    parser.add_argument("--kills", type=int, default=200, help="for each workload")
    parser.add_argument("--seed", type=int, default=1)
    args = parser.parse_args()
    dice, ours = random.Random(args.seed), shlex.split(args.ours)
    for name, workload in WORKLOADS.items():
        data = make_input(name, args.events, args.seed)
        with tempfile.TemporaryDirectory() as scratch:
            expected = right_answer(name, data, Path(scratch))
            start = time.monotonic()
            subprocess.run([*ours, name, data, f"{scratch}/out", f"{scratch}/state"], check=True)
            whole = time.monotonic() - start
        kills, outputs = 0, 0
        while kills < args.kills:
            with tempfile.TemporaryDirectory() as scratch:
                command = [*ours, name, str(data), f"{scratch}/out", f"{scratch}/state"]
                kills += run_with_kills(command, whole * 0.6, dice)
                if (found := checksum(workload, Path(scratch) / "out")) != expected:
                    print(f"{name}: WRONG: {found}, and not {expected}")
                    return 1
            outputs += 1
        print(f"{name}: {kills} kills, {outputs} outputs, all exact", flush=True)
    return 0


if __name__ == "__main__":
    sys.exit(main())
