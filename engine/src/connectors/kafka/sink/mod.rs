//! Writes a record for each row, in source order.
//!
//! | File | Holds |
//! | --- | --- |
//! | `typed` | [`KafkaSink`], which becomes one of the next two when the query starts |
//! | `transactional` | Exactly once: it is handed each epoch's rows after their commit |
//! | `immediate` | At least once: the workers send rows as they come |
//! | `transaction` | One epoch's transaction, its marker, and the fencing of older runs |
//! | `encode` | From a row to a record |
//! | `producer` | Sends records, and waits until the brokers have them |

mod encode;
mod immediate;
mod producer;
mod transaction;
mod transactional;
mod typed;

pub use typed::KafkaSink;
