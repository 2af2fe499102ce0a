//! `format("kafka")`: Spark's options and columns, turned into the same sources and sinks that the
//! typed API makes.

mod columns;
mod provider;

pub(in crate::connectors) use provider::Provider;
