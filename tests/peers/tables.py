"""Exchanges the tables of tests/data/tables with Spark, DuckDB and pyarrow.

`tables.py FOLDER` checks what each peer reads from FOLDER/penstock/FORMAT-TABLE, and has each write
FOLDER/PEER/FORMAT-TABLE. A peer gets the columns' types where a format has none. Its settings are
its defaults, but for the options that docs/types.md names.
"""

import json
import math
import os
import sys
import uuid
from collections.abc import Callable
from datetime import UTC, date, datetime
from decimal import Decimal
from pathlib import Path
from typing import Any, ClassVar

import duckdb
import pyarrow as pa
import pyarrow.csv
import pyarrow.dataset
import pyarrow.json
from pyspark.sql import SparkSession
from pyspark.sql.functions import lit, nullif, parse_json, to_json
from pyspark.sql.pandas.types import from_arrow_schema
from pyspark.sql.types import StructType, VariantType

Cell = Any
Rows = list[dict[str, Cell]]

PRICE = pa.decimal128(28, 10)
DATE = pa.date32()
INSTANT = pa.timestamp("us", "UTC")
LINE = pa.struct({"price": PRICE, "at": INSTANT, "day": DATE, "ratio": pa.float64()})
FLAT = pa.schema(
    {
        "id": pa.int64(),
        "flag": pa.bool_(),
        "small": pa.int16(),
        "ratio": pa.float64(),
        "text": pa.string(),
        "price": PRICE,
        "key": pa.uuid(),
        "at": INSTANT,
        "day": DATE,
        "local": pa.timestamp("us"),
        "blob": pa.binary(),
        "doc": pa.json_(),
        "region": pa.string(),
    }
)
NESTED = pa.schema(
    {
        "id": pa.int64(),
        "tags": pa.list_(pa.string()),
        "counts": pa.map_(pa.string(), pa.int64()),
        "last": LINE,
        "lines": pa.list_(LINE),
    }
)
PARTS = ["tags", "counts", "last", "lines"]
MICROS = {
    "timestampFormat": "yyyy-MM-dd'T'HH:mm:ss.SSSSSSXXX",
    "timestampNTZFormat": "yyyy-MM-dd'T'HH:mm:ss.SSSSSS",
}
SCHEMAS = {"flat": FLAT, "nested": NESTED, "partitioned": FLAT}


def typed(value: Cell, kind: pa.DataType) -> Cell:
    """A value in one form, whether it comes from JSON or from a peer. Text is parsed exactly."""
    if value is None:
        return None
    if pa.types.is_struct(kind) or pa.types.is_list(kind) or pa.types.is_map(kind):
        return nested(json.loads(value) if isinstance(value, str) else value, kind)
    if kind == pa.binary():
        return bytes(json.loads(value) if isinstance(value, str) else value)
    if kind == pa.uuid() and isinstance(value, bytes):
        return uuid.UUID(bytes=value)
    if kind == pa.json_():
        return json.dumps(json.loads(value), separators=(",", ":"))
    parsers: dict[pa.DataType, Callable[[str], Any]] = {
        pa.float64(): float,
        PRICE: Decimal,
        pa.uuid(): uuid.UUID,
        DATE: date.fromisoformat,
        INSTANT: datetime.fromisoformat,
        pa.timestamp("us"): datetime.fromisoformat,
    }
    value = parsers[kind](value) if isinstance(value, str) and kind in parsers else value
    return value.astimezone(UTC) if kind == INSTANT else value


def nested(value: Cell, kind: pa.DataType) -> Cell:
    if pa.types.is_list(kind):
        return [typed(item, kind.value_type) for item in value]
    if pa.types.is_map(kind):
        return {key: typed(item, kind.item_type) for key, item in dict(value).items()}
    return {field.name: typed(value.get(field.name), field.type) for field in kind}


def rows_of(table: str) -> Rows:
    name = "nested" if table == "nested" else "flat"
    lines = (Path(__file__).parent / f"../data/tables/{name}.jsonl").read_text().splitlines()
    rows = [json.loads(line) for line in lines]
    rows = [row | {"doc": json.dumps(row["doc"])} if "doc" in row else row for row in rows]
    return [nested(row, pa.struct(SCHEMAS[table])) for row in rows]


def is_same(found: Cell, expected: Cell) -> bool:
    if isinstance(expected, float) and math.isnan(expected):
        return isinstance(found, float) and math.isnan(found)
    if isinstance(expected, dict) and isinstance(found, dict):
        return list(found) == list(expected) and is_same([*found.values()], [*expected.values()])
    if isinstance(expected, list) and isinstance(found, list):
        return len(found) == len(expected) and all(map(is_same, found, expected))
    return type(found) is type(expected) and bool(found == expected)


