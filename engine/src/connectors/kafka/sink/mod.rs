//! Writes a record for each row, in source order.
//!
//! | File | Holds |
//! | --- | --- |
//! | `typed` | [`KafkaSink`], which becomes one of the next two when the query starts |
//! | `transactional` | Exactly once: it is handed each epoch's rows after their commit |
//! | `immediate` | At least once: the workers send rows as they come |
//! | `publisher` | Publishes each epoch once, whatever fails, and notices newer runs |
//! | `transaction`, `marker` | One producer's transactions, and the note that each of them holds |
//! | `targets` | Checks the topics that are written to |
//! | `encode` | From a row to a record |
//! | `producer` | Sends records, and waits until the brokers have them |

mod encode;
mod immediate;
mod marker;
mod producer;
mod publisher;
mod targets;
mod transaction;
mod transactional;
mod typed;

pub use typed::KafkaSink;
