//! The part of a session that its readers, datasets and writers reach.

use std::collections::HashMap;
use std::sync::Arc;

use parking_lot::Mutex;
use penstock_core::dataset::{Dataset, node_of};
use penstock_core::row::Row;

use crate::config::Settings;
use crate::connectors::{MemorySink, Registry};
use crate::manager::StreamingQueryManager;

/// A dataset holds this and not the `Session`, so that dropping the session stops its queries even
/// while datasets remain.
pub(crate) struct SessionState {
    pub settings: Mutex<Settings>,
    /// The formats that can be chosen by name.
    pub registry: Mutex<Registry>,
    /// What has been written to `format("memory")`, by the name of the query.
    pub tables: Mutex<HashMap<String, MemorySink<Row>>>,
    pub manager: StreamingQueryManager,
}

impl SessionState {
    /// The session that a dataset was read in.
    pub fn of<T, S>(dataset: &Dataset<T, S>) -> Arc<Self> {
        node_of(dataset).session().clone().downcast().expect("sources are made by a session")
    }
}
