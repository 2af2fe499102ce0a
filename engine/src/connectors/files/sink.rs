//! The file sink. Rows are staged in hidden files in the folder `.penstock`, and published by renaming.

use std::collections::{BTreeMap, BTreeSet};
use std::fs::{self, File};
use std::io::{self, ErrorKind as IoKind, Write};
use std::path::{Path, PathBuf};

use penstock_core::connector::{Delivery, Epoch, Sink, SinkContext, StagedSink, Writer};
use penstock_core::error::{Context, Error, ErrorKind, Result};
use penstock_core::record::{Record, Schema};
use penstock_core::shape::{AnyTrigger, AppendOnly};

use super::{Files, Format};
use crate::connectors::cells::Cells;
use crate::storage::{create_dir_durably, sync_dir};

const STAGING: &str = ".penstock";
const OWNER: &str = ".owner";

/// A writer appends to its files once it holds this much.
const BUFFER_BYTES: usize = 256 << 10;

impl<T: Record> Sink<T> for Files {
    type Modes = AppendOnly;
    type Triggers = AnyTrigger;

    fn delivery(self) -> Result<Delivery<T>> {
        self.delimiter_byte()?;
        if T::schema() != Schema::Any {
            partition_places(&Cells::new(&T::schema()), &self.partition_by)?;
        }
        Ok(Delivery::staged(self.description(), FileSink(self)))
    }
}

fn partition_places(cells: &Cells, columns: &[String]) -> Result<Vec<usize>> {
    let place = |column: &String| {
        cells.names().position(|name| name == column).ok_or_else(|| {
            let known = cells.names().collect::<Vec<_>>().join(", ");
            Error::new(
                ErrorKind::Query,
                format!("cannot partition by `{column}`: the columns are {known}"),
            )
        })
    };
    columns.iter().map(place).collect()
}

fn cannot_write(path: &Path) -> String {
    format!("cannot write {}", path.display())
}

/// The epochs in the names of the files under `folder` that start with `prefix`, with their paths.
fn epochs_in(folder: &Path, prefix: &str) -> Result<Vec<(u64, PathBuf)>> {
    let (mut found, failed) = (Vec::new(), || format!("cannot list {}", folder.display()));
    let entries = match fs::read_dir(folder) {
        Err(error) if error.kind() == IoKind::NotFound => return Ok(found),
        entries => entries.context(failed)?,
    };
    for entry in entries {
        let entry = entry.context(failed)?;
        let name = entry.file_name().to_string_lossy().into_owned();
        if name.contains('=') && entry.path().is_dir() {
            found.append(&mut epochs_in(&entry.path(), prefix)?);
        } else if let Some(Ok(epoch)) =
            name.strip_prefix(prefix).and_then(|rest| rest.split('-').next()).map(str::parse)
        {
            found.push((epoch, entry.path()));
        }
    }
    Ok(found)
}

struct FileSink(Files);

impl FileSink {
    fn staging(&self) -> PathBuf {
        self.0.path.join(STAGING)
    }

    fn owner(&self) -> Result<Option<String>> {
        let path = self.staging().join(OWNER);
        match fs::read_to_string(&path) {
            Err(error) if error.kind() == IoKind::NotFound => Ok(None),
            owner => owner.map(Some).context(|| format!("cannot read {}", path.display())),
        }
    }
}

fn identity(cx: &SinkContext) -> String {
    format!("query {}, sink {}", cx.query_id, cx.name)
}

impl<T: Record> StagedSink<T> for FileSink {
    fn check(&self, cx: &SinkContext) -> Result<()> {
        let newest = epochs_in(&self.0.path, "part-")?.into_iter().max();
        let unused = newest.is_none() && epochs_in(&self.staging(), ".")?.is_empty();
        let conflict = match (self.owner()?, newest) {
            (Some(owner), _) if owner != identity(cx) && !unused => {
                format!("the folder holds the output of another {owner}")
            }
            (_, Some((epoch, path))) if Some(epoch) > cx.committed => {
                format!("{} is not of this checkpoint", path.display())
            }
            _ => return Ok(()),
        };
        let advice = "use the checkpoint that it was written from, or write to an empty folder";
        Err(Error::new(ErrorKind::Query, format!("{conflict}: {advice}")))
    }

    fn open(&self, cx: &SinkContext) -> Result<()> {
        if self.owner()? == Some(identity(cx)) {
            return Ok(());
        }
        let staging = self.staging();
        let claim = || {
            create_dir_durably(&staging)?;
            let draft = staging.join(format!(".0-{}{OWNER}", cx.run_id));
            append(&draft, identity(cx).as_bytes())?.sync_data()?;
            fs::rename(draft, staging.join(OWNER))?;
            sync_dir(&staging)
        };
        claim().context(|| cannot_write(&self.0.path))
    }

    fn writer(&self, cx: &SinkContext, epoch: Epoch, worker: usize) -> Result<Box<dyn Writer<T>>> {
        Ok(Box::new(FileWriter {
            staged: format!(".{}-{}-{worker}", epoch.number, cx.run_id),
            name: format!(
                "part-{:08}-{worker:03}-{}.{}",
                epoch.number,
                &cx.run_id[..8],
                self.0.format.extension()
            ),
            files: self.0.clone(),
            cells: Cells::new(&T::schema()),
            parts: BTreeMap::new(),
        }))
    }

    fn publish(&self, _: &SinkContext, _: Epoch, staged: &[String]) -> Result<()> {
        let mut folders = BTreeSet::new();
        for (staged, target) in staged.iter().filter_map(|handle| handle.split_once(' ')) {
            let (staged, target) = (self.staging().join(staged), self.0.path.join(target));
            let folder = target.parent().unwrap_or(&self.0.path).to_owned();
            match create_dir_durably(&folder).and_then(|()| fs::rename(&staged, &target)) {
                Err(error) if error.kind() == IoKind::NotFound && !staged.exists() => {}
                renamed => renamed.context(|| cannot_write(&target))?,
            }
            folders.extend([folder, self.staging()]);
        }
        folders.iter().try_for_each(|folder| sync_dir(folder).context(|| cannot_write(folder)))
    }

