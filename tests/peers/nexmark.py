"""Runs the queries of Nexmark in Penstock and in Flink, and checks every output against DuckDB."""

import argparse
import re
import shutil
import statistics
import subprocess
import tempfile
from dataclasses import dataclass
from pathlib import Path

import run_flink
from cache import CACHE, build_java
from checksum import data_files
from measure import measure
from nexmark_queries import INT, MACROS, QUERIES, TABLES, TIME
from run_duckdb import connect, quote, scan

# The suite's own settings.
FLINK_TUNING = {
    "table.exec.mini-batch.enabled": "true",
    "table.exec.mini-batch.allow-latency": "2 s",
    "table.exec.mini-batch.size": "50000",
    "table.optimizer.distinct-agg.split.enabled": "true",
}
PARTITIONED, BY_CLOCK = "q10", "q12"


@dataclass(frozen=True)
class Timing:
    seconds: float
    mib: float


def as_stored(columns: dict[str, str]) -> dict[str, str]:
    """The input has its times as numbers of milliseconds."""
    return {name: INT if kind == TIME else kind for name, kind in columns.items()}


class Answer:
    """DuckDB's answer to one query, as the sum of the hashes of its rows."""

    def __init__(self, name: str, data: Path) -> None:
        self.name, self.db = name, connect({})
        for macro in MACROS:
            self.db.execute(f"CREATE MACRO {macro}")
        for table, columns in TABLES.items():
            shown = [f"epoch_ms({it}) AS {it}" if columns[it] == TIME else it for it in columns]
            files = scan(data_files(data / table), as_stored(columns))
            self.db.execute(f"CREATE VIEW {table} AS SELECT {', '.join(shown)} FROM {files}")
        described = self.db.execute(f"DESCRIBE {QUERIES[name].sql}").fetchall()
        self.columns = {row[0]: row[1].replace("HUGEINT", INT) for row in described}
        self.checksum = self.sum_of(f"SELECT *, 1 AS _change FROM ({QUERIES[name].sql})")
        if not self.checksum[0]:
            raise SystemExit(f"{name}: DuckDB gave nothing to compare with")

    def sum_of(self, rows: str) -> tuple[int, int]:
        cells = ", ".join(f"{name}::{kind}" for name, kind in self.columns.items())
        query = f"SELECT sum(_change), sum(_change * hash(hash({cells}))::HUGEINT) FROM ({rows})"
        [(count, total)] = self.db.execute(query).fetchall()
        return count, total

    def rows_in(self, files: list[Path], from_flink: bool) -> str:
        if self.name == PARTITIONED:
            # Flink has the day and the minute only in the names of the folders.
            own = dict(list(self.columns.items())[: -2 if from_flink else None])
            options = f"columns = {own}, header = false, hive_types_autocast = false"
            paths = ", ".join(map(quote, files))
            return f"SELECT *, 1 AS _change FROM read_csv([{paths}], {options})"
        if not QUERIES[self.name].changes:
            rows = f"SELECT *, 1 AS _change FROM {scan(files, self.columns)}"
            totals = f"SELECT bidder, sum(bids) AS bids, 1 AS _change FROM ({rows}) GROUP BY ALL"
            return totals if self.name == BY_CLOCK else rows
        if not from_flink:
            return f"FROM {scan(files, self.columns | {'_change': INT})}"
        row = f"STRUCT({', '.join(f'{name} {kind}' for name, kind in self.columns.items())})"
        return f"""SELECT unnest(coalesce(before, after)), if(before IS NULL, 1, -1) AS _change
            FROM {scan(files, {"before": row, "after": row})}"""

    def check(self, output: Path, from_flink: bool) -> None:
        # Flink never closes the last windows of the clock, so their rows are lost.
        if from_flink and self.name == BY_CLOCK:
            return
        files = data_files(output)
        found = self.sum_of(self.rows_in(files, from_flink)) if files else None
        if found != self.checksum:
            engine = "Flink" if from_flink else "Penstock"
            raise SystemExit(f"{self.name}: {engine} is WRONG: {found} for {self.checksum}")


