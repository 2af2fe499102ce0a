//! The sources and sinks that need nothing outside the process: rows in memory, channels, async
//! streams, your own closures, and generated rows.

mod channel;
mod foreach;
mod forward;
mod memory;
mod named_table;
mod rate;
pub(super) mod stream;
mod view;

pub use channel::{Receipt, Sender, channel};
pub use foreach::{Foreach, ForeachBatch, ForeachWriter, Noop, foreach, foreach_batch};
pub use forward::Forward;
pub use memory::{MemorySink, MemoryStream};
pub(super) use named_table::NamedTable;
pub use rate::{Rate, RateRow};
pub use stream::FromStream;
pub use view::View;
