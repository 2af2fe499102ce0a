//! Puts staged files among the table's own, and describes them for the log.

use std::collections::{BTreeMap, BTreeSet};
use std::path::PathBuf;
use std::sync::Arc;

use arrow_array::{ArrayRef, RecordBatch, StringArray, StructArray};
use arrow_schema::{DataType, Fields, Schema as ArrowSchema};
use delta_kernel::FileMeta;
use delta_kernel::engine::arrow_conversion::TryFromKernel;
use delta_kernel::engine::arrow_data::{ArrowEngineData, EngineDataArrowExt};
use delta_kernel::engine::parse_json;
use delta_kernel::transaction::BoundWriteContext;
use delta_kernel_default_engine::build_add_file_metadata;
use delta_kernel_default_engine::parquet::DataFileMetadata;
use parquet::basic::Compression;
use penstock_core::error::{Error, ErrorKind, Result, refused};
use penstock_core::time::Timestamp;
use url::Url;

use super::super::data_file::DataFile;
use super::super::errors::FromKernel;
use super::encoder::FileEncoder;
use super::layout::Layout;
use super::staging::{Held, StagedFile, Staging};
use crate::storage::cannot;

/// What file systems allow for one name, and well within what S3 allows for a key.
const MAX_NAME_BYTES: usize = 255;
const MAX_PATH_BYTES: usize = 900;

pub(super) struct Placer<'a> {
    pub staging: &'a Staging,
    pub layout: &'a Layout,
    pub codec: Compression,
    /// The files of a partition are joined as long as they stay within this size.
    pub join_up_to: u64,
}

impl Placer<'_> {
    /// Gives what the kernel needs for the `add` action of each file.
    pub fn place(&self, held: &Held) -> Result<Vec<RecordBatch>> {
        let mut partitions = BTreeMap::<_, Vec<_>>::new();
        held.values()
            .flatten()
            .for_each(|file| partitions.entry(&file.partition).or_default().push(file));
        let (mut added, mut unchanged) = (Vec::new(), Vec::new());
        for (partition, files) in partitions {
            let context = self.layout.bind_spelled(partition)?;
            let mut rest = &files[..];
            while !rest.is_empty() {
                let mut len = 0;
                let fitting = rest.iter().take_while(|file| {
                    len += file.len;
                    len <= self.join_up_to
                });
                let files;
                (files, rest) = rest.split_at(fitting.count().max(1));
                let (url, len, statistics) = match files {
                    [file] if file.layout == self.layout.fingerprint => {
                        let (url, path) = self.destination(&context, &file.name)?;
                        unchanged.push((self.staging.path(&file.name), path));
                        (url, file.len, self.statistics_of(file)?)
                    }
                    files => self.join(files, &context)?,
                };
                let file = FileMeta::new(url, Timestamp::now().as_millis(), len);
                let action =
                    build_add_file_metadata(DataFileMetadata::new(file, statistics), &context);
                added.push(action.try_into_record_batch().ours()?);
            }
        }
        self.staging.location.duplicate(&unchanged)?;
        Ok(added)
    }

    /// The log has the partition values, and folders are only for people. So a file whose folder
    /// could not be made lies at the top.
    fn destination(&self, context: &BoundWriteContext, name: &str) -> Result<(Url, PathBuf)> {
        let location = &self.staging.location;
        let within = |folder: &Url| {
            let url = folder.join(&format!("part-{name}.parquet")).ours()?;
            location.path_of(&url).map(|path| (url, path))
        };
        let is_usable = |(_, path): &(Url, PathBuf)| {
            path.as_os_str().len() <= MAX_PATH_BYTES
                && path.iter().all(|name| name.len() <= MAX_NAME_BYTES)
                && !path.to_string_lossy().contains(char::is_control)
        };
        within(&context.write_dir())
            .ok()
            .filter(is_usable)
            .map_or_else(|| within(&location.root), Ok)
    }

    fn statistics_of(&self, file: &StagedFile) -> Result<StructArray> {
        let json: ArrayRef = Arc::new(StringArray::from(vec![&*file.statistics]));
        let json = ArrowEngineData::new(RecordBatch::try_from_iter([("stats", json)]).ours()?);
        Ok(parse_json(Box::new(json), self.layout.statistics.clone())
            .try_into_record_batch()
            .ours()?
            .into())
    }

    /// Writes the rows of `files` anew, as one file with the columns that the table has now.
    fn join(
        &self,
        files: &[&StagedFile],
        context: &BoundWriteContext,
    ) -> Result<(Url, u64, StructArray)> {
        let (location, columns) = (&self.staging.location, context.physical_data_schema());
        let table = ArrowSchema::try_from_kernel(&**columns).ours()?;
        let mut joined = FileEncoder::new(context, self.codec);
        for StagedFile { name, .. } in files {
            let path = self.staging.path(name);
            let gone =
                || Error::new(ErrorKind::Io, "it is not there").context(cannot("read", &path));
            let file = DataFile::open(location, &path)?.ok_or_else(gone)?;
            check_not_replaced(file.footer.schema().fields(), table.fields())?;
            for batch in file.batches(columns, columns.clone(), None, name.clone())? {
                joined.write(batch?)?;
            }
        }
        let (bytes, statistics) = joined.finish()?;
        // Another run may be joining other files that begin with the same one.
        let (url, path) = self.destination(context, &uuid::Uuid::new_v4().to_string())?;
        location.write(&path, &bytes)?;
        Ok((url, bytes.len() as u64, statistics))
    }
}

/// Refuses a staged file if the table lacks one of its columns and has another that it lacks. The rows
/// fit the table, so the second may well be the first under a new stored name, and would be left null.
fn check_not_replaced(file: &Fields, table: &Fields) -> Result<()> {
    fn add_paths(data_type: &DataType, path: &str, paths: &mut BTreeSet<String>) {
        match data_type {
            DataType::Struct(parts) => parts.iter().for_each(|part| {
                add_paths(part.data_type(), &format!("{path}.{}", part.name()), paths);
            }),
            DataType::List(part) | DataType::Map(part, _) => {
                add_paths(part.data_type(), path, paths)
            }
            _ => drop(paths.insert(path.trim_start_matches('.').to_owned())),
        }
    }
    let [file, table] = [file, table].map(|fields| {
        let mut paths = BTreeSet::new();
        add_paths(&DataType::Struct(fields.clone()), "", &mut paths);
        paths
    });
    match file.difference(&table).next().zip(table.difference(&file).next()) {
        Some((lost, new)) => Err(refused(format!(
            "the table has lost the column `{lost}` and gained `{new}` while rows were on their way \
             to it: restore it, or use a new checkpoint location"
        ))),
        None => Ok(()),
    }
}
