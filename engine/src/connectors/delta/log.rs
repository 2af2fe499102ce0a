//! What the source and the sink both ask of a table's log.

use std::collections::BTreeMap;

use delta_kernel::expressions::Scalar;
use delta_kernel::schema::StructField;
use delta_kernel::{Snapshot, SnapshotRef};
use penstock_core::error::{Context, Error, ErrorKind, Result, refused};

use super::errors::FromKernel;
use super::location::Location;
use crate::storage::Stat;

const LOG: &str = "_delta_log";

/// The values of a file's partition columns as the log spells them, by the columns' stored names.
pub(super) type Partition = BTreeMap<String, Option<String>>;

impl Location {
    /// The newest version, or `None` if there is no table.
    pub fn newest(&self) -> Result<Option<SnapshotRef>> {
        let log = self.path.join(LOG);
        let is_version = |name: &String| name.starts_with(|c: char| c.is_ascii_digit());
        // The listing can be long, and is needed only if the log has been cleaned and has no hint.
        if self.volume().stat(&log.join("_last_checkpoint"))?.is_none()
            && self.commit_file(0)?.is_none()
            && !self.volume().names(&log)?.iter().any(is_version)
        {
            return Ok(None);
        }
        let snapshot = Snapshot::builder_for(&self.root).build(self).ours();
        snapshot.map(Some).context(|| format!("cannot read {}", log.display()))
    }

    /// The newest version of a table that must be there, and must be the one of this `id` if that is given.
    pub fn require(&self, id: Option<&str>) -> Result<SnapshotRef> {
        let path = self.path.display();
        let Some(snapshot) = self.newest()? else {
            let message = format!("there is no Delta table at {path}: it has no `{LOG}`");
            return Err(Error::new(ErrorKind::Io, message));
        };
        match id {
            Some(id) if id != table_id(&snapshot) => Err(refused(format!(
                "the table at {path} is not the one that the query began with, whose id is {id}. \
                 Put that one back, or use a new checkpoint location"
            ))),
            _ => Ok(snapshot),
        }
    }

    /// The file of a commit, if the log has it.
    ///
    /// A log is cleaned from its oldest commit on. So while the last commit that one has seen is
    /// there and unchanged, the table is the same and no later commit has been deleted.
    pub fn commit_file(&self, version: u64) -> Result<Option<Stat>> {
        self.volume().stat(&self.path.join(LOG).join(format!("{version:020}.json")))
    }
}

pub(super) fn table_id(snapshot: &Snapshot) -> &str {
    snapshot.table_configuration().metadata().id()
}

/// The value of a partition column, from its text in the log.
pub(super) fn partition_value(column: &StructField, text: Option<&str>) -> Result<Scalar> {
    let value = match column.data_type().as_primitive_opt() {
        Some(primitive) => primitive.parse_scalar(text.unwrap_or_default()).ours(),
        None => Err(Error::new(ErrorKind::Data, "it is nested")),
    };
    value.context(|| format!("the partition column `{}`", column.name()))
}
