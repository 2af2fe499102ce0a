//! What a file sink is given, apart from its type of row.

use std::path::PathBuf;
use std::sync::Arc;

use super::super::options::SinkOptions;
use crate::format::FileFormat;

#[derive(Clone)]
pub(super) struct Output {
    /// The sink's folder.
    pub path: PathBuf,
    pub options: SinkOptions,
    pub format: Arc<dyn FileFormat>,
}
