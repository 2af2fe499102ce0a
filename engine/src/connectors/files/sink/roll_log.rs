//! Rolling in a bucket, where no lock can keep two runs from joining the same segments.
//!
//! Rolls are therefore numbered, and committed as a checkpoint's epochs are:
//!
//! 1. The joined file is staged.
//! 2. `rolls/<query>/N` is created, only if it does not exist, with that upload and its segments.
//! 3. The file is published, and the segments and roll N-1 are deleted.
//!
//! Step 2 decides. A run starts by finishing the newest roll and then creating an empty one. It only
//! ever creates the number after its own last, so from then on no older run gets past step 2.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use penstock_core::connector::SinkContext;
use penstock_core::error::{Error, ErrorKind, Result};
use serde::{Deserialize, Serialize};

use super::super::fs::{self, Handle};
use super::super::remote::side_by_side;
use super::super::source::natural;
use super::rolling::{HELD, Segment, gather, write_joined};
use super::spool::Spool;
use super::uploads::{Staged, Uploads, decode, encode};
use crate::format::FileFormat;
use crate::storage::objects::Object;

#[derive(Serialize, Deserialize)]
struct Roll {
    /// The epoch that its run started with, which is greater for a newer run.
    epoch: u64,
    run_id: String,
    joined: Option<Staged>,
    /// Paths within the folder of held files.
    segments: Vec<String>,
}

pub(super) struct RollLog {
    uploads: Uploads,
    format: Arc<dyn FileFormat>,
    folder: PathBuf,
    held: PathBuf,
    epoch: u64,
    cx: SinkContext,
    last: u64,
}

impl RollLog {
    /// The log of a run that starts with `epoch`. It cannot roll before [`Self::take_over`].
    pub fn new(
        uploads: &Uploads,
        format: Arc<dyn FileFormat>,
        cx: &SinkContext,
        epoch: u64,
    ) -> Self {
        Self {
            uploads: uploads.clone(),
            format,
            folder: uploads.staging().join("rolls").join(&cx.query_id),
            held: uploads.staging().join(HELD),
            epoch,
            cx: cx.clone(),
            last: 0,
        }
    }

    pub fn numbers(&self) -> Result<Vec<u64>> {
        let found = self.uploads.bucket.objects.under(&self.folder, false)?;
        Ok(found.iter().filter_map(|(name, _)| name.parse().ok()).collect())
    }

    fn url(&self, number: u64) -> PathBuf {
        self.folder.join(number.to_string())
    }

    /// Old rolls are deleted, so having written or read one does not show that it is the newest.
    fn is_newest(&self, number: u64) -> Result<bool> {
        Ok(self.numbers()?.into_iter().all(|other| other <= number))
    }

    fn fenced(&self) -> Error {
        let message = format!("another run has taken over {}", self.uploads.root.display());
        Error::new(ErrorKind::Fenced, message)
    }

    pub fn take_over(&mut self) -> Result<()> {
        let objects = self.uploads.bucket.objects.clone();
        objects.check_create(&self.uploads.staging().join(".probe"))?;
        // Each further round means that an older run has rolled, and its next commit ends it.
        loop {
            let numbers = self.numbers()?;
            if let Some(&newest) = numbers.iter().max() {
                let bytes = objects.read(&self.url(newest))?;
                if !self.is_newest(newest)? {
                    continue;
                }
                let roll: Roll = decode(&bytes.unwrap_or_default(), &self.url(newest))?;
                if roll.epoch > self.epoch {
                    return Err(self.fenced());
                }
                self.finish(&roll, true)?;
                self.last = newest;
            }
            if self.commit(None, Vec::new())? {
                return numbers.iter().try_for_each(|number| objects.remove(&self.url(*number)));
            }
        }
    }

    /// Commits and finishes the next roll, unless another run has.
    fn commit(&mut self, joined: Option<Staged>, segments: Vec<String>) -> Result<bool> {
        let roll = Roll { epoch: self.epoch, run_id: self.cx.run_id.clone(), joined, segments };
        let (objects, url) = (&self.uploads.bucket.objects, self.url(self.last + 1));
        let body = encode(&roll).into_bytes();
        // A create that is retried can collide with its own first try.
        let is_ours = objects.create(&url, &[&body])? || objects.read(&url)? == Some(body);
        if !is_ours || !self.is_newest(self.last + 1)? {
            return Ok(false);
        }
        self.finish(&roll, false)?;
        objects.remove(&self.url(self.last))?;
        self.last += 1;
        Ok(true)
    }

    fn finish(&self, roll: &Roll, again: bool) -> Result<()> {
        roll.joined.iter().try_for_each(|joined| self.uploads.show(joined, again))?;
        let objects = &self.uploads.bucket.objects;
        side_by_side(&roll.segments, |path| objects.remove(&self.held.join(path))).map(drop)
    }

    /// Shows the full files of a partition folder, or `all`. It answers as [`gather`] does.
    pub fn roll(&mut self, folder: &Path, max_bytes: u64, all: bool) -> Result<(u64, bool)> {
        let held = self.held.join(folder);
        let found = self.uploads.bucket.objects.under(&held, false)?.into_iter();
        let mut found: Vec<_> = found
            .filter_map(|(name, object)| Some((Segment::at(held.join(name), object.len)?, object)))
            .collect();
        found.sort_by(|a, b| natural(&a.0.name, &b.0.name));
        let (segments, objects): (Vec<_>, Vec<_>) = found.into_iter().unzip();
        let mut objects = objects.into_iter();
        gather(&segments, max_bytes, all, |some| {
            let joined =
                match self.stage(folder, &some.iter().zip(&mut objects).collect::<Vec<_>>()) {
                    Err(_) if self.is_newest(self.last).is_ok_and(|is| !is) => {
                        return Err(self.fenced());
                    }
                    joined => joined?,
                };
            let paths =
                some.iter().filter_map(|segment| segment.path.strip_prefix(&self.held).ok());
            let paths = paths.map(|path| path.to_string_lossy().into_owned()).collect();
            if self.commit(Some(joined), paths)? { Ok(()) } else { Err(self.fenced()) }
        })
    }

    /// Joins on a disk, so that a format has one way of joining its files wherever they are.
    fn stage(&self, folder: &Path, segments: &[(&Segment, Object)]) -> Result<Staged> {
        let (bucket, spool) = (&self.uploads.bucket, Spool::new(&self.cx)?);
        let copies = side_by_side(segments, |(segment, object)| {
            let copy = segment.copied_to(spool.file(&segment.name));
            fs::append(&copy.path, bucket.stream(&segment.path, object, 0, object.len), false)?;
            Ok(copy)
        })?;
        let last = copies.last().expect("a file is made of at least one segment");
        let mut joined = last.path.clone();
        if copies.len() > 1 {
            joined = spool.file(".joining");
            write_joined(&*self.format, &copies, &joined)?;
        }
        let note = format!(".{}-{}-roll-{}.tmp", self.epoch, self.cx.run_id, self.last + 1);
        let target = folder.join(&last.name);
        self.uploads.stage(&note, &target.to_string_lossy(), &Handle::require(&joined)?)
    }
}
