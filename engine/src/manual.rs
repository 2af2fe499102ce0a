//! Makes each Rust block of the README and the manual a doctest. The paths go through this
//! crate's own links to them, so that they hold in its package too.

#[cfg(doctest)]
#[doc = include_str!("../README.md")]
struct Readme;

#[cfg(doctest)]
#[doc = include_str!("../docs/tutorial.md")]
struct Tutorial;

#[cfg(all(doctest, feature = "chrono", feature = "rust_decimal", feature = "uuid"))]
#[doc = include_str!("../docs/guides/types-and-money.md")]
struct TypesAndMoney;

#[cfg(doctest)]
#[doc = include_str!("../docs/guides/custom-aggregator.md")]
struct CustomAggregator;

#[cfg(doctest)]
#[doc = include_str!("../docs/guides/splitting-a-query.md")]
struct SplittingAQuery;

#[cfg(doctest)]
#[doc = include_str!("../docs/guides/late-data.md")]
struct LateData;

#[cfg(doctest)]
#[doc = include_str!("../docs/guides/editing-a-live-query.md")]
struct EditingALiveQuery;

#[cfg(all(doctest, feature = "postgres"))]
#[doc = include_str!("../docs/guides/live-view.md")]
struct LiveView;

#[cfg(doctest)]
#[doc = include_str!("../docs/guides/calling-a-service.md")]
struct CallingAService;

#[cfg(doctest)]
#[doc = include_str!("../docs/guides/production.md")]
struct Production;

#[cfg(doctest)]
#[doc = include_str!("../docs/time.md")]
struct Time;

#[cfg(doctest)]
#[doc = include_str!("../docs/state.md")]
struct State;

#[cfg(doctest)]
#[doc = include_str!("../docs/order.md")]
struct Order;

#[cfg(doctest)]
#[doc = include_str!("../docs/calls.md")]
struct Calls;

#[cfg(doctest)]
#[doc = include_str!("../docs/changes.md")]
struct Changes;

#[cfg(doctest)]
#[doc = include_str!("../docs/connectors.md")]
struct Connectors;

#[cfg(doctest)]
#[doc = include_str!("../docs/running.md")]
struct Running;

#[cfg(doctest)]
#[doc = include_str!("../docs/testing.md")]
struct Testing;

#[cfg(doctest)]
#[doc = include_str!("../docs/checkpoints.md")]
struct Checkpoints;

#[cfg(doctest)]
#[doc = include_str!("../docs/spark.md")]
struct Spark;

#[cfg(doctest)]
#[doc = include_str!("../docs/architecture.md")]
struct Architecture;

#[cfg(doctest)]
#[doc = include_str!("../docs/rules.md")]
struct Rules;

#[cfg(all(doctest, feature = "monitor"))]
#[doc = include_str!("../docs/monitoring.md")]
struct Monitoring;

#[cfg(all(doctest, feature = "kafka"))]
#[doc = include_str!("../docs/kafka.md")]
struct Kafka;

#[cfg(all(doctest, feature = "avro", feature = "kafka", feature = "schema-registry"))]
#[doc = include_str!("../docs/avro.md")]
struct Avro;

#[cfg(all(doctest, feature = "postgres"))]
#[doc = include_str!("../docs/postgres.md")]
struct Postgres;

#[cfg(all(doctest, feature = "postgres"))]
#[doc = include_str!("../docs/capture.md")]
struct Capture;

#[cfg(all(doctest, feature = "chrono", feature = "rust_decimal", feature = "uuid"))]
#[doc = include_str!("../docs/types.md")]
struct Types;

#[cfg(doctest)]
#[doc = include_str!("../docs/files.md")]
struct Files;

#[cfg(doctest)]
#[doc = include_str!("../docs/formats.md")]
struct Formats;

#[cfg(all(doctest, feature = "parquet"))]
#[doc = include_str!("../docs/parquet.md")]
struct Parquet;

#[cfg(all(doctest, feature = "delta"))]
#[doc = include_str!("../docs/delta.md")]
struct Delta;

#[cfg(all(doctest, feature = "s3"))]
#[doc = include_str!("../docs/s3.md")]
struct S3;
