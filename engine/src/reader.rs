//! From a source to a dataset.

use std::marker::PhantomData;
use std::sync::Arc;

use penstock_core::dataset::Dataset;
use penstock_core::error::{Error, ErrorKind, Result};
use penstock_core::record::{Data, Record, Schema};
use penstock_core::shape::{Shape, Stream};

use crate::connectors::loads::Loads;
use crate::options::Options;
use crate::session_state::SessionState;

/// Describes a source, typed or by the name of its format. Nothing is opened until a query starts.
///
/// ```
/// use penstock::prelude::*;
///
/// #[derive(Clone, Serialize, Deserialize, Record)]
/// struct Click { url: String }
///
/// let session = Session::new()?;
/// let typed = session.read_stream().source(Files::json("in/")).load::<Click>()?;
/// let named = session.read_stream().format("json").option("path", "in/").load::<Click>()?;
/// assert_eq!(typed.explain(), named.explain());
/// # Ok::<(), penstock::Error>(())
/// ```
#[must_use]
pub struct DataStreamReader<S, From = ByFormat> {
    session: Arc<SessionState>,
    from: From,
    shape: PhantomData<fn() -> S>,
}

/// A [`DataStreamReader`] that has not been given a typed source.
#[derive(Debug, Default)]
pub struct ByFormat {
    format: Option<String>,
    options: Options,
    schema: Option<Schema>,
}

/// A [`DataStreamReader`] that has been given the source `P`, which makes a dataset of the shape `Out`.
pub struct FromSource<P, Out = Stream>(P, PhantomData<fn() -> Out>);

impl<P: std::fmt::Debug, Out> std::fmt::Debug for FromSource<P, Out> {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_tuple("FromSource").field(&self.0).finish()
    }
}

impl<S: Shape> DataStreamReader<S> {
    pub(crate) fn new(session: Arc<SessionState>) -> Self {
        Self { session, from: ByFormat::default(), shape: PhantomData }
    }

    /// Reads a typed source.
    pub fn source<P, Out>(self, source: P) -> DataStreamReader<S, FromSource<P, Out>> {
        let from = FromSource(source, PhantomData);
        DataStreamReader { session: self.session, from, shape: PhantomData }
    }

    /// Reads the format of this name: `csv`, `json`, `rate`, `socket`, or one that has been registered.
    pub fn format(mut self, name: &str) -> Self {
        self.from.format = Some(name.to_owned());
        self
    }

    /// Sets an option of the format. It overrides the session's.
    pub fn option(mut self, name: &str, value: impl ToString) -> Self {
        self.from.options.set(name, value.to_string());
        self
    }

    /// Gives the columns of a [`DataFrame`](crate::DataFrame). A record type has its own.
    pub fn schema(mut self, schema: Schema) -> Self {
        self.from.schema = Some(schema);
        self
    }

    /// The dataset, with rows of type `T`. That is [`Row`](crate::Row) for a schema known only at run time.
    #[track_caller]
    pub fn load<T: Record>(self) -> Result<Dataset<T, S>> {
        let ByFormat { format, options, schema } = self.from;
        let wrong = |message| Error::new(ErrorKind::Query, message);
        let format = format
            .ok_or_else(|| wrong("nothing says what to read: call `source(..)` or `format(..)`"))?;
        let schema = match (T::schema(), schema) {
            (Schema::Any, Some(given)) => given,
            (own, Some(given)) if own != given => {
                return Err(wrong("`schema(..)` differs from the row type's own: leave it out"));
            }
            (own, _) => own,
        };
        let (registry, settings) =
            (self.session.registry.lock().clone(), self.session.settings.lock().clone());
        registry.source(&format, options, &settings, schema, self.session)
    }
}

impl<S: Shape, P, Out> DataStreamReader<S, FromSource<P, Out>> {
    /// The dataset, with rows of type `T`.
    #[track_caller]
    pub fn load<T: Data>(self) -> Result<Dataset<T, Out>>
    where
        P: Loads<T, S, Out>,
    {
        self.from.0.dataset(self.session)
    }
}

impl<S, From: std::fmt::Debug> std::fmt::Debug for DataStreamReader<S, From> {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_tuple("DataStreamReader").field(&self.from).finish()
    }
}
