"""JSON from Kafka to Kafka, exactly once, in Penstock, Kafka Streams, Flink and a bare loop.

Each engine runs as a stream and gets two passes of input. The second is measured, from when it
becomes readable until a `read_committed` consumer has checked all its results. The broker shares
the cores, so the engine's own CPU time says more than its throughput.
"""

import argparse
import statistics
import subprocess
import tempfile
import time
from collections import defaultdict
from pathlib import Path

from cache import CACHE, CLASSES, HERE, jars
from measure import Tree, kill_group
from passes import JVM_HEAP, JVM_OPTIONS
from run_flink import SETTINGS

KAFKA = HERE.parent / "kafka" / "kafka.sh"
JARS = CACHE / "kafka-jars"
ENGINES = ["ours", "loop", "streams", "flink"]
JAVA_JOBS = {"streams": "StreamsJob", "flink": "FlinkKafkaJob"}
WORKLOADS = ["filter", "window"]
FLINK_SETTINGS = SETTINGS | {
    "execution.checkpointing.interval": "1 s",
    "execution.checkpointing.min-pause": "0 s",
}


def class_path(engine: str) -> str:
    return f"{CLASSES}:{jars('pyflink')}:{JARS / engine}/*"


def build_java(engine: str) -> None:
    fetch = ["dependency:copy-dependencies", f"-P{engine}", f"-DoutputDirectory={JARS / engine}"]
    fetch.append("-DexcludeGroupIds=org.slf4j")
    subprocess.run(["mvn", "-q", "-B", "-f", str(HERE / "kafka/pom.xml"), *fetch], check=True)
    options = ["-proc:none", "-nowarn", "-cp", class_path(engine), "-d", str(CLASSES)]
    subprocess.run(["javac", *options, str(HERE / f"kafka/{JAVA_JOBS[engine]}.java")], check=True)


def command(engine: str, binary: str, job: list[str]) -> list[str]:
    java = ["java", f"-Xmx{JVM_HEAP}", *JVM_OPTIONS, "-cp", class_path(engine)]
    if engine == "streams":
        return [*java, JAVA_JOBS[engine], *job]
    if engine == "flink":
        opens = [f"--add-opens=java.base/java.{it}=ALL-UNNAMED" for it in ("lang", "util", "nio")]
        settings = [f"{key}={value}" for key, value in FLINK_SETTINGS.items()]
        return [*java, *opens, JAVA_JOBS[engine], *job, *settings]
    return [binary, engine, *job]


def make_topics(servers: str, name: str) -> list[str]:
    topics = [f"{name}-in", f"{name}-out"]
    for topic in topics:
        create = ["--bootstrap-server", servers, "--create", "--topic", topic, "--partitions", "4"]
        subprocess.run([KAFKA, "tool", "TopicCommand", *create], check=True, capture_output=True)
    return topics


def second_pass(engine: list[str], driver: list[str], log: Path) -> tuple[float, float]:
    """Its seconds, and the engine's CPU seconds."""
    with log.open("w") as sink:
        child = subprocess.Popen(engine, stdout=sink, stderr=sink, start_new_session=True)
    try:
        tree, pipe = Tree(child.pid), subprocess.PIPE
        with subprocess.Popen(driver, stdin=pipe, stdout=pipe, text=True) as driving:
            assert driving.stdin and driving.stdout
            for _ in range(2):
                driving.stdout.readline()
                start, cpu = time.perf_counter(), tree.cpu_seconds()
                print(file=driving.stdin, flush=True)
                if driving.stdout.readline() != "checked\n":
                    raise SystemExit(f"the output is wrong:\n{log.read_text()[-3000:]}")
                spent = time.perf_counter() - start, tree.cpu_seconds() - cpu
        return spent
    finally:
        kill_group(child.pid)
        child.wait()


def compare(args: argparse.Namespace, servers: str, folder: Path) -> None:
    for workload in args.workloads:
        results = defaultdict(list)
        for run in range(args.runs):
            for engine in args.engines:
                name = f"{workload}-{engine}-{run}"
                job = [workload, servers, *make_topics(servers, name)]
                runs = command(engine, args.binary, [*job, str(folder / name)])
                drives = [args.binary, "drive", *job, str(args.records)]
                results[engine].append(second_pass(runs, drives, folder / f"{name}.log"))
        for engine, spent in results.items():
            wall, cpu = map(statistics.median, zip(*spent, strict=True))
            speed, cost = args.records / wall / 1e6, cpu / args.records * 1e6
            print(f"{workload} {engine}: {speed:.2f} million/s, {cost:.2f} µs of CPU", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("binary", help="the program kafka_bench")
    parser.add_argument("--records", type=int, default=3_000_000, help="in each pass")
    parser.add_argument("--runs", type=int, default=1)
    parser.add_argument("--engines", nargs="*", choices=ENGINES, default=ENGINES)
    parser.add_argument("--workloads", nargs="*", choices=WORKLOADS, default=WORKLOADS)
    parser.add_argument("--latency", action="store_true")
    args = parser.parse_args()
    for engine in JAVA_JOBS.keys() & args.engines:
        build_java(engine)
    with tempfile.TemporaryDirectory() as name:
        folder, brokers = Path(name), Path(name, "kafka")
        # The records' times are long past, and Kafka Streams gives its output the same.
        subprocess.run([KAFKA, "create", brokers, "1", "log.retention.ms=-1"], check=True)
        try:
            subprocess.run([KAFKA, "start", brokers], check=True)
            servers = (brokers / "plain").read_text().strip()
            compare(args, servers, folder)
            if args.latency:
                job = ["filter", servers, *make_topics(servers, "latency"), str(folder / "latency")]
                subprocess.run([args.binary, "latency", *job], check=True)
        finally:
            subprocess.run([KAFKA, "kill", brokers], check=True)


if __name__ == "__main__":
    main()
