//! Sources and sinks by the name that `format(..)` is given. A provider deals in [`Row`]s, and rows of other types are converted; the
//! built-in formats read and write the query's own type.

use std::any::{Any, TypeId};
use std::collections::BTreeMap;
use std::sync::Arc;

use penstock_core::connector::Source;
use penstock_core::dataset::{Dataset, from_source};
use penstock_core::error::{Error, Result, refused};
use penstock_core::plan::Output;
use penstock_core::record::{Record, Schema};
use penstock_core::row::Row;
use penstock_core::shape::Shape;

#[cfg(feature = "delta")]
use super::delta::Delta;
use super::in_process::NamedTable;
use super::{
    Console, DynSink, Files, MemorySink, Noop, Rate, SinkProvider, Socket, SourceProvider,
};
use crate::config::Settings;
use crate::format::{BuiltIn, FileFormat, Role};
use crate::options::Options;

/// What a writer has been told about its format.
pub(crate) struct SinkRequest<'a> {
    pub options: Options,
    pub partition_by: &'a [String],
    pub settings: &'a Settings,
    pub query_name: Option<&'a str>,
}

pub(crate) struct NamedSink {
    pub output: Output,
    /// It takes [`Row`]s, and not the query's own type.
    pub takes_rows: bool,
    /// The session's table that it fills.
    pub table: Option<(String, MemorySink<Row>)>,
}

#[derive(Clone, Default)]
pub(crate) struct Registry {
    sources: BTreeMap<String, Arc<dyn SourceProvider>>,
    sinks: BTreeMap<String, Arc<dyn SinkProvider>>,
}

/// The error for a name that is not known, with those that are.
fn unknown<'a>(
    format: &str,
    role: &str,
    built_in: &[&'a str],
    added: impl Iterator<Item = &'a String>,
) -> Error {
    let files: Vec<_> = BuiltIn::all().collect();
    let mut known: Vec<_> = built_in.iter().copied().chain(added.map(String::as_str)).collect();
    known.extend(files.iter().map(BuiltIn::name));
    known.extend(cfg!(feature = "delta").then_some("delta"));
    known.sort_unstable();
    known.dedup();
    let what = match format {
        // A format that is built in would have been found.
        "delta" | "kafka" | "parquet" | "postgres" => format!(
            "the format `{format}` needs a cargo feature: add `features = [\"{format}\"]` to the \
             dependency on `penstock`"
        ),
        "hive" => "`hive` is not a streaming format: it works only with tables".to_owned(),
        _ => format!("there is no {role} format `{format}`"),
    };
    refused(format!("{what}; the {role} formats are: {}", known.join(", ")))
}

/// The rows of a source of `U`, as `T`.
fn converted<U: Record, T: Record, S: Shape>(
    source: Dataset<U, S>,
    schema: Schema,
) -> Dataset<T, S> {
    if TypeId::of::<U>() == TypeId::of::<T>() && (schema == Schema::Any || schema == U::schema()) {
        return *(Box::new(source) as Box<dyn Any>).downcast().expect("the types are equal");
    }
    source.try_map(move |row| match Row::from_record(&row)? {
        row if T::schema() == Schema::Any && schema != Schema::Any => {
            row.conform(&schema)?.to_record()
        }
        row => row.to_record(),
    })
}

/// The rows of a source that reads any record. It reads `T` itself, unless it is given another schema.
#[track_caller]
fn records<P: Source<T> + Source<Row>, T: Record, S: Shape>(
    source: P,
    with_schema: fn(P, Schema) -> P,
    schema: Schema,
    session: Arc<dyn Any + Send + Sync>,
) -> Dataset<T, S> {
    if schema == T::schema() {
        return from_source(Arc::new(source), session);
    }
    let source = Arc::new(with_schema(source, schema.clone()));
    converted(from_source::<Row, S>(source, session), schema)
}

impl Registry {
    /// Knows the formats of the features that are on.
    pub fn new() -> Self {
        const FEATURES: &[fn(&mut Registry)] = &[
            #[cfg(feature = "kafka")]
            |registry| registry.add_format("kafka", super::kafka::Format),
            #[cfg(feature = "postgres")]
            |registry| registry.add_format("postgres", super::postgres::Format),
        ];
        let mut registry = Self::default();
        FEATURES.iter().for_each(|register| register(&mut registry));
        registry
    }

    #[cfg(any(feature = "kafka", feature = "postgres"))]
    fn add_format(&mut self, name: &str, format: impl SourceProvider + SinkProvider) {
        let format = Arc::new(format);
        self.add_source(name, format.clone());
        self.add_sink(name, format);
    }

    pub fn add_source(&mut self, name: &str, provider: Arc<dyn SourceProvider>) {
        self.sources.insert(name.to_lowercase(), provider);
    }

    pub fn add_sink(&mut self, name: &str, provider: Arc<dyn SinkProvider>) {
        self.sinks.insert(name.to_lowercase(), provider);
    }

