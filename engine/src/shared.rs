//! The part of a session that its readers, datasets and writers reach.

use std::collections::HashMap;
use std::sync::Arc;

use parking_lot::Mutex;
use penstock_core::dataset::{Dataset, node_of};
use penstock_core::row::Row;

use crate::config::Settings;
use crate::connectors::{MemorySink, Registry};
use crate::manager::StreamingQueryManager;

/// What a session's datasets hold of it, which does not keep its queries running.
pub(crate) struct Shared {
    pub settings: Mutex<Settings>,
    pub registry: Mutex<Registry>,
    pub tables: Mutex<HashMap<String, MemorySink<Row>>>,
    pub manager: StreamingQueryManager,
}

impl Shared {
    pub fn of<T, S>(dataset: &Dataset<T, S>) -> Arc<Self> {
        node_of(dataset).session().clone().downcast().expect("sources are made by a session")
    }
}