def without(kind: pa.DataType, names: list[str], day: pa.DataType = DATE) -> pa.DataType:
    """The type without the fields of these names, and with `day` for dates, at any depth."""
    if pa.types.is_list(kind):
        return pa.list_(without(kind.value_type, names, day))
    if pa.types.is_struct(kind):
        kept = [field for field in kind if field.name not in names]
        return pa.struct({field.name: without(field.type, names, day) for field in kept})
    return day if kind == DATE else kind


def differences(found: Rows, table: str, unread: list[str]) -> list[str]:
    kind = without(pa.struct(SCHEMAS[table]), unread)
    found = sorted((nested(row, kind) for row in found), key=lambda row: row["id"] or 0)
    expected = [nested(row, kind) for row in rows_of(table)]
    if len(found) != len(expected):
        return [f"{len(found)} rows, and not {len(expected)}"]
    return [
        f"row {right['id']}, {name}: {row[name]!r}, and not {right[name]!r}"
        for row, right in zip(found, expected, strict=True)
        for name in right
        if not is_same(row[name], right[name])
    ]


def retyped(schema: pa.Schema, types: dict[str, pa.DataType]) -> pa.Schema:
    return pa.schema({field.name: types.get(field.name, field.type) for field in schema})


def as_penstock_writes(schema: pa.Schema, form: str) -> pa.Schema:
    """In text, bytes are a list of numbers. In CSV, that and all else that is nested is JSON."""
    if form == "json":
        return retyped(schema, {"blob": pa.list_(pa.int16())})
    return retyped(schema, dict.fromkeys(["blob", *PARTS], pa.string()))


class Spark:
    """It has no type for UUIDs."""

    def __init__(self) -> None:
        os.environ.update(SPARK_LOCAL_IP="127.0.0.1", PYSPARK_PYTHON=sys.executable)
        builder = SparkSession.builder.master("local[1]").config("spark.ui.enabled", "false")
        builder = builder.config("spark.driver.host", "127.0.0.1")
        self.spark = builder.config("spark.driver.bindAddress", "127.0.0.1").getOrCreate()
        self.spark.sparkContext.setLogLevel("OFF")

    def schema(self, schema: pa.Schema) -> StructType:
        text = retyped(schema, {"key": pa.string(), "doc": pa.string()})
        return from_arrow_schema(text, prefer_timestamp_ntz=True)

    def read(self, folder: Path, form: str, table: str) -> Rows:
        reader, has_variant = self.spark.read.format(form), form == "json" and table != "nested"
        if form == "parquet":
            folder = folder.with_name(f"{folder.name}-text-uuids")
        else:
            schema = self.schema(as_penstock_writes(SCHEMAS[table], form))
            if has_variant:
                schema["doc"].dataType = VariantType()
            reader = reader.schema(schema).option("mode", "FAILFAST")
        if form == "csv":
            reader = reader.options(header=True, multiLine=True, escape='"', nullValue="NULL")
            reader = reader.option("recursiveFileLookup", True)
        frame = reader.load(str(folder))
        if has_variant:
            frame = frame.withColumn("doc", nullif(to_json("doc"), lit("null")))
        return [row.asDict(recursive=True) for row in frame.collect()]

    def write(self, folder: Path, form: str, table: str) -> None:
        rows = [row | {"key": str(row["key"])} if row.get("key") else row for row in rows_of(table)]
        frame = self.spark.createDataFrame(rows, self.schema(SCHEMAS[table]))
        if (form, table) == ("csv", "nested"):
            frame = frame.select("id", *(to_json(name, MICROS).alias(name) for name in PARTS))
        elif form == "json" and table != "nested":
            frame = frame.withColumn("doc", parse_json("doc"))
        writer = frame.write.format(form).options(**({} if form == "parquet" else MICROS))
        if form == "csv":
            writer = writer.options(ignoreLeadingWhiteSpace=False, ignoreTrailingWhiteSpace=False)
        writer = writer.partitionBy("region") if table == "partitioned" else writer
        writer.save(str(folder))

    def write_others(self, root: Path) -> None:
        """The folder of a stream, and dates in the calendar of Spark 2."""
        rows = self.spark.readStream.schema(self.schema(NESTED)).parquet(f"{root}/parquet-nested")
        writer = rows.writeStream.option("checkpointLocation", f"{root}/checkpoint")
        writer.trigger(availableNow=True).start(f"{root}/streamed").awaitTermination()
        self.spark.conf.set("spark.sql.parquet.datetimeRebaseModeInWrite", "LEGACY")
        days = self.spark.sql("VALUES (date '0001-01-01'), (date '1582-10-15') AS days (_1)")
        days.coalesce(1).write.parquet(f"{root}/legacy")