    #[track_caller]
    pub fn source<T: Record, S: Shape>(
        &self,
        format: &str,
        options: Options,
        settings: &Settings,
        schema: Schema,
        session: Arc<dyn Any + Send + Sync>,
    ) -> Result<Dataset<T, S>> {
        let format = format.to_lowercase();
        let resolve = |known: &[&str]| {
            options.resolve(settings.formats.get(&format), known, &format!("the source `{format}`"))
        };
        if let Some(provider) = self.sources.get(&format) {
            let source = provider.source(&resolve(provider.options())?, &schema)?;
            return Ok(converted(from_source(source, session), schema));
        }
        match &*format {
            "csv" | "json" if schema == Schema::Any && TypeId::of::<T>() == TypeId::of::<Row>() => {
                Err(refused(
                    "files have no schema of their own: call `schema(..)`, or load a record type",
                ))
            }
            name if let Some(format) = BuiltIn::named(name) => {
                let files = Files::by_options(format, Role::Source, settings, resolve)?;
                let schema = match schema {
                    Schema::Any if name == "text" => Schema::record([("value", Schema::String)]),
                    schema => schema,
                };
                Ok(records(files, Files::with_schema, schema, session))
            }
            #[cfg(feature = "delta")]
            "delta" => {
                let table = Delta::by_options(Role::Source, settings, resolve)?;
                Ok(records(table, Delta::with_schema, schema, session))
            }
            "rate" => {
                let options = resolve(&["rows_per_second", "num_partitions"])?;
                let rate = Rate::per_second(options.get("rows_per_second")?.unwrap_or(1));
                let rate = rate.partitions(options.get("num_partitions")?.unwrap_or(1));
                Ok(converted(from_source(Arc::new(rate), session), schema))
            }
            "socket" => {
                let options = resolve(&["host", "port"])?;
                let (host, port) =
                    (options.require::<String>("host")?, options.require::<u16>("port")?);
                let address = if host.contains(':') {
                    format!("[{host}]:{port}")
                } else {
                    format!("{host}:{port}")
                };
                Ok(converted(from_source(Arc::new(Socket::new(address)), session), schema))
            }
            _ => Err(unknown(&format, "source", &["rate", "socket"], self.sources.keys())),
        }
    }

    pub fn sink<T: Record>(&self, format: &str, request: SinkRequest<'_>) -> Result<NamedSink> {
        let (format, SinkRequest { options, partition_by, settings, query_name }) =
            (format.to_lowercase(), request);
        let resolve = |known: &[&str]| {
            options.resolve(settings.formats.get(&format), known, &format!("the sink `{format}`"))
        };
        let typed = |output| NamedSink { output, takes_rows: false, table: None };
        let named = match (self.sinks.get(&format), &*format) {
            (Some(provider), _) => {
                let DynSink(output) = provider.sink(&resolve(provider.options())?, &T::schema())?;
                NamedSink { output, takes_rows: true, table: None }
            }
            (_, name) if let Some(format) = BuiltIn::named(name) => {
                let files = Files::by_options(format, Role::Sink, settings, resolve)?;
                return Ok(typed(Output::new::<T, _>(files.partition_by(partition_by))));
            }
            #[cfg(feature = "delta")]
            (_, "delta") => {
                let table = Delta::by_options(Role::Sink, settings, resolve)?;
                return Ok(typed(Output::new::<T, _>(table.partition_by(partition_by))));
            }
            (_, "console") => {
                let options = resolve(&["num_rows", "truncate"])?;
                let console = Console::new().truncate(options.get("truncate")?.unwrap_or(true));
                typed(Output::new::<T, _>(
                    options.get("num_rows")?.map_or(console, |rows| console.num_rows(rows)),
                ))
            }
            (_, "noop") => resolve(&[]).map(|_| typed(Output::new::<T, _>(Noop)))?,
            (_, "memory") => {
                resolve(&[])?;
                let name = query_name.ok_or_else(|| {
                    refused("the memory format needs a `query_name` for its table")
                })?;
                let table = MemorySink::new();
                let output = Output::new(NamedTable::new(table.clone()));
                NamedSink { output, takes_rows: true, table: Some((name.to_owned(), table)) }
            }
            _ => {
                return Err(unknown(
                    &format,
                    "sink",
                    &["console", "memory", "noop"],
                    self.sinks.keys(),
                ));
            }
        };
        if partition_by.is_empty() {
            Ok(named)
        } else {
            Err(refused(format!(
                "`partition_by` is for the file formats, and `{format}` is not one"
            )))
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_format_names_its_feature_only_if_that_is_off() {
        let session = crate::Session::new().unwrap();
        for (name, is_on) in [
            ("delta", cfg!(feature = "delta")),
            ("parquet", cfg!(feature = "parquet")),
            ("postgres", cfg!(feature = "postgres")),
        ] {
            let error = session.read_stream().format(name).load::<Row>().map(drop).unwrap_err();
            let advice = format!("features = [\"{name}\"]");
            assert_eq!(error.to_string().contains(&advice), !is_on, "{error}");
        }
    }
}
