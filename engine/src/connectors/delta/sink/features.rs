//! The features that make a writer evaluate SQL, which Penstock cannot.
//!
//! The kernel refuses a table whose protocol so much as allows one of them. A protocol that is only
//! a number allows all the features up to it, so that would be most tables with a change feed or
//! with mapped columns. A writer owes such a feature nothing while no column or constraint uses it.

use std::sync::Arc;

use delta_kernel::actions::Protocol;
use delta_kernel::table_configuration::TableConfiguration;
use delta_kernel::table_features::TableFeature;
use delta_kernel::{Snapshot, SnapshotRef};
use penstock_core::error::{Result, refused};

use super::super::errors::FromKernel;

const WITH_SQL: [TableFeature; 3] =
    [TableFeature::CheckConstraints, TableFeature::GeneratedColumns, TableFeature::IdentityColumns];

/// The other features that a protocol can allow by its number alone.
const NUMBERED: [TableFeature; 4] = [
    TableFeature::AppendOnly,
    TableFeature::Invariants,
    TableFeature::ChangeDataFeed,
    TableFeature::ColumnMapping,
];

/// The writer version from which a protocol lists its features.
const LISTED: i32 = 7;

/// Refuses a version that uses such a feature. Otherwise it gives the version as the kernel can append
/// to it. An append writes no protocol, and a checkpoint takes it from the log, so the table keeps its own.
pub(super) fn appendable(snapshot: SnapshotRef) -> Result<SnapshotRef> {
    check_unused(&snapshot)?;
    let table = snapshot.table_configuration();
    let protocol = table.protocol();
    if protocol.min_writer_version() > LISTED
        || !WITH_SQL.iter().any(|it| table.is_feature_supported(it))
    {
        return Ok(snapshot);
    }
    let allowed = protocol.writer_features().unwrap_or(&NUMBERED).iter();
    let is_kept = |it: &&TableFeature| {
        !WITH_SQL.contains(it)
            && (protocol.writer_features().is_some() || table.is_feature_supported(it))
    };
    let (for_readers, for_writers) =
        (protocol.reader_features().map(<[_]>::to_vec), allowed.filter(is_kept).cloned());
    let protocol =
        Protocol::try_new(protocol.min_reader_version(), LISTED, for_readers, Some(for_writers))
            .ours()?;
    let table = TableConfiguration::try_new(
        table.metadata().clone(),
        protocol,
        table.table_root().clone(),
        table.version(),
    );
    Snapshot::new(snapshot.log_segment().clone(), table.ours()?).map(Arc::new).ours()
}

fn check_unused(snapshot: &Snapshot) -> Result<()> {
    let (schema, properties) = (snapshot.schema(), snapshot.metadata_configuration().keys());
    let constraints = properties.filter_map(|key| {
        Some(format!(
            "the check constraint `{}`",
            key.to_lowercase().strip_prefix("delta.constraints.")?
        ))
    });
    let columns = schema.fields().flat_map(|column| {
        column.metadata().keys().filter_map(|key| match key.as_str() {
            "delta.generationExpression" => {
                Some(format!("the generated column `{}`", column.name()))
            }
            "delta.identity.start" => Some(format!("the identity column `{}`", column.name())),
            _ => None,
        })
    });
    constraints.chain(columns).next().map_or(Ok(()), |what| {
        Err(refused(format!(
            "the table has {what}, which Penstock cannot honour: drop it, or write to another table"
        )))
    })
}
