//! The kernel does no I/O of its own, and asks an `Engine` for it. This is ours.
//!
//! The kernel's default engine would not sync a commit to a disk, would need an S3 client with other
//! settings than `S3`, and fetches any `https://` address that a log names.

use std::io::Cursor;
use std::path::PathBuf;
use std::sync::Arc;

use bytes::Bytes;
use delta_kernel::arrow::json::ReaderBuilder;
use delta_kernel::engine::arrow_conversion::TryFromArrow;
use delta_kernel::engine::arrow_data::{ArrowEngineData, EngineDataArrowExt};
use delta_kernel::engine::arrow_expression::ArrowEvaluationHandler;
use delta_kernel::engine::arrow_utils::{
    build_json_reorder_indices, fixup_json_read, json_arrow_schema, parse_json, to_json_bytes,
};
use delta_kernel::schema::{SchemaRef, StructType};
use delta_kernel::{
    Engine, EngineData, EvaluationHandler, FileDataReadResultIterator, FileMeta, FileSlice,
    FilteredEngineData, JsonHandler, KernelError, KernelResult, KernelResultIterator,
    KernelResultIteratorStatic, ParquetFooter, ParquetHandler, PredicateRef, StorageHandler,
};
use parquet::basic::Compression;
use url::Url;

use super::data_file::DataFile;
use super::errors::to_kernel;
use super::location::Location;
use crate::format::parquet::writer::encoder;
use crate::storage::{Stat, side_by_side};

/// So many commits are fetched side by side.
const READ_AHEAD: usize = 32;

impl Engine for Location {
    fn evaluation_handler(&self) -> Arc<dyn EvaluationHandler> {
        Arc::new(ArrowEvaluationHandler)
    }

    fn storage_handler(&self) -> Arc<dyn StorageHandler> {
        Arc::new(self.clone())
    }

    fn json_handler(&self) -> Arc<dyn JsonHandler> {
        Arc::new(self.clone())
    }

    fn parquet_handler(&self) -> Arc<dyn ParquetHandler> {
        Arc::new(self.clone())
    }
}

fn described(location: Url, stat: Stat) -> FileMeta {
    FileMeta { location, last_modified: stat.modified.as_millis(), size: stat.len }
}

/// Gives the items of each list in turn, or the error of one that could not be made.
fn flattened<T: Send + 'static>(
    lists: impl Iterator<Item = KernelResult<KernelResultIteratorStatic<T>>> + Send + 'static,
) -> KernelResultIteratorStatic<T> {
    let or_error = |list: KernelResult<KernelResultIteratorStatic<T>>| {
        list.unwrap_or_else(|error| Box::new(std::iter::once(Err(error))))
    };
    Box::new(lists.flat_map(or_error))
}

impl Location {
    /// Calls storage about the file at `url`, which must be there.
    fn with_file<T>(
        &self,
        url: &Url,
        call: impl FnOnce(PathBuf) -> penstock_core::error::Result<Option<T>>,
    ) -> KernelResult<T> {
        let found = self.path_of(url).and_then(call).map_err(to_kernel)?;
        found.ok_or_else(|| KernelError::FileNotFound(url.to_string()))
    }

    fn read_whole(&self, url: &Url) -> KernelResult<Vec<u8>> {
        self.with_file(url, |path| self.volume().read(&path))
    }

    fn open_parquet(&self, url: &Url) -> KernelResult<DataFile> {
        self.with_file(url, |path| DataFile::open(self, &path))
    }
}

impl StorageHandler for Location {
    fn list_from(&self, start: &Url) -> KernelResult<KernelResultIteratorStatic<FileMeta>> {
        let (folder, name) =
            (start.join(".")?, start.path().rsplit('/').next().unwrap_or_default());
        let files = self.with_file(&folder, |path| self.files_after(&path, name).map(Some))?;
        let describe = move |(name, stat): (String, Stat)| {
            let mut url = folder.clone();
            url.path_segments_mut().expect("it has a path").pop_if_empty().push(&name);
            Ok(described(url, stat))
        };
        Ok(Box::new(files.into_iter().map(describe)))
    }

    fn read_files(&self, files: Vec<FileSlice>) -> KernelResult<KernelResultIteratorStatic<Bytes>> {
        let own = self.clone();
        let read = move |(url, range): FileSlice| match range {
            None => own.read_whole(&url),
            Some(range) => own.with_file(&url, |path| {
                let Some(file) = own.volume().open(&path)? else { return Ok(None) };
                let len = range.end.min(file.stat()?.len).saturating_sub(range.start);
                file.read_at(range.start, len).map(Some)
            }),
        };
        Ok(Box::new(files.into_iter().map(move |file| read(file).map(Bytes::from))))
    }

    fn copy_atomic(&self, from: &Url, to: &Url) -> KernelResult<()> {
        self.put(to, self.read_whole(from)?.into(), false)
    }

