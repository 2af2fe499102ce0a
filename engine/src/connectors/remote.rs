//! How a connector reaches its bucket.

use std::path::Path;
use std::sync::{Arc, OnceLock};

use penstock_core::error::Result;

use crate::config::Settings;
use crate::options::Options;
use crate::storage::{Access, Bucket, is_url};

/// The settings that a connector has for a bucket, and the connection once it is made.
#[derive(Clone, Debug, Default)]
pub(super) struct Remote {
    access: Access,
    bucket: Arc<OnceLock<Arc<dyn Bucket>>>,
}

impl Remote {
    pub const OPTIONS: &[&str] = Access::OPTIONS;

    fn new(access: Access) -> Self {
        Self { access, bucket: Arc::default() }
    }

    /// By the options, and for a `path` in a bucket by the session's options for `s3` too.
    pub fn of(options: &Options, path: &Path, settings: &Settings) -> Result<Self> {
        let access = Access::of(options)?;
        Ok(Self::new(if is_url(path) { access.or_session(settings)? } else { access }))
    }

    #[cfg(feature = "s3")]
    pub fn given(s3: &crate::storage::S3) -> Self {
        let mut remote = Self::default();
        remote.access.given = Some(s3.clone());
        remote
    }

    /// `None` for files on a disk.
    pub fn bucket(&self, path: &Path) -> Result<Option<Arc<dyn Bucket>>> {
        let Self { access, bucket } = self;
        if is_url(path) && bucket.get().is_none() {
            let connected = access.connect(path)?;
            bucket.get_or_init(|| connected);
        }
        Ok(bucket.get().cloned())
    }
}
