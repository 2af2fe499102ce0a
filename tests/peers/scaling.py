"""Measures `bench` against itself: on more events, a hot key, fewer workers and two processes."""

import argparse
import math
import os
import re
import shutil
import socket
import statistics
import subprocess
import tempfile
import time
from collections.abc import Iterator
from contextlib import ExitStack
from dataclasses import dataclass, replace
from pathlib import Path

from cache import CACHE
from compare import make_input, output_of, right_answer, script
from workloads import WORKLOADS

COPIES = 10
# Nine in ten rows get one key.
HOT_KEYS = {
    "ysb": rb'"ad_id":"[^"]{35}[0-9a-d]"',
    "etl": rb'"bidder":\d*[1-9],',
    "hot_items": rb'"auction":\d*[1-9],',
    "sessions": rb'"bidder":\d*[1-9],',
    "join": rb'"auction":\d*[1-9],',
    "dedup": rb'"id":"[^"]{35}[0-9a-d]"',
}


@dataclass(frozen=True)
class Case:
    """`command` ends with the workload, and there is a process for each count of `workers`."""

    command: list[str]
    data: Path
    workers: list[int]
    expected: str | None = None
    # Each process runs the whole query by itself. That shows what the machine's cores can give.
    apart: bool = False


@dataclass(frozen=True)
class Figures:
    seconds: float
    mib: float
    loopback_bytes: int


def loopback_bytes() -> int:
    return int(Path("/sys/class/net/lo/statistics/tx_bytes").read_text())


def free_addresses(count: int) -> str:
    with ExitStack() as held:
        probes = [held.enter_context(socket.create_server(("127.0.0.1", 0))) for _ in range(count)]
        return ",".join(f"127.0.0.1:{probe.getsockname()[1]}" for probe in probes)


def peak_mib(pid: int) -> float:
    found = re.search(r"VmHWM:\s*(\d+)", Path(f"/proc/{pid}/status").read_text())
    return int(found[1]) / 1024 if found else 0


def run(case: Case, watched: bool) -> Figures:
    """One run. Watching it gives its memory and checks its output, but takes from its two cores."""
    with tempfile.TemporaryDirectory(dir=CACHE) as scratch:
        cluster = {"PENSTOCK_PEERS": free_addresses(len(case.workers))}
        cluster["PENSTOCK_SECRET"] = os.urandom(16).hex()
        clustered = len(case.workers) > 1 and not case.apart
        # Or this run's first commit would wait for the disk to forget the last run's files.
        os.sync()
        sent, start, processes, mib = loopback_bytes(), time.monotonic(), [], 0.0
        for index, count in enumerate(case.workers):
            settings = {**cluster, "PENSTOCK_PROCESS": str(index)} if clustered else {}
            settings = {**os.environ, **settings, "PENSTOCK_WORKERS": str(count)}
            home = f"{scratch}/{0 if clustered else index}"
            command = [*case.command, str(case.data), f"{home}/out", f"{home}/state"]
            processes.append(subprocess.Popen(command, env=settings))
        while watched and processes[0].poll() is None:
            mib = max(mib, peak_mib(processes[0].pid))
            time.sleep(0.005)
        if any(process.wait() for process in processes):
            raise SystemExit(f"failed: {command}")
        figures = Figures(time.monotonic() - start, mib, loopback_bytes() - sent)
        checksum = script("checksum", case.command[-1], f"{scratch}/0/out")
        if watched and case.expected and output_of(checksum) != [case.expected]:
            raise SystemExit(f"wrong output: {command}")
        return figures


def run_in_turns(cases: dict[str, Case], runs: int) -> dict[str, Figures]:
    """Watches each case once, which also brings its input into the page cache. Then times it."""
    watched = {name: run(case, watched=True) for name, case in cases.items()}
    turns = [{name: run(case, False).seconds for name, case in cases.items()} for _ in range(runs)]
    return {
        name: replace(figures, seconds=statistics.median(turn[name] for turn in turns))
        for name, figures in watched.items()
    }


