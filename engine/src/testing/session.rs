//! The inputs and outputs of a query under test. They are only names, so that the same test can be played again
//! on sources and sinks that are new.

use std::any::Any;
use std::cell::RefCell;
use std::collections::BTreeMap;
use std::fmt::{self, Debug};
use std::marker::PhantomData;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use penstock_core::dataset::Dataset;
use penstock_core::record::Data;

use super::output::{Compare, RecordedOutput};
use crate::connectors::{MemorySink, MemoryStream};
use crate::session::Session;

/// Names a stream of `T` that a test gives its rows, with [`TestQuery::add`](super::TestQuery::add).
pub struct TestInput<T>(u64, PhantomData<fn() -> T>);

/// Names a further output of a query under test: for `late into`, `also` or `dead_letters`.
/// [`TestQuery::collect`](super::TestQuery::collect) gives its rows.
pub struct TestOutput<T>(u64, PhantomData<fn() -> T>);

static NEXT_NAME: AtomicU64 = AtomicU64::new(0);

macro_rules! names {
    ($($name:ident),*) => {$(
        impl<T> $name<T> {
            /// One that differs from every other. Its copies are the same one.
            pub fn new() -> Self {
                Self(NEXT_NAME.fetch_add(1, Relaxed), PhantomData)
            }
        }

        impl<T> Default for $name<T> {
            fn default() -> Self {
                Self::new()
            }
        }

        impl<T> Clone for $name<T> {
            fn clone(&self) -> Self {
                *self
            }
        }

        impl<T> Copy for $name<T> {}

        impl<T> Debug for $name<T> {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                f.debug_tuple(stringify!($name)).field(&self.0).finish()
            }
        }
    )*};
}

names!(TestInput, TestOutput);

/// What a query under test is built from. See [`TestQuery::start`](super::TestQuery::start).
pub struct TestSession {
    session: Session,
    inputs: RefCell<BTreeMap<u64, Box<dyn Any>>>,
    pub(super) outputs: RefCell<BTreeMap<u64, Box<dyn Compare>>>,
}

impl TestSession {
    pub(super) fn new(session: Session) -> Self {
        Self { session, inputs: RefCell::default(), outputs: RefCell::default() }
    }

    /// The session, for tables and for your own functions that take one.
    pub fn session(&self) -> &Session {
        &self.session
    }

    /// The stream of the rows that the test adds to `input`.
    pub fn read<T: Data>(&self, input: TestInput<T>) -> Dataset<T> {
        let mut inputs = self.inputs.borrow_mut();
        inputs.entry(input.0).or_insert_with(|| Box::new(MemoryStream::<T>::new()));
        drop(inputs);
        let reader = self.session.read_stream().source(self.stream(input));
        reader.load().expect("a memory stream has no settings to refuse")
    }

    /// The sink whose rows the test collects from `output`.
    pub fn write<T: Data + PartialEq + Debug>(&self, output: TestOutput<T>) -> MemorySink<T> {
        self.outputs
            .borrow_mut()
            .entry(output.0)
            .or_insert_with(|| Box::new(RecordedOutput::<T>::new()));
        self.recorded(output, |recorded| recorded.sink.clone())
    }

    #[track_caller]
    pub(super) fn stream<T: Data>(&self, input: TestInput<T>) -> MemoryStream<T> {
        let stream = self.inputs.borrow().get(&input.0).and_then(|any| any.downcast_ref()).cloned();
        stream.expect("the query does not read this input: pass it to `session.read(..)`")
    }

    #[track_caller]
    pub(super) fn recorded<T: Data, R>(
        &self,
        output: TestOutput<T>,
        call: impl FnOnce(&mut RecordedOutput<T>) -> R,
    ) -> R {
        let mut outputs = self.outputs.borrow_mut();
        let recorded =
            outputs.get_mut(&output.0).and_then(|any| <dyn Any>::downcast_mut(&mut **any));
        call(
            recorded.expect("the query does not write this output: pass it to `session.write(..)`"),
        )
    }
}

impl Debug for TestSession {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("TestSession").finish_non_exhaustive()
    }
}
