//! The built-in sources and sinks, and the registry that finds them by name.
//! They are written on the public traits in [`connector`](crate::connector) alone, but for those
//! that follow a table.

/// Implements `Source` for a type by one of its fields.
macro_rules! delegate_source {
    ([$($generics:tt)*] $type:ty, $row:ty, $field:tt) => {
        const _: () = {
            use penstock_core::connector::{Description, Planner, ReadContext, Reader, Source, SourceContext, Split};
            use penstock_core::error::Result;

            impl<$($generics)*> Source<$row> for $type {
                fn describe(&self) -> Description {
                    self.$field.describe()
                }

                fn planner(&self, cx: &SourceContext) -> Result<Box<dyn Planner>> {
                    self.$field.planner(cx)
                }

                fn open(&self, split: &Split, cx: &ReadContext<'_>) -> Result<Box<dyn Reader<$row>>> {
                    self.$field.open(split, cx)
                }

                fn locate(&self, split: &Split, position: u64) -> String {
                    self.$field.locate(split, position)
                }
            }
        };
    };
}

/// Implements `ChangeSink` for a type that is a `Sink` of changes.
macro_rules! sink_of_changes {
    ([$($generics:tt)*] $type:ty) => {
        const _: () = {
            use penstock_core::change::Change;
            use penstock_core::connector::{ChangeSink, Delivery, Sink};

            impl<$($generics)*> ChangeSink<T> for $type {
                type Triggers = <Self as Sink<Change<T>>>::Triggers;

                fn change_delivery(self) -> penstock_core::error::Result<Delivery<Change<T>>> {
                    self.delivery()
                }
            }
        };
    };
}

/// Implements `Debug` for types that have nothing to show.
macro_rules! opaque_debug {
    ($($name:ident$(<$parameter:ident>)?),*) => {$(
        impl$(<$parameter>)? std::fmt::Debug for $name$(<$parameter>)? {
            fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
                f.debug_struct(stringify!($name)).finish_non_exhaustive()
            }
        }
    )*};
}

#[cfg(feature = "parquet")]
pub mod arrow;
mod console;
#[cfg(feature = "delta")]
pub mod delta;
mod files;
mod in_process;
#[cfg(feature = "kafka")]
pub mod kafka;
pub(crate) mod loads;
#[cfg(feature = "postgres")]
pub mod postgres;
mod provider;
mod registry;
mod remote;
mod socket;

pub use console::Console;
pub use files::Files;
pub use in_process::{
    Foreach, ForeachBatch, ForeachWriter, Forward, FromStream, MemorySink, MemoryStream, Noop,
    Rate, RateRow, Receipt, Sender, View, channel, foreach, foreach_batch,
};
pub use provider::{DynSink, SinkProvider, SourceProvider};
pub(crate) use registry::{NamedSink, Registry, SinkRequest};
pub use socket::Socket;
