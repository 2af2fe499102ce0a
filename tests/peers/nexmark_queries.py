"""The 24 queries of Nexmark in SQL: for DuckDB, and for Flink where that needs other words."""

from dataclasses import dataclass

INT, TEXT, TIME = "BIGINT", "STRING", "TIMESTAMP"

TABLES = {
    "person": {"id": INT}
    | dict.fromkeys(["name", "email_address", "credit_card", "city", "state"], TEXT)
    | {"date_time": TIME, "extra": TEXT},
    "auction": {"id": INT, "item_name": TEXT, "description": TEXT}
    | {"initial_bid": INT, "reserve": INT, "date_time": TIME, "expires": TIME}
    | {"seller": INT, "category": INT, "extra": TEXT},
    "bid": {"auction": INT, "bidder": INT, "price": INT, "channel": TEXT, "url": TEXT}
    | {"date_time": TIME, "extra": TEXT},
    "label": {"key": INT, "label": TEXT},
}

# Flink's functions, as DuckDB says them.
MACROS = [
    "date_format(t, f) AS strftime(t, CASE f WHEN 'HH:mm' THEN '%H:%M' ELSE '%Y-%m-%d' END)",
    "count_char(text, letter) AS length(text) - length(replace(text, letter, ''))",
    "split_index(text, mark, place) AS split_part(text, mark, place + 1)",
    "floor_10s(t) AS time_bucket(INTERVAL 10 SECOND, t)",
]


@dataclass(frozen=True)
class Query:
    sql: str
    flink: str | None = ""
    """Empty where it is the same, and `None` where Flink cannot run it."""
    changes: bool = False


def both(template: str, changes: bool = False) -> Query:
    """The two differ only in how they divide whole numbers."""
    return Query(template.format(div="//"), template.format(div="/"), changes)


def banded(name: str, aggregate: str) -> str:
    bands = ["price < 10000", "price >= 10000 AND price < 1000000", "price >= 1000000"]
    each = [f"{aggregate} FILTER (WHERE {band}) AS {name}{n}" for n, band in enumerate(bands, 1)]
    return ", ".join([f"{aggregate} AS {name}", *each])


DAY = "date_format(date_time, 'yyyy-MM-dd')"
BIDS = banded("bids", "count(*)")
DISTINCT = ", ".join(banded(f"{it}s", f"count(DISTINCT {it})") for it in ("bidder", "auction"))
IN_TIME = """auction a JOIN bid b ON a.id = b.auction
    WHERE b.date_time BETWEEN a.date_time AND a.expires"""
ITEM = """a.item_name, a.description, a.initial_bid, a.reserve, a.date_time, a.expires, a.seller,
    a.category, a.extra"""
WHOLE_BID = "auction, bidder, price, channel, url, date_time, extra"
CHANNEL_ID = """
    SELECT auction, bidder, price, channel, channel_id FROM (
        SELECT auction, bidder, price, channel, CASE lower(channel)
            WHEN 'apple' THEN '0' WHEN 'google' THEN '1' WHEN 'facebook' THEN '2'
            WHEN 'baidu' THEN '3' ELSE {found} END AS channel_id
        FROM bid)
    WHERE channel_id IS NOT NULL"""
IN_URL = "regexp_extract(url, '(&|^)channel_id=([^&]*)', 2)"
TEN_SECONDS = "DESCRIPTOR(date_time), INTERVAL '10' SECOND"