    fn put(&self, url: &Url, bytes: Bytes, overwrite: bool) -> KernelResult<()> {
        let is_written = self.with_file(url, |path| match overwrite {
            true => self.write(&path, &bytes).map(|()| Some(true)),
            false if self.volume().create(&path, &[&bytes])? => Ok(Some(true)),
            // In a bucket, an earlier try of that very request may have made it.
            false if self.bucket.is_some() => {
                Ok(Some(self.volume().read(&path)?.is_some_and(|found| found == bytes)))
            }
            false => Ok(Some(false)),
        })?;
        if is_written { Ok(()) } else { Err(KernelError::FileAlreadyExists(url.to_string())) }
    }

    fn head(&self, url: &Url) -> KernelResult<FileMeta> {
        Ok(described(url.clone(), self.with_file(url, |path| self.volume().stat(&path))?))
    }

    fn delete(&self, url: &Url) -> KernelResult<()> {
        self.with_file(url, |path| self.volume().remove(&path).map(Some))
    }
}

impl JsonHandler for Location {
    fn parse_json(
        &self,
        texts: Box<dyn EngineData>,
        schema: SchemaRef,
    ) -> KernelResult<Box<dyn EngineData>> {
        parse_json(texts, schema)
    }

    fn read_json_files(
        &self,
        files: &[FileMeta],
        schema: SchemaRef,
        _: Option<PredicateRef>,
    ) -> KernelResult<FileDataReadResultIterator> {
        let columns = Arc::new(json_arrow_schema(&schema)?);
        let order = Arc::new(build_json_reorder_indices(&schema)?);
        let decode = move |(url, bytes): (Url, KernelResult<Vec<u8>>)| {
            let builder = ReaderBuilder::new(columns.clone()).with_coerce_primitive(true);
            let (mut batches, order) = (Some(builder.build(Cursor::new(bytes?))?), order.clone());
            let next = move || {
                // After an error, Arrow's reader would give that for ever.
                let batch = batches.as_mut()?.next()?.inspect_err(|_| batches = None);
                let batch = batch.map_err(|error| KernelError::generic(format!("{url}: {error}")));
                let data = batch.and_then(|batch| fixup_json_read(batch, &order, url.as_str()));
                Some(data.map(|data| Box::new(data) as Box<dyn EngineData>))
            };
            Ok(Box::new(std::iter::from_fn(next)) as FileDataReadResultIterator)
        };
        // The first file often has all that the kernel is looking for.
        let (first, others) = files.split_at(files.len().min(1));
        let rounds: Vec<_> =
            [first].into_iter().chain(others.chunks(READ_AHEAD)).map(Vec::from).collect();
        let own = self.clone();
        let fetch = move |files: Vec<FileMeta>| {
            let read =
                |file: &FileMeta| Ok((file.location.clone(), own.read_whole(&file.location)));
            let files = side_by_side(&files, read).map_err(to_kernel)?;
            Ok(flattened(files.into_iter().map(decode.clone())))
        };
        Ok(flattened(rounds.into_iter().map(fetch)))
    }

    fn write_json_file(
        &self,
        url: &Url,
        data: KernelResultIterator<'_, FilteredEngineData>,
        overwrite: bool,
    ) -> KernelResult<u64> {
        let bytes = Bytes::from(to_json_bytes(data)?);
        self.put(url, bytes.clone(), overwrite).map(|()| bytes.len() as u64)
    }
}

impl ParquetHandler for Location {
    fn read_parquet_files(
        &self,
        files: &[FileMeta],
        schema: SchemaRef,
        _: Option<PredicateRef>,
    ) -> KernelResult<FileDataReadResultIterator> {
        let (own, files) = (self.clone(), files.to_vec());
        let read = move |FileMeta { location: url, .. }| {
            let batches =
                own.open_parquet(&url)?.batches(&schema, schema.clone(), None, url.into());
            let data = |batch| Box::new(ArrowEngineData::new(batch)) as Box<dyn EngineData>;
            let batches = batches.map_err(to_kernel)?;
            let batches = batches.map(move |batch| batch.map(data).map_err(to_kernel));
            Ok(Box::new(batches) as FileDataReadResultIterator)
        };
        Ok(flattened(files.into_iter().map(read)))
    }

    /// The kernel writes only the log's checkpoints this way. One that another writer has made stays,
    /// since a reader may be in the middle of it.
    fn write_parquet_file(&self, url: Url, data: FileDataReadResultIterator) -> KernelResult<u64> {
        let mut writer = None;
        for batch in data {
            let batch = batch.try_into_record_batch()?;
            let writer = match &mut writer {
                Some(writer) => writer,
                none => {
                    none.insert(encoder(batch.schema(), Compression::SNAPPY).map_err(to_kernel)?)
                }
            };
            writer.write(&batch)?;
        }
        let writer = writer.ok_or_else(|| KernelError::generic("a checkpoint has no actions"))?;
        let bytes = Bytes::from(writer.into_inner()?);
        self.put(&url, bytes.clone(), false).map(|()| bytes.len() as u64)
    }

    fn read_parquet_footer(&self, file: &FileMeta) -> KernelResult<ParquetFooter> {
        let file = self.open_parquet(&file.location)?;
        Ok(ParquetFooter { schema: Arc::new(StructType::try_from_arrow(&**file.footer.schema())?) })
    }
}
