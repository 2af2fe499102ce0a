"""Times `formats_bench` beside DuckDB on CSV, on Parquet, and on wide and nested JSON."""

import argparse
import shutil
import statistics
import subprocess
import tempfile
import time
from pathlib import Path

from cache import CACHE
from checksum import checksum, data_files
from compare import make_input
from run_duckdb import connect, quote
from workloads import SENTINEL_MS, WORKLOADS

FLAT = "auction, bidder, price, channel, url, epoch_ms(date_time) AS date_time"
# About 600 bytes in 30 values, of which the query reads four.
NESTED = f"""md5(url) AS id, epoch_ms(date_time) AS date_time,
    {{auction: auction, price: price, currency: 'EUR', is_proxy: price % 2 = 0}} AS lot,
    {{id: bidder, name: 'bidder ' || bidder, rating: bidder % 50 / 10, since: NULL}} AS bidder,
    {{channel: channel, url: url, screen: {{width: 1080, height: 1920}},
        place: {{latitude: price % 900 / 10, longitude: -price % 1800 / 10}}}} AS device,
    ['live', 'mobile', channel] AS tags,
    {", ".join(f"price % {n + 7} AS measure_{n}" for n in range(11))}"""

TYPES = {"auction": "BIGINT", "bidder": "BIGINT", "price": "BIGINT"}
CSV_TYPES = TYPES | {"channel": "STRING", "url": "STRING", "date_time": "TIMESTAMP"}
NESTED_TYPES = {
    "date_time": "TIMESTAMP",
    "lot": "STRUCT(auction BIGINT, price BIGINT)",
    "bidder": "STRUCT(id BIGINT)",
}

# For each format: its extension, its columns, and how DuckDB reads it as the bids.
FORMATS = {
    "csv": ("csv", FLAT, f"FROM read_csv(FILES, header = true, columns = {CSV_TYPES})"),
    "parquet": ("parquet", FLAT, "FROM read_parquet(FILES)"),
    "nested": (
        "json",
        NESTED,
        f"""SELECT lot.auction, bidder.id AS bidder, lot.price, date_time
        FROM read_json(FILES, format = 'newline_delimited', columns = {NESTED_TYPES})""",
    ),
}
CASES = ["csv_etl", "csv_hot_items", "parquet_etl", "parquet_hot_items", "nested_etl"]


def convert(bids: Path, name: str) -> Path:
    """The bids in another format, file for file. They need no last row to close the windows."""
    extension, columns, _ = FORMATS[name]
    folder = bids.parent.with_name(f"{bids.parent.name}-{name}")
    if not folder.exists():
        partial = Path(tempfile.mkdtemp(dir=folder.parent, prefix="."))
        with connect({"preserve_insertion_order": "true"}) as db:
            for file in sorted(data_files(bids)):
                real = f"FROM read_json({quote(file)}) WHERE date_time < {SENTINEL_MS}"
                target = quote(partial / f"{file.stem}.{extension}")
                db.execute(f"COPY (SELECT {columns} FROM ({real})) TO {target}")
        partial.rename(folder)
    return folder


def run_duckdb(name: str, query: str, folder: Path, output: Path) -> None:
    rows = FORMATS[name][2].replace("FILES", quote(folder / "*"))
    with connect({}) as db:
        in_millis = "SELECT * REPLACE (epoch_ms(date_time) AS date_time)"
        db.execute(f"CREATE VIEW bids AS {in_millis} FROM ({rows})")
        options = "FORMAT json, PER_THREAD_OUTPUT"
        db.execute(f"COPY ({WORKLOADS[query].duckdb}) TO {quote(output)} ({options})")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("ours", help="the path of formats_bench")
    parser.add_argument("--events", type=int, default=4_000_000)
    parser.add_argument("--runs", type=int, default=5)
    parser.add_argument("--workloads", default=",".join(CASES))
    args = parser.parse_args()
    bids = make_input("etl", args.events, 1) / "bids"
    print("| Workload | Penstock, million a second | DuckDB | Ratio |\n" + "| --- " * 4 + "|")
    for case in args.workloads.split(","):
        name, query = case.split("_", 1)
        folder, ours, theirs = convert(bids, name), [], []
        for _ in range(args.runs):
            scratch = Path(tempfile.mkdtemp(dir=CACHE))
            subprocess.run(["sync"], check=True)
            start = time.perf_counter()
            run_duckdb(name, query, folder, scratch / "duckdb")
            theirs.append(time.perf_counter() - start)
            subprocess.run(["sync"], check=True)
            start = time.perf_counter()
            subprocess.run([args.ours, case, folder, scratch / "out", scratch / "kept"], check=True)
            ours.append(time.perf_counter() - start)
            found, expected = (checksum(WORKLOADS[query], scratch / it) for it in ("out", "duckdb"))
            if found != expected or not expected[0].isdigit():
                raise SystemExit(f"{case}: WRONG: got {found}; expected {expected}; see {scratch}")
            shutil.rmtree(scratch)
        own, other = (args.events / statistics.median(it) / 1e6 for it in (ours, theirs))
        print(f"| {case} | {own:.2f} | {other:.2f} | {own / other:.2f} |", flush=True)


if __name__ == "__main__":
    main()
