"""Measures `bench` against itself: on more events, a hot key, fewer workers and two processes."""

import argparse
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
from dataclasses import dataclass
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


def run(command: list[str], data: Path, workers: list[int], expected: str | None) -> Figures:
    """One run, with a process for each count of `workers`. The workload ends `command`."""
    with tempfile.TemporaryDirectory(dir=CACHE) as scratch:
        cluster = {"PENSTOCK_PEERS": free_addresses(len(workers))}
        cluster["PENSTOCK_SECRET"] = os.urandom(16).hex()
        sent, start, processes, mib = loopback_bytes(), time.monotonic(), [], 0.0
        for index, count in enumerate(workers):
            settings = {**cluster, "PENSTOCK_PROCESS": str(index)} if len(workers) > 1 else {}
            settings = {**os.environ, **settings, "PENSTOCK_WORKERS": str(count)}
            folders = [str(data), f"{scratch}/out", f"{scratch}/state"]
            processes.append(subprocess.Popen([*command, *folders], env=settings))
        while processes[0].poll() is None:
            mib = max(mib, peak_mib(processes[0].pid))
            time.sleep(0.005)
        if any(process.wait() for process in processes):
            raise SystemExit(f"failed: {command}")
        figures = Figures(time.monotonic() - start, mib, loopback_bytes() - sent)
        if expected and output_of(script("checksum", command[-1], f"{scratch}/out")) != [expected]:
            raise SystemExit(f"wrong output: {command}")
        return figures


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
        write_hot(workload, data, hot)
        write_longer(workload, data, longer)
        four, default = [bench, workload], [bench, "--default-batches", workload]
        cases = {
            "base": (four, data, [2], expected),
            "one worker": (four, data, [1], None),
            "two processes": (four, data, [1, 1], expected),
            "hot": (four, hot, [2], None),
            "longer": (four, longer, [2], None),
            "default": (default, data, [2], expected),
            "default, longer": (default, longer, [2], None),
        }
        streams = [source.name for source in WORKLOADS[workload].sources]
        found: dict[str, list[Figures]] = {name: [] for name in cases}
        for number in range(runs):
            for name, (command, folder, workers, answer) in cases.items():
                if folder != longer:
                    # The longer input may have pushed it out of the page cache.
                    for path in folder.glob("*/part-*"):
                        if path.parent.name in streams:
                            path.read_bytes()
                found[name].append(run(command, folder, workers, None if number else answer))
    seconds = {name: statistics.median(one.seconds for one in found[name]) for name in found}
    mib = {name: statistics.median(one.mib for one in found[name]) for name in found}

    def longer_than(base: str, long: str) -> str:
        speed = COPIES * seconds[base] / seconds[long]
        return f"{speed:.2f} ({mib[base]:.0f} to {mib[long]:.0f} MiB)"

    return [
        workload,
        longer_than("base", "longer"),
        longer_than("default", "default, longer"),
        f"{seconds['base'] / seconds['hot']:.2f}",
        f"{seconds['one worker'] / seconds['base']:.2f}",
        f"{seconds['base'] / seconds['two processes']:.2f}",
        f"{found['two processes'][0].loopback_bytes / events:.1f}",
    ]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("bench", help="the path of the program")
    parser.add_argument("--events", type=int, default=4_000_000, help="10 million at most")
    parser.add_argument("--runs", type=int, default=3)
    parser.add_argument("--workloads", default=",".join(WORKLOADS))
    args = parser.parse_args()
    titles = ["10x events", "10x, default batches", "hot key", "2 workers / 1", "2 processes / 1"]
    print("| workload |", " | ".join(titles), "| bytes sent an event |")
    print("| --- " * 7 + "|")
    for workload in args.workloads.split(","):
        print(
            "|", " | ".join(measure(args.bench, workload, args.events, args.runs)), "|", flush=True
        )


if __name__ == "__main__":
    main()