def stream_files(workload: str, data: Path, target: Path) -> Iterator[tuple[Path, Path]]:
    """Each file of the workload's streams and its folder in `target`. Tables are copied."""
    for source in WORKLOADS[workload].sources:
        if source.name == "campaigns":
            shutil.copytree(data / source.name, target / source.name)
            continue
        (target / source.name).mkdir(parents=True)
        for path in sorted((data / source.name).glob("part-*")):
            yield path, target / source.name


def write_longer(workload: str, data: Path, target: Path) -> None:
    """The input again and again, each time 1,000 s later, with the closing row at the very end."""
    for path, folder in stream_files(workload, data, target):
        text = path.read_bytes()
        last = text.rfind(b"\n", 0, -1) + 1
        for copy in range(COPIES):
            closes = b":41024448" in text[last:] and copy < COPIES - 1
            shifted = text[:last] if closes else text
            for thousands in (1_700_000, 1_699_999):
                shifted = shifted.replace(b'":%d' % thousands, b'":%d' % (thousands + copy))
            (folder / f"{copy}-{path.name}").write_bytes(shifted)
    os.sync()


def write_hot(workload: str, data: Path, target: Path) -> None:
    pattern, hot = re.compile(HOT_KEYS[workload]), b""
    for path, folder in stream_files(workload, data, target):
        text = path.read_bytes()
        if found := folder.name != "auctions" and pattern.search(text):
            hot = hot or found[0]
            text = pattern.sub(hot, text)
        (folder / path.name).write_bytes(text)
    os.sync()


def measure(bench: str, workload: str, events: int, runs: int) -> list[str]:
    data = make_input(workload, events, 1)
    with tempfile.TemporaryDirectory(dir=CACHE) as scratch:
        expected = right_answer(workload, data, Path(scratch))
        hot, longer = Path(scratch) / "hot", Path(scratch) / "longer"
        four, default = [bench, workload], [bench, "--default-batches", workload]
        write_hot(workload, data, hot)
        short = {
            "base": Case(four, data, [2], expected),
            "one worker": Case(four, data, [1], expected),
            "two copies": Case(four, data, [1, 1], apart=True),
            "two processes": Case(four, data, [1, 1], expected),
            "hot": Case(four, hot, [2]),
            "default": Case(default, data, [2], expected),
        }
        found = run_in_turns(short, runs)
        write_longer(workload, data, longer)
        long = {"base, long": Case(four, longer, [2]), "default, long": Case(default, longer, [2])}
        found |= run_in_turns(long, math.ceil(runs / 3))

    def on_more_events(name: str) -> str:
        few, many = found[name], found[f"{name}, long"]
        return f"{COPIES * few.seconds / many.seconds:.2f} ({few.mib:.0f} to {many.mib:.0f} MiB)"

    def speed(name: str, over: str, work: int = 1) -> str:
        return f"{work * found[over].seconds / found[name].seconds:.2f}"

    return [
        workload,
        on_more_events("base"),
        on_more_events("default"),
        speed("hot", over="base"),
        speed("base", over="one worker"),
        speed("two copies", over="one worker", work=2),
        speed("two processes", over="base"),
        f"{found['two processes'].loopback_bytes / events:.1f}",
    ]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("bench", help="the path of the program")
    parser.add_argument("--events", type=int, default=4_000_000, help="10 million at most")
    parser.add_argument("--runs", type=int, default=9)
    parser.add_argument("--workloads", default=",".join(WORKLOADS))
    args = parser.parse_args()
    titles = ["workload", "10x events", "10x, default batches", "hot key", "2 workers / 1"]
    titles += ["2 copies / 1", "2 processes / 1", "bytes sent an event"]
    print("|", " | ".join(titles), "|")
    print("| --- " * len(titles) + "|")
    for workload in args.workloads.split(","):
        print(
            "|", " | ".join(measure(args.bench, workload, args.events, args.runs)), "|", flush=True
        )


if __name__ == "__main__":
    main()