    fn clean(&self, cx: &SinkContext, through: u64) -> Result<()> {
        // Two sinks of one query both pass the check on an empty folder, and only one can hold it.
        if let Some(owner) = self.owner()?.filter(|owner| *owner != identity(cx)) {
            return Err(Error::new(
                ErrorKind::Query,
                format!("the folder is also written by {owner}: give each sink its own"),
            ));
        }
        let mut stale =
            epochs_in(&self.staging(), ".")?.into_iter().filter(|(epoch, _)| *epoch <= through);
        stale.try_for_each(|(_, path)| match fs::remove_file(&path) {
            Err(error) if error.kind() == IoKind::NotFound => Ok(()),
            removed => removed.context(|| format!("cannot delete {}", path.display())),
        })
    }
}

fn append(path: &Path, bytes: &[u8]) -> io::Result<File> {
    let mut file = File::options().create(true).append(true).open(path)?;
    file.write_all(bytes).map(|()| file)
}

/// One staged file. It is open only while it is written to, since there may be very many.
struct Part {
    staged: String,
    unwritten: Vec<u8>,
}

struct FileWriter {
    files: Files,
    staged: String,
    name: String,
    cells: Cells,
    /// By partition folder, with its closing `/`.
    parts: BTreeMap<String, Part>,
}

/// Escapes all but the plainest characters, so that no value can name another folder.
fn escape(text: &str, out: &mut String) {
    for c in text.chars() {
        if c.is_alphanumeric() || "-_. ".contains(c) {
            out.push(c);
        } else {
            c.encode_utf8(&mut [0; 4]).bytes().for_each(|byte| *out += &format!("%{byte:02X}"));
        }
    }
}

fn write_csv<'a>(cells: impl Iterator<Item = &'a str>, delimiter: u8, out: &mut Vec<u8>) {
    let start = out.len();
    for (at, cell) in cells.enumerate() {
        out.extend((at > 0).then_some(delimiter));
        if cell.bytes().any(|byte| byte == delimiter || b"\"\r\n".contains(&byte)) {
            out.extend_from_slice(format!("\"{}\"", cell.replace('"', "\"\"")).as_bytes());
        } else {
            out.extend_from_slice(cell.as_bytes());
        }
    }
    // Readers skip an empty line.
    out.extend_from_slice(if out.len() == start { b"\"\"\n" } else { b"\n" });
}

impl FileWriter {
    fn folder(&self) -> Result<String> {
        let mut folder = String::new();
        for (column, place) in self
            .files
            .partition_by
            .iter()
            .zip(partition_places(&self.cells, &self.files.partition_by)?)
        {
            let start = folder.len();
            escape(column, &mut folder);
            folder.push('=');
            let value = self.cells.texts().nth(place).flatten().filter(|value| !value.is_empty());
            escape(value.unwrap_or("__HIVE_DEFAULT_PARTITION__"), &mut folder);
            // Found now, it fails the batch. Found after the commit, it would fail every restart.
            if folder.len() - start > 255 {
                return Err(Error::new(
                    ErrorKind::Data,
                    format!("a value of `{column}` is too long for the name of a folder"),
                ));
            }
            folder.push('/');
        }
        Ok(folder)
    }

    fn flush(&mut self, durably: bool) -> Result<()> {
        for part in self.parts.values_mut().filter(|part| durably || !part.unwritten.is_empty()) {
            let path = self.files.path.join(STAGING).join(&part.staged);
            let written = append(&path, &part.unwritten);
            written
                .and_then(|file| if durably { file.sync_data() } else { Ok(()) })
                .context(|| cannot_write(&path))?;
            part.unwritten.clear();
        }
        Ok(())
    }
}

impl<T: Record> Writer<T> for FileWriter {
    fn write(&mut self, rows: Vec<T>) -> Result<()> {
        let (csv, partitioned) =
            (self.files.format == Format::Csv, !self.files.partition_by.is_empty());
        let delimiter = self.files.delimiter_byte()?;
        for row in &rows {
            if csv || partitioned {
                self.cells.fill(row)?;
            }
            let (folder, number) =
                (if partitioned { self.folder()? } else { String::new() }, self.parts.len());
            let part = self.parts.entry(folder).or_insert_with(|| {
                let mut unwritten = Vec::new();
                if csv && self.files.header {
                    write_csv(self.cells.names(), delimiter, &mut unwritten);
                }
                Part { staged: format!("{}-{number}.tmp", self.staged), unwritten }
            });
            if csv {
                write_csv(
                    self.cells.texts().map(Option::unwrap_or_default),
                    delimiter,
                    &mut part.unwritten,
                );
            } else {
                crate::connectors::json::write_line(row, &mut part.unwritten)
                    .map_err(|error| Error::wrap(ErrorKind::Data, error))?;
            }
        }
        let held: usize = self.parts.values().map(|part| part.unwritten.len()).sum();
        if held >= BUFFER_BYTES * self.parts.len().min(64) { self.flush(false) } else { Ok(()) }
    }

    fn finish(mut self: Box<Self>) -> Result<Vec<String>> {
        self.flush(true)?;
        let staging = self.files.path.join(STAGING);
        sync_dir(&staging).context(|| cannot_write(&staging))?;
        Ok(self
            .parts
            .iter()
            .map(|(folder, part)| format!("{} {folder}{}", part.staged, self.name))
            .collect())
    }
}
