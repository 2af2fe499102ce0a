//! Queries from Kafka to Postgres.

mod exactly_once;
mod metering;
