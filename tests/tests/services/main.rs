//! The tests that need a server. `tests/services.sh` starts the servers and runs these, one at a
//! time, since some of them stop a server.

#[cfg(feature = "avro")]
mod avro;
#[cfg(feature = "delta")]
mod delta;
#[cfg(any(feature = "kafka", feature = "postgres"))]
mod inputs;
#[cfg(feature = "kafka")]
mod kafka;
#[cfg(feature = "monitor")]
mod monitor;
#[cfg(feature = "namespaces")]
mod namespaces;
#[cfg(feature = "parquet")]
mod parquet;
#[cfg(all(feature = "kafka", feature = "postgres"))]
mod pipeline;
#[cfg(feature = "postgres")]
mod postgres;
#[cfg(feature = "s3")]
mod s3;
#[cfg(any(
    feature = "avro",
    feature = "delta",
    feature = "parquet",
    feature = "postgres",
    feature = "s3"
))]
mod servers;