QUERIES = {
    "q0": Query("SELECT auction, bidder, price, date_time, extra FROM bid"),
    "q1": Query("SELECT auction, bidder, 0.908 * price AS price, date_time, extra FROM bid"),
    "q2": Query("SELECT auction, price FROM bid WHERE auction % 123 = 0"),
    "q3": Query(
        """SELECT p.name, p.city, p.state, a.id FROM auction a JOIN person p ON a.seller = p.id
        WHERE a.category = 10 AND p.state IN ('OR', 'ID', 'CA')"""
    ),
    "q4": both(
        f"""SELECT category, sum(best) {{div}} count(*) AS mean FROM (
            SELECT a.category, max(b.price) AS best FROM {IN_TIME} GROUP BY a.id, a.category)
        GROUP BY category""",
        changes=True,
    ),
    "q5": Query(
        """SELECT auction, count(*) AS bids FROM bid, range(5) AS steps(back)
        GROUP BY auction, epoch_ms(date_time) // 2000 - back
        QUALIFY bids = max(bids) OVER (PARTITION BY epoch_ms(date_time) // 2000 - back)""",
        """WITH counts AS (
            SELECT auction, count(*) AS bids, window_start, window_end
            FROM HOP(TABLE bid, DESCRIPTOR(date_time), INTERVAL '2' SECOND, INTERVAL '10' SECOND)
            GROUP BY auction, window_start, window_end)
        SELECT c.auction, c.bids FROM counts c JOIN (
            SELECT max(bids) AS most, window_start, window_end FROM counts
            GROUP BY window_start, window_end) m
        ON c.window_start = m.window_start AND c.window_end = m.window_end AND c.bids >= m.most""",
    ),
    "q6": Query(
        f"""SELECT seller, sum(price) // count(*) AS mean FROM (
            FROM (SELECT a.seller, b.price, b.date_time FROM {IN_TIME} QUALIFY
                row_number() OVER (PARTITION BY a.id ORDER BY b.price DESC, b.date_time) = 1)
            QUALIFY row_number() OVER (PARTITION BY seller ORDER BY date_time DESC) <= 11)
        GROUP BY seller""",
        flink=None,
        changes=True,
    ),
    "q7": Query(
        """SELECT auction, bidder, price, date_time, extra FROM bid
        QUALIFY price = max(price) OVER (PARTITION BY floor_10s(date_time))""",
        f"""SELECT b.auction, b.bidder, b.price, b.date_time, b.extra FROM bid b JOIN (
            SELECT max(price) AS most, window_start, window_end
            FROM TUMBLE(TABLE bid, {TEN_SECONDS}) GROUP BY window_start, window_end) m
        ON b.price = m.most WHERE b.date_time >= m.window_start AND b.date_time < m.window_end""",
    ),
    "q8": Query(
        """SELECT p.id, p.name, floor_10s(p.date_time) AS opens FROM person p SEMI JOIN auction a
        ON p.id = a.seller AND floor_10s(p.date_time) = floor_10s(a.date_time)""",
        f"""SELECT p.id, p.name, p.window_start FROM (
            SELECT id, name, window_start, window_end FROM TUMBLE(TABLE person, {TEN_SECONDS})
            GROUP BY id, name, window_start, window_end) p JOIN (
            SELECT seller, window_start, window_end FROM TUMBLE(TABLE auction, {TEN_SECONDS})
            GROUP BY seller, window_start, window_end) a
        ON p.id = a.seller AND p.window_start = a.window_start AND p.window_end = a.window_end""",
    ),
    "q9": Query(
        f"""SELECT a.id, {ITEM}, a.bidder, a.price, a.bid_time, a.bid_extra FROM (
            SELECT a.id, {ITEM}, b.bidder, b.price, b.date_time AS bid_time, b.extra AS bid_extra,
                row_number() OVER (PARTITION BY a.id ORDER BY b.price DESC, b.date_time) AS place
            FROM {IN_TIME}) a
        WHERE place <= 1""",
        changes=True,
    ),
    "q10": Query(
        f"""SELECT auction, bidder, price, date_time, extra, {DAY} AS dt,
            date_format(date_time, 'HH:mm') AS hm FROM bid"""
    ),
    "q11": Query(
        """SELECT bidder, count(*) AS bids, min(date_time) AS opens,
            max(date_time) + INTERVAL 10 SECOND AS closes
        FROM (SELECT *, count(*) FILTER (gap > INTERVAL 10 SECOND) OVER w AS nth
            FROM (SELECT bidder, date_time, date_time - lag(date_time) OVER v AS gap
                FROM bid WINDOW v AS (PARTITION BY bidder ORDER BY date_time))
            WINDOW w AS (PARTITION BY bidder ORDER BY date_time))
        GROUP BY bidder, nth""",
        f"""SELECT bidder, count(*), window_start, window_end
        FROM SESSION(TABLE bid PARTITION BY bidder, {TEN_SECONDS})
        GROUP BY bidder, window_start, window_end""",
    ),
    # Its windows depend on the clock, so only each bidder's total can be checked.
    "q12": Query(
        "SELECT bidder, count(*) AS bids FROM bid GROUP BY bidder",
        """WITH read AS (SELECT bidder, PROCTIME() AS read_at FROM bid)
        SELECT bidder, count(*) FROM TUMBLE(TABLE read, DESCRIPTOR(read_at), INTERVAL '10' SECOND)
        GROUP BY bidder, window_start, window_end""",
    ),
    "q13": Query(
        """SELECT auction, bidder, price, date_time, label
        FROM bid JOIN label ON auction % 10000 = key""",
        "SELECT auction, bidder, price, date_time, label(CAST(auction % 10000 AS STRING)) FROM bid",
    ),
    "q14": Query(
        """SELECT auction, bidder, 0.908 * price AS price,
            CASE WHEN hour(date_time) BETWEEN 8 AND 18 THEN 'day'
                WHEN hour(date_time) IN (7, 19) THEN 'other' ELSE 'night' END AS time_of_day,
            date_time, extra, count_char(extra, 'c') AS letters_c
        FROM bid WHERE 0.908 * bid.price > 1000000 AND 0.908 * bid.price < 50000000"""
    ),
    "q15": Query(f"SELECT {DAY} AS dt, {BIDS}, {DISTINCT} FROM bid GROUP BY {DAY}", changes=True),
    "q16": Query(
        f"""SELECT channel, {DAY} AS dt, max(date_format(date_time, 'HH:mm')) AS hm, {BIDS},
            {DISTINCT}
        FROM bid GROUP BY channel, {DAY}""",
        changes=True,
    ),
    "q17": both(
        f"""SELECT auction, {DAY} AS dt, {BIDS}, min(price) AS lowest, max(price) AS highest,
            sum(price) {{div}} count(*) AS mean, sum(price) AS total
        FROM bid GROUP BY auction, {DAY}""",
        changes=True,
    ),
    "q18": Query(
        f"""SELECT {WHOLE_BID} FROM (SELECT {WHOLE_BID},
            row_number() OVER (PARTITION BY bidder, auction ORDER BY date_time DESC) AS place
            FROM bid)
        WHERE place <= 1""",
        changes=True,
    ),
    "q19": Query(
        f"""SELECT {WHOLE_BID}, place FROM (SELECT {WHOLE_BID},
            row_number() OVER (PARTITION BY auction ORDER BY price DESC, date_time) AS place
            FROM bid)
        WHERE place <= 10""",
        changes=True,
    ),
    "q20": Query(
        f"""SELECT b.auction, b.bidder, b.price, b.channel, b.url, b.date_time AS bid_time,
            b.extra AS bid_extra, {ITEM}
        FROM bid b JOIN auction a ON b.auction = a.id WHERE a.category = 10"""
    ),
    "q21": Query(CHANNEL_ID.format(found=f"nullif({IN_URL}, '')"), CHANNEL_ID.format(found=IN_URL)),
    "q22": Query(
        """SELECT auction, bidder, price, channel, split_index(url, '/', 3) AS dir1,
            split_index(url, '/', 4) AS dir2, split_index(url, '/', 5) AS dir3 FROM bid"""
    ),
    "q23": Query(
        f"""SELECT b.bidder, b.price, b.channel, b.url, b.extra AS bid_extra, p.id, p.name,
            p.email_address, p.credit_card, p.city, p.state, p.extra AS person_extra, {ITEM}
        FROM person p JOIN auction a ON p.id = a.seller JOIN bid b ON p.id = b.bidder"""
    ),
}
