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

use penstock_core::connector::SinkContext;
use penstock_core::error::{Error, ErrorKind, Result};
use serde::{Deserialize, Serialize};

use super::join::write_joined;
use super::rolling::{Rolled, Segment, Upto, gather};
use super::spool::Spool;
use super::target::StagedFile;
use super::uploads::{StagedUpload, Uploads, decode, encode};
use crate::storage::{disk, side_by_side};

#[derive(Serialize, Deserialize)]
struct Roll {
    /// The epoch that its run started with, which is greater for a newer run.
    epoch: u64,
    run_id: String,
    joined: Option<StagedUpload>,
    /// Paths within the folder of held files.
    segments: Vec<String>,
}

pub(super) struct RollLog {
    uploads: Uploads,
    folder: PathBuf,
    /// The epoch that this run started with.
    epoch: u64,
    cx: SinkContext,
    /// The number of the newest roll that this run knows of.
    last: u64,
}

impl RollLog {
    /// It cannot roll before [`Self::take_over`].
    pub fn new(uploads: &Uploads, cx: &SinkContext, epoch: u64) -> Self {
        let folder = uploads.output.staging().join("rolls").join(&cx.query_id);
        Self { uploads: uploads.clone(), folder, epoch, cx: cx.clone(), last: 0 }
    }

    pub fn numbers(&self) -> Result<Vec<u64>> {
        let names = self.uploads.bucket.names(&self.folder)?;
        Ok(names.iter().filter_map(|name| name.parse().ok()).collect())
    }

    fn url(&self, number: u64) -> PathBuf {
        self.folder.join(number.to_string())
    }

    /// Old rolls are deleted, so having written or read one does not show that it is the newest.
    fn is_newest(&self, number: u64) -> Result<bool> {
        Ok(self.numbers()?.into_iter().all(|other| other <= number))
    }

    fn fenced(&self) -> Error {
        let message = format!("another run has taken over {}", self.uploads.output.path.display());
        Error::new(ErrorKind::Fenced, message)
    }

    pub fn take_over(&mut self) -> Result<()> {
        let bucket = self.uploads.bucket.clone();
        bucket.check_create(&self.uploads.output.staging().join(".probe"))?;
        // Each further round means that an older run has rolled, and its next commit ends it.
        loop {
            let numbers = self.numbers()?;
            if let Some(&newest) = numbers.iter().max() {
                let bytes = bucket.read(&self.url(newest))?;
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
                return numbers.iter().try_for_each(|number| bucket.remove(&self.url(*number)));
            }
        }
    }

    /// Commits and finishes the next roll, unless another run has.
    fn commit(&mut self, joined: Option<StagedUpload>, segments: Vec<String>) -> Result<bool> {
        let roll = Roll { epoch: self.epoch, run_id: self.cx.run_id.clone(), joined, segments };
        let (bucket, url) = (&self.uploads.bucket, self.url(self.last + 1));
        let body = encode(&roll).into_bytes();
        // A create that is retried can collide with its own first try.
        let is_ours = bucket.create(&url, &[&body])? || bucket.read(&url)? == Some(body);
        if !is_ours || !self.is_newest(self.last + 1)? {
            return Ok(false);
        }
        self.finish(&roll, false)?;
        bucket.remove(&self.url(self.last))?;
        self.last += 1;
        Ok(true)
    }

    fn finish(&self, roll: &Roll, is_repeat: bool) -> Result<()> {
        let Uploads { bucket, output } = &self.uploads;
        roll.joined.iter().try_for_each(|joined| self.uploads.publish(joined, is_repeat))?;
        side_by_side(&roll.segments, |path| bucket.remove(&output.held().join(path))).map(drop)
    }

    pub fn roll(&mut self, partition: &Path, upto: Upto) -> Result<Rolled> {
        let output = self.uploads.output.clone();
        let (segments, held) = (Segment::all_in(&output, partition)?, output.held());
        gather(&segments, output.options.roll_at_bytes, upto, |some| {
            let joined = match self.stage(partition, some) {
                // A newer run has taken the segments.
                Err(_) if self.is_newest(self.last).is_ok_and(|is| !is) => Err(self.fenced()),
                joined => joined,
            };
            let paths = some.iter().filter_map(|segment| segment.path.strip_prefix(&held).ok());
            let paths = paths.map(|path| path.to_string_lossy().into_owned()).collect();
            if self.commit(Some(joined?), paths)? { Ok(()) } else { Err(self.fenced()) }
        })
    }

    /// Joins on a disk, so that a format has one way of joining its files wherever they are.
    fn stage(&self, partition: &Path, segments: &[Segment]) -> Result<StagedUpload> {
        let (Uploads { bucket, output }, spool) = (&self.uploads, Spool::new(&self.cx)?);
        let copies = side_by_side(segments, |segment| {
            let mut copy = segment.clone();
            let object = copy.object.take().expect("a bucket lists each object with its version");
            copy.path = spool.folder().join(&segment.name);
            disk::append(
                &copy.path,
                bucket.handle(&segment.path, object).stream(0, u64::MAX),
                false,
            )?;
            Ok(copy)
        })?;
        let last = copies.last().expect("a file is made of at least one segment");
        let mut joined = last.path.clone();
        if copies.len() > 1 {
            joined = spool.folder().join(".joining");
            write_joined(&*output.format, &copies, &joined)?;
        }
        let name = format!(".{}-{}-roll-{}.tmp", self.epoch, self.cx.run_id, self.last + 1);
        let target = partition.join(&last.name).to_string_lossy().into_owned();
        self.uploads.stage(&StagedFile { name, target }, &joined)
    }
}
