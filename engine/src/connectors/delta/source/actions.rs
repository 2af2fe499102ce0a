//! The files of a snapshot and of a commit.

use delta_kernel::commit_range::{CommitAction, DeltaAction};
use delta_kernel::engine::to_json_bytes;
use delta_kernel::scan::StatsOptions;
use delta_kernel::{FilteredEngineData, SnapshotRef};
use penstock_core::error::{Error, ErrorKind, Result};
use serde::de::{DeserializeOwned, IgnoredAny};
use serde::{Deserialize, Serialize};

use super::super::errors::FromKernel;
use super::super::location::Location;
use super::super::log::Partition;

/// The kinds of actions that a [`Commit`] is made of.
pub(super) const KINDS: &[DeltaAction] = &[
    DeltaAction::Add,
    DeltaAction::Remove,
    DeltaAction::Cdc,
    DeltaAction::Metadata,
    DeltaAction::CommitInfo,
];

/// A file, as an action of the log describes it.
#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct LoggedFile {
    /// A URL, which is mostly relative to the table's.
    pub path: String,
    #[serde(default)]
    pub size: u64,
    /// Old writers leave them out where they remove a file.
    pub partition_values: Option<Partition>,
    /// Says which of its rows do not count. The kernel can read its own type for this, but not write it.
    pub deletion_vector: Option<Box<serde_json::Value>>,
    /// It is false if the rows have only been moved, as by a compaction.
    #[serde(default, skip_serializing)]
    data_change: bool,
}

/// What one commit does to the rows and the columns.
#[derive(Default)]
pub(super) struct Commit {
    pub added: Vec<LoggedFile>,
    pub removed: Vec<LoggedFile>,
    /// The files of its change feed, if it has one that can be relied on.
    pub changes: Vec<LoggedFile>,
    pub has_metadata: bool,
    /// What its writer calls it, such as `DELETE`.
    pub operation: Option<String>,
}

impl Commit {
    pub fn read(commit: &CommitAction, location: &Location) -> Result<Self> {
        #[derive(Deserialize)]
        #[serde(rename_all = "camelCase")]
        struct Action {
            add: Option<LoggedFile>,
            remove: Option<LoggedFile>,
            cdc: Option<LoggedFile>,
            meta_data: Option<IgnoredAny>,
            commit_info: Option<Info>,
        }
        #[derive(Deserialize)]
        #[serde(rename_all = "camelCase")]
        struct Info {
            operation: Option<String>,
            engine_info: Option<String>,
        }
        let (mut all, mut writer) = (Self::default(), None);
        for batch in commit.get_actions(location).ours()? {
            for action in
                rows_of::<Action>(FilteredEngineData::with_all_rows_selected(batch.ours()?))?
            {
                all.added.extend(action.add.filter(|file| file.data_change));
                all.removed.extend(action.remove.filter(|file| file.data_change));
                all.changes.extend(action.cdc);
                all.has_metadata |= action.meta_data.is_some();
                if let Some(info) = action.commit_info {
                    (all.operation, writer) = (info.operation, info.engine_info);
                }
            }
        }
        // delta-rs makes its feed as a difference of sets. That leaves out a row which is updated to
        // what another was before, and copies of a row. Its older versions do not give their name.
        if writer.is_none_or(|name| name.starts_with("delta-rs")) {
            all.changes.clear();
        }
        Ok(all)
    }
}

/// The files of a version, oldest first. The order is the same in every run.
pub(super) fn files_of(snapshot: &SnapshotRef, location: &Location) -> Result<Vec<LoggedFile>> {
    #[derive(Deserialize)]
    #[serde(rename_all = "camelCase")]
    struct Scanned {
        #[serde(flatten)]
        file: LoggedFile,
        modification_time: i64,
        file_constant_values: Constants,
    }
    #[derive(Deserialize)]
    #[serde(rename_all = "camelCase")]
    struct Constants {
        #[serde(default)]
        partition_values: Partition,
    }
    let scan = snapshot.clone().scan_builder().with_stats(StatsOptions::none());
    let (scan, mut all) = (scan.without_row_transforms().build().ours()?, Vec::new());
    for some in scan.scan_metadata(location).ours()? {
        all.extend(rows_of::<Scanned>(some.ours()?.scan_files)?);
    }
    all.sort_unstable_by(|a, b| {
        (a.modification_time, &a.file.path).cmp(&(b.modification_time, &b.file.path))
    });
    let logged = |Scanned { file, file_constant_values, .. }| LoggedFile {
        partition_values: Some(file_constant_values.partition_values),
        ..file
    };
    Ok(all.into_iter().map(logged).collect())
}

fn rows_of<T: DeserializeOwned>(data: FilteredEngineData) -> Result<Vec<T>> {
    let json = to_json_bytes(std::iter::once(Ok(data))).ours()?;
    let rows: Result<_, _> = serde_json::Deserializer::from_slice(&json).into_iter().collect();
    rows.map_err(|error| Error::wrap(ErrorKind::Data, error).context("an action is malformed"))
}
