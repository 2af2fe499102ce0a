//! `format("postgres")`: reads its options into a source or a sink.

use std::sync::Arc;
use std::time::Duration;

use penstock_core::connector::Source;
use penstock_core::error::{Result, refused};
use penstock_core::record::Schema;
use penstock_core::row::Row;
use penstock_core::rules::SinkModes;

use super::builder::Postgres;
use super::sink::TableSink;
use crate::connectors::{DynSink, SinkProvider, SourceProvider};
use crate::options::Options;

pub(in crate::connectors) struct Provider;

fn server(options: &Options) -> Result<Postgres> {
    let mut server = Postgres::new(&options.require::<String>("url")?)?;
    if let Some(password) = options.get::<String>("password")? {
        server = server.password(password);
    }
    if let Some(millis) = options.get("retry_for_ms")? {
        server = server.retry_for(Duration::from_millis(millis));
    }
    Ok(server)
}

impl SourceProvider for Provider {
    fn options(&self) -> &[&str] {
        &["url", "password", "retry_for_ms", "table", "query"]
    }

    fn source(&self, options: &Options, schema: &Schema) -> Result<Arc<dyn Source<Row>>> {
        let server = server(options)?;
        let source = match (options.get::<String>("table")?, options.get::<String>("query")?) {
            (Some(table), None) => server.table(table),
            (None, Some(sql)) => server.query(sql),
            _ => return Err(refused("the source `postgres` needs either `table` or `query`")),
        };
        Ok(Arc::new(source.with_schema(schema.clone())))
    }
}

impl SinkProvider for Provider {
    fn options(&self) -> &[&str] {
        &["url", "password", "retry_for_ms", "table", "key", "create_table", "shared", "quarantine"]
    }

    fn sink(&self, options: &Options, schema: &Schema) -> Result<DynSink> {
        let (server, table) = (server(options)?, options.require::<String>("table")?);
        match options.get::<String>("key")? {
            Some(key) => {
                with_options(server.upsert(table, key.split(',').map(str::trim)), options, schema)
            }
            None => with_options(server.append(table), options, schema),
        }
    }
}

fn with_options<Modes: SinkModes>(
    mut sink: TableSink<Modes>,
    options: &Options,
    schema: &Schema,
) -> Result<DynSink> {
    if options.get("create_table")?.unwrap_or(false) {
        sink = sink.create_table();
    }
    if options.get("shared")?.unwrap_or(false) {
        sink = sink.shared();
    }
    if let Some(table) = options.get::<String>("quarantine")? {
        sink = sink.quarantine(table);
    }
    Ok(DynSink::new(sink.with_schema(schema.clone())))
}
