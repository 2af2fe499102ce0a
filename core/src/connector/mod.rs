//! The traits that sources and sinks implement. Their hidden items are for the built-in connectors
//! alone, as is [`edit`], for those that follow a table.

mod context;
mod delivery;
mod description;
pub mod edit;
mod erased;
mod ledger;
mod letter;
mod offset;
mod piece;
mod reader;
mod simple;
mod sink;
mod source;
mod split;

pub use context::{Purpose, ReadContext, SourceContext};
pub use delivery::{ChangeSink, Delivery, ErasedChanges, Sink};
pub use description::{Description, TimeOrder};
pub(crate) use erased::Erased;
pub use erased::{
    AnyBatchSink, AnyDelivery, AnyReader, AnySource, AnyStagedSink, AnyWriter, Pulled,
};
pub use ledger::Ledger;
pub use letter::{BadRow, Originals, Rejected};
pub use offset::Offset;
pub use piece::{PieceSlice, Position, split_piece};
pub use reader::{Read, Reader, RowBuffer};
pub use simple::{Simple, SimpleSource};
pub use sink::{BatchSink, Epoch, ImmediateSink, SinkContext, StagedSink, Writer};
pub use source::{Planner, Source};
pub use split::{Backlog, Batch, Placement, Split};

/// Constructors that the engine needs and connectors do not.
pub mod engine {
    pub use super::context::{ReadersShare, SourceSetup, read_context, source_context};
    pub use super::delivery::{ErasedDelivery, erase};
    pub use super::erased::{
        ChangeRows, ChunkCheck, MakeChunkCheck, MakeSinkKey, Refill, SinkKey, erase_reader,
    };
    pub use super::ledger::ledger_table;
    pub use super::sink::{epoch, sink_context};
}
