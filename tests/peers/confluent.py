"""Exchanges rows with Confluent's serializers and with fastavro.

`confluent.py topics SERVERS REGISTRY PREFIX` reads PREFIX-ours-* and writes PREFIX-theirs-*.
`confluent.py files FOLDER` reads FOLDER/ours and writes a file for each codec.

What it writes has a schema of its own, as another team's newer program would.
"""

import json
import sys
import uuid
from collections.abc import Callable
from datetime import UTC, date, datetime
from decimal import Decimal
from pathlib import Path

import fastavro
from confluent_kafka import OFFSET_BEGINNING, Consumer, Producer, TopicPartition
from confluent_kafka.schema_registry import (
    SchemaRegistryClient,
    header_schema_id_serializer,
    prefix_schema_id_serializer,
)
from confluent_kafka.schema_registry.avro import AvroDeserializer, AvroSerializer
from confluent_kafka.schema_registry.json_schema import JSONDeserializer, JSONSerializer
from confluent_kafka.schema_registry.protobuf import ProtobufDeserializer, ProtobufSerializer
from confluent_kafka.serialization import MessageField, SerializationContext
from google.protobuf import descriptor_pb2, descriptor_pool, message_factory, text_format

FIRST = {
    "id": 1,
    "customer": uuid.UUID("67e55044-10b1-426f-9247-bb680e5fe0c8"),
    "price": Decimal("-123456789012345678.1234567891"),
    "at": datetime(2024, 2, 29, 12, 34, 56, 789000, UTC),
    "day": date(9999, 12, 31),
    "note": "é😀",
    "counts": {"a": -1},
    "channel": "Web",
}
SALES = [FIRST, FIRST | {"id": 2**63 - 1, "note": None, "counts": {}, "channel": "Shop"}]
AS_TEXT = {name: str(FIRST[name]) for name in ["customer", "price", "day"]}
JSON_SALES = [sale | AS_TEXT | {"at": "2024-02-29T12:34:56.789Z"} for sale in SALES]
FIELDS = {
    "lines": {"type": "array", "items": ["null", "double"]},
    "channel": {"type": "enum", "name": "Channel", "symbols": ["Phone", "Shop", "Web"]},
    "price": {"type": "bytes", "logicalType": "decimal", "precision": 28, "scale": 10},
    "at": {"type": "long", "logicalType": "timestamp-millis"},
    "id": ["long", "null"],
    "customer": {"type": "string", "logicalType": "uuid"},
    "day": {"type": "int", "logicalType": "date"},
    "note": ["string", "null"],
    "counts": {"type": "map", "values": "long"},
}
AVRO = {
    "type": "record",
    "name": "com.example.Sale",
    "fields": [{"name": name, "type": kind} for name, kind in FIELDS.items()],
}
AVRO_SALES = [sale | {"lines": [1.5, None]} for sale in SALES]
PROTO = """
    name: "shop.proto" package: "shop" syntax: "proto3"
    message_type { name: "Other" }
    message_type {
        name: "Refund"
        field { name: "cents" number: 1 type: TYPE_INT64 label: LABEL_OPTIONAL }
        field { name: "reasons" number: 2 type: TYPE_STRING label: LABEL_REPEATED }
    }"""
BY_TOPIC = {"subject.name.strategy.type": "TOPIC"}


def check(what: str, found: object, expected: object) -> None:
    if found != expected:
        sys.exit(f"{what}: {found!r}, and not {expected!r}")


def read(servers: str, topic: str, count: int, decode: Callable[..., object]) -> list[object]:
    consumer = Consumer({"bootstrap.servers": servers, "group.id": "confluent"})
    consumer.assign([TopicPartition(topic, 0, OFFSET_BEGINNING)])
    context = SerializationContext(topic, MessageField.VALUE)
    return [decode(record.value(), context) for record in consumer.consume(count, 30)]


def topics(servers: str, url: str, prefix: str) -> None:
    registry = SchemaRegistryClient({"url": url})
    pool = descriptor_pool.DescriptorPool()
    pool.Add(text_format.Parse(PROTO, descriptor_pb2.FileDescriptorProto()))
    refund_type = message_factory.GetMessageClass(pool.FindMessageTypeByName("shop.Refund"))
    refund = refund_type(cents=-5, reasons=["late"])
    for form, decode, rows in [
        ("avro", AvroDeserializer(registry, conf=BY_TOPIC), SALES),
        (
            "json",
            JSONDeserializer(None, schema_registry_client=registry, conf=BY_TOPIC),
            JSON_SALES,
        ),
        ("protobuf", ProtobufDeserializer(refund_type, BY_TOPIC), [refund]),
    ]:
        check(form, read(servers, f"{prefix}-ours-{form}", len(rows), decode), rows)

    producer = Producer({"bootstrap.servers": servers})
    for framing in [prefix_schema_id_serializer, header_schema_id_serializer]:
        conf = BY_TOPIC | {"schema.id.serializer": framing}
        key = AvroSerializer(registry, '"string"', conf=conf)
        for form, value, rows in [
            ("avro", AvroSerializer(registry, json.dumps(AVRO), conf=conf), AVRO_SALES),
            ("json", JSONSerializer('{"type": "object"}', registry, conf=conf), JSON_SALES),
            ("protobuf", ProtobufSerializer(refund_type, registry, conf), [refund]),
        ]:
            for row in rows:
                topic = f"{prefix}-theirs-{form}"
                headers: list[tuple[str, bytes]] = []
                key_bytes = key("k", SerializationContext(topic, MessageField.KEY, headers))
                value_bytes = value(row, SerializationContext(topic, MessageField.VALUE, headers))
                producer.produce(topic, value_bytes, key_bytes, headers=headers)
    check("unsent records", producer.flush(30), 0)


def files(folder: Path) -> None:
    for codec in ["snappy", "deflate", "none"]:
        (path,) = (folder / "ours" / codec).glob("*.avro")
        with path.open("rb") as file:
            check(codec, list(fastavro.reader(file)), SALES)
    for codec in ["null", "deflate", "snappy", "zstandard", "bzip2"]:
        with (folder / codec).open("wb") as file:
            fastavro.writer(file, AVRO, AVRO_SALES, codec, sync_interval=1)


if __name__ == "__main__":
    if sys.argv[1] == "topics":
        topics(*sys.argv[2:])
    else:
        files(Path(sys.argv[2]))
