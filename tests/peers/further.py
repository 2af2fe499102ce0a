"""The workloads that only DuckDB also runs: times each, kills it at random, and checks it.

An output is right if its rows, or its changes added up, are DuckDB's answer over the whole input.
"""

import argparse
import random
import shlex
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from checksum import data_files
from compare import make_input
from kills import run_with_kills
from run_duckdb import connect, quote

# The last row, of the year 2100, still waits for the watermark when the input ends.
BEFORE_SENTINEL = "date_time < 4102444800000"

# Each has the workload whose input it reads, and its result in DuckDB's SQL.
WORKLOADS = {
    "category_best": (
        "join",
        """SELECT category, count(*) AS auctions, sum(best) AS total FROM (
            SELECT a.id, a.category, max(b.price) AS best FROM auctions a JOIN bids b
            ON b.auction = a.id AND b.date_time BETWEEN a.date_time AND a.expires
            GROUP BY a.id, a.category)
        GROUP BY category""",
    ),
    "top_bids": (
        "join",
        """SELECT auction, bidder, price, date_time,
            row_number() OVER (PARTITION BY auction ORDER BY price DESC, date_time, bidder) AS rank
        FROM bids QUALIFY rank <= 3""",
    ),
    "tiers": (
        "dedup",
        """SELECT spent // 50000 AS tier, count(*) AS accounts
        FROM (SELECT account, sum(amount) AS spent FROM payments GROUP BY account) GROUP BY tier""",
    ),
    "standing_bids": (
        "join",
        """SELECT a.seller % 1000 AS region, count(*) AS bidders, min(b.price) AS lowest FROM (
            SELECT * FROM bids QUALIFY row_number()
            OVER (PARTITION BY bidder ORDER BY date_time DESC, price DESC, auction DESC) = 1) b
        JOIN auctions a ON b.auction = a.id GROUP BY region""",
    ),
    "rolling": (
        "join",
        f"""SELECT bidder, date_time, price, count(*) OVER recent AS bids,
            sum(price) OVER recent AS total
        FROM bids WHERE {BEFORE_SENTINEL}
        WINDOW recent AS (PARTITION BY bidder ORDER BY date_time RANGE 10000 PRECEDING)""",
    ),
    "as_of": (
        "join",
        f"""SELECT b.auction, b.bidder, b.date_time, a.newest
        FROM (FROM bids WHERE {BEFORE_SENTINEL}) b
        ASOF JOIN (SELECT category, date_time, max(id) AS newest FROM auctions GROUP BY ALL) a
        ON b.bidder % 5 + 10 = a.category AND b.date_time >= a.date_time""",
    ),
    "calls": ("join", "SELECT auction, bidder, date_time, price % 97 AS score FROM bids"),
}


def wrong_rows(sql: str, data: Path, output: Path) -> int:
    """How many rows the output has too often or too seldom."""
    with connect({}) as db:
        for folder in data.iterdir():
            if folder.is_dir():
                db.execute(f"CREATE VIEW {folder.name} AS FROM read_json({quote(folder / '*')})")
        files = ", ".join(map(quote, data_files(output)))
        db.execute(f"CREATE VIEW ours AS FROM read_json([{files}])")
        has_signs = "_change" in db.view("ours").columns
        ours = "FROM ours" if has_signs else "SELECT *, 1 AS _change FROM ours"
        both = f"{ours} UNION ALL BY NAME SELECT *, -1 AS _change FROM ({sql})"
        rows = f"SELECT * EXCLUDE (_change), sum(_change) AS excess FROM ({both}) GROUP BY ALL"
        [(wrong,)] = db.execute(f"SELECT count(*) FROM ({rows}) WHERE excess <> 0").fetchall()
    return int(wrong)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--ours", required=True, help="the command, as for compare.py")
    parser.add_argument("--events", type=int, default=400_000)
    parser.add_argument("--kills", type=int, default=200, help="for each workload")
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--workloads", default=",".join(WORKLOADS))
    args = parser.parse_args()
    dice, ours = random.Random(args.seed), shlex.split(args.ours)
    for name in args.workloads.split(","):
        like, sql = WORKLOADS[name]
        data, kills, outputs, whole = make_input(like, args.events, args.seed), 0, 0, 0.0
        while outputs == 0 or kills < args.kills:
            with tempfile.TemporaryDirectory() as scratch:
                command = [*ours, name, str(data), f"{scratch}/out", f"{scratch}/state"]
                if outputs == 0:
                    start = time.monotonic()
                    subprocess.run(command, check=True)
                    whole = time.monotonic() - start
                else:
                    kills += run_with_kills(command, whole * 0.6, dice)
                if wrong := wrong_rows(sql, data, Path(scratch) / "out"):
                    print(f"{name}: WRONG in {wrong} rows")
                    return 1
            outputs += 1
        speed = f"{args.events / whole:,.0f} events/s"
        print(f"{name}: {speed}, {kills} kills, {outputs} outputs, all exact", flush=True)
    return 0


if __name__ == "__main__":
    sys.exit(main())