class DuckDb:
    def __init__(self) -> None:
        self.db = duckdb.connect(config={"autoinstall_known_extensions": False, "threads": 1})

    def read(self, folder: Path, form: str, table: str) -> Rows:
        options = ""
        if form != "parquet":
            empty = self.db.from_arrow(as_penstock_writes(SCHEMAS[table], form).empty_table())
            types = dict(zip(empty.columns, map(str, empty.types), strict=True))
            options = f", {'types' if form == 'csv' else 'columns'} = {types}"
        if form == "csv":
            options += ", allow_quoted_nulls = false"
        files = f"'{folder}/**/part-*'"
        found = self.db.sql(f"FROM read_{form}({files}{options})")
        return [dict(zip(found.columns, row, strict=True)) for row in found.fetchall()]

    def write(self, folder: Path, form: str, table: str) -> None:
        self.db.register("rows", arrow_table(table))
        folder.mkdir()
        if (form, table) == ("csv", "nested"):
            parts = ", ".join(f'to_json("{name}") AS "{name}"' for name in PARTS)
            self.db.sql(f"COPY (SELECT id, {parts} FROM rows) TO '{folder}/rows.csv'")
        elif table == "partitioned":
            self.db.sql(f"COPY rows TO '{folder}' (FORMAT {form}, PARTITION_BY (region))")
        else:
            self.db.sql(f"COPY rows TO '{folder}/rows.{form}' (FORMAT {form})")


def arrow_table(table: str) -> pa.Table:
    rows = [row | {"key": row["key"].bytes} if row.get("key") else row for row in rows_of(table)]
    return pa.Table.from_pylist(rows, SCHEMAS[table])


class PyArrow:
    """It writes no JSON, and no CSV of nested values."""

    # Its JSON reader refuses a map, a value whose type varies, and NaN in quotes.
    NOT_IN_JSON: ClassVar = ["counts", "doc", "ratio"]

    def read(self, folder: Path, form: str, table: str) -> Rows:
        schema, file_format = None, form
        if form != "parquet":
            schema = as_penstock_writes(SCHEMAS[table], form)
            schema = retyped(schema, {"key": pa.string(), "doc": pa.string()})
        if form == "csv":
            nulls = {"strings_can_be_null": True, "quoted_strings_can_be_null": False}
            file_format = pyarrow.dataset.CsvFileFormat(
                pyarrow.csv.ParseOptions(newlines_in_values=True),
                convert_options=pyarrow.csv.ConvertOptions(null_values=[""], **nulls),
            )
        elif form == "json":
            schema = pa.schema(without(pa.struct(schema), self.NOT_IN_JSON, pa.string()))
            options = pyarrow.json.ParseOptions(schema, unexpected_field_behavior="ignore")
            tables = [pyarrow.json.read_json(it, None, options) for it in folder.rglob("part-*")]
            return list(pa.concat_tables(tables).to_pylist())
        files = pyarrow.dataset.dataset(folder, schema, file_format, partitioning="hive")
        return list(files.to_table().to_pylist())

    def write(self, folder: Path, form: str, table: str) -> None:
        if form == "json" or (form, table) == ("csv", "nested"):
            return
        rows = arrow_table(table)
        if form == "csv":
            spellings: dict[str, Callable[[Any], str]] = {"key": str, "blob": bytes.hex, "doc": str}
            for name, spell in spellings.items():
                texts = [None if it is None else spell(it) for it in rows[name].to_pylist()]
                rows = rows.set_column(rows.column_names.index(name), name, pa.array(texts))
        columns = ["region"] if table == "partitioned" else None
        pyarrow.dataset.write_dataset(
            rows, folder, format=form, partitioning=columns, partitioning_flavor=columns and "hive"
        )


def main() -> None:
    root, faults = Path(sys.argv[1]), []
    spark = Spark()
    peers: dict[str, Spark | DuckDb | PyArrow]
    peers = {"spark": spark, "duckdb": DuckDb(), "pyarrow": PyArrow()}
    for name, peer in peers.items():
        (root / name).mkdir()
        for form in ["csv", "json", "parquet"]:
            for table in SCHEMAS:
                case = f"{form}-{table}"
                peer.write(root / name / case, form, table)
                found = peer.read(root / "penstock" / case, form, table)
                unread = PyArrow.NOT_IN_JSON if (name, form) == ("pyarrow", "json") else []
                faults += [f"{name} reads {case}: {it}" for it in differences(found, table, unread)]
    spark.write_others(root / "spark")
    sys.exit("\n".join(faults) or None)


if __name__ == "__main__":
    main()