def flink_command(answer: Answer, data: Path, folder: Path, passes: int) -> list[str]:
    query = QUERIES[answer.name]
    sql, sources, views = query.flink or query.sql, list[dict[str, str | None]](), []
    if "label(" in sql:
        sources.append({"name": "label", "folder": str(data / "label"), "time": None})
    for table in set(re.findall(r"(?:FROM|JOIN|TABLE) (person|auction|bid)\b", sql)):
        # Flink skips the columns that a query does not name.
        used = [it for it in TABLES[table] if it == "date_time" or re.search(rf"\b{it}\b", sql)]
        columns = ", ".join(f"`{it}` {as_stored(TABLES[table])[it]}" for it in used)
        place = {"name": f"{table}_files", "folder": str(data / table)}
        sources.append({**place, "columns": columns, "time": "date_time"})
        times = {"date_time": "rowtime", "expires": "from_epoch_ms(expires)"}
        shown = ", ".join(f"{times.get(it, f'`{it}`')} AS `{it}`" for it in used)
        views.append(f"CREATE TEMPORARY VIEW {table} AS SELECT {shown} FROM {table}_files")
    kinds = {"VARCHAR": "STRING", TIME: "TIMESTAMP(3)"}
    sink = ", ".join(f"`{name}` {kinds.get(kind, kind)}" for name, kind in answer.columns.items())
    is_log = answer.name == PARTITIONED
    description = {
        "passes": passes,
        "output": str(folder / "output"),
        "checkpoint": str(folder / "checkpoint"),
        "sources": sources,
        "views": views,
        "sink": f"({sink})" + (" PARTITIONED BY (dt, hm)" if is_log else ""),
        "format": "csv" if is_log else "debezium-json" if query.changes else "json",
        "query": sql,
    }
    return run_flink.command(description, FLINK_TUNING)


def run(answer: Answer, data: Path, args: argparse.Namespace, in_flink: bool) -> Timing:
    """Flink's time is its fastest pass, and ours the whole process."""
    folder = Path(tempfile.mkdtemp(dir=CACHE))
    output = folder / "output"
    ours = [args.ours, answer.name, str(data), str(output), str(folder / "checkpoint")]
    command = flink_command(answer, data, folder, args.passes) if in_flink else ours
    subprocess.run(["sync"], check=True)
    outcome = measure(command, folder / "log", args.timeout, reports_passes=in_flink)
    if outcome.status:
        raise SystemExit(f"{answer.name}: exit status {outcome.status}; see {folder}")
    for written in sorted(output.iterdir()) if in_flink and output.exists() else [output]:
        answer.check(written, in_flink)
    shutil.rmtree(folder)
    seconds = min(outcome.pass_seconds, default=outcome.usage.wall_s)
    return Timing(seconds, outcome.usage.peak_rss_mib)


def median(timings: list[Timing]) -> Timing:
    seconds, mib = [it.seconds for it in timings], [it.mib for it in timings]
    return Timing(statistics.median(seconds), statistics.median(mib))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("ours", help="the path of the nexmark example")
    parser.add_argument("--events", type=int, default=1_000_000)
    parser.add_argument("--runs", type=int, default=5)
    parser.add_argument("--flink-runs", type=int, default=5, help="0 leaves Flink out")
    parser.add_argument("--passes", type=int, default=2, help="in each process of Flink")
    parser.add_argument("--queries", default=",".join(QUERIES))
    parser.add_argument("--timeout", type=float, default=900)
    args = parser.parse_args()
    CACHE.mkdir(parents=True, exist_ok=True)
    if args.flink_runs:
        build_java("FlinkJob", "pyflink")
    print("| Query | Penstock, s | MiB | Flink, s | MiB | Times as fast |\n" + "| --- " * 6 + "|")
    with tempfile.TemporaryDirectory(dir=CACHE) as scratch:
        data, ratios = Path(scratch), []
        subprocess.run([args.ours, "generate", data, str(args.events)], check=True)
        for name in args.queries.split(","):
            answer, ours, flinks = Answer(name, data), [], []
            for turn in range(args.runs):
                ours.append(run(answer, data, args, in_flink=False))
                if turn < args.flink_runs and QUERIES[name].flink is not None:
                    flinks.append(run(answer, data, args, in_flink=True))
            own, theirs = median(ours), "| |"
            if flinks:
                flink = median(flinks)
                ratios.append(flink.seconds / own.seconds)
                theirs = f"{flink.seconds:.2f} | {flink.mib:.0f} | {ratios[-1]:.1f}"
            print(f"| {name} | {own.seconds:.2f} | {own.mib:.0f} | {theirs} |", flush=True)
    if ratios:
        print(f"By geometric mean, {statistics.geometric_mean(ratios):.1f} times as fast as Flink.")


if __name__ == "__main__":
    main()
