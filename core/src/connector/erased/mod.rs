//! Connectors without their row type, as the engine drives them. Rows cross this boundary a chunk
//! at a time, so the engine is compiled once and not for each row type.

mod changes;
mod check;
mod sink;
mod source;

use std::marker::PhantomData;

pub use changes::{ChangeRows, MakeSinkKey, Refill, SinkKey};
pub(super) use check::erase_check;
pub use check::{ChunkCheck, MakeChunkCheck};
pub use sink::{AnyBatchSink, AnyDelivery, AnyStagedSink, AnyWriter};
pub(super) use sink::{Immediate, erase_batches, erase_staged};
pub use source::{AnyReader, AnySource, Pulled, erase_reader};

/// Implements the erased trait for a pointer to the typed one.
pub(crate) struct Erased<P, T>(pub P, pub PhantomData<fn() -> T>);
