//! A shorter way to write a source, for one that has a single partition and is read by one thread.

use std::time::Duration;

use super::{
    Backlog, Batch, Description, Ledger, Offset, Planner, Read, Reader, RowBuffer, Source,
    SourceContext, Split,
};
use crate::error::{Error, ErrorKind, Result};
use crate::record::Data;

/// A source that one thread reads, by offsets. [`Simple`] makes a [`Source`] of it.
///
/// ```
/// use penstock::connector::{Description, Simple, SimpleSource};
/// use penstock::prelude::*;
///
/// struct Squares;
///
/// impl SimpleSource for Squares {
///     type Row = u64;
///     type Offset = u64;
///
///     fn latest_offset(&mut self) -> penstock::Result<Option<u64>> {
///         Ok(Some(4))
///     }
///
///     fn get_batch(&mut self, start: Option<&u64>, end: &u64) -> penstock::Result<Vec<u64>> {
///         Ok((*start.unwrap_or(&0)..*end).map(|n| n * n).collect())
///     }
/// }
///
/// let squares = Simple::new(Description::new("squares", ""), |_| Ok(Squares));
/// assert_eq!(Session::new()?.read().source(squares).load()?.collect()?, [0, 1, 4, 9]);
/// # Ok::<(), penstock::Error>(())
/// ```
pub trait SimpleSource: Send + 'static {
    /// The rows.
    type Row: Data;
    /// A position in the source. It is saved in the checkpoint as JSON.
    type Offset: Data + PartialEq;

    /// The end of the input so far, or `None` if there has been none.
    fn latest_offset(&mut self) -> Result<Option<Self::Offset>>;

    /// Whether the last [`SimpleSource::latest_offset`] stopped short to keep its batch small.
    /// `available_now`, `once`, `drain` and `collect` go on for as long as it did.
    fn has_more(&self) -> bool {
        false
    }

    /// The rows after `start`, or from the beginning, up to `end`.
    fn get_batch(
        &mut self,
        start: Option<&Self::Offset>,
        end: &Self::Offset,
    ) -> Result<Vec<Self::Row>>;

    /// The rows up to `end` are committed and will not be asked for again.
    fn commit(&mut self, end: &Self::Offset) -> Result<()> {
        let _ = end;
        Ok(())
    }

    /// See [`Planner::poll_after`].
    fn poll_after(&self) -> Option<Duration> {
        Some(Duration::from_millis(100))
    }
}

type Bind<S> = Box<dyn Fn(&SourceContext) -> Result<S> + Send + Sync>;

/// The adapter from a [`SimpleSource`] to a [`Source`] of one partition.
pub struct Simple<S> {
    description: Description,
    bind: Bind<S>,
}

opaque_debug!(Simple<S>);

impl<S: SimpleSource> Simple<S> {
    /// `bind` makes the source at the start of each run.
    pub fn new(
        description: Description,
        bind: impl Fn(&SourceContext) -> Result<S> + Send + Sync + 'static,
    ) -> Self {
        Self { description, bind: Box::new(bind) }
    }
}

impl<S: SimpleSource> Source<S::Row> for Simple<S> {
    fn describe(&self) -> Description {
        self.description.clone()
    }

    fn planner(&self, cx: &SourceContext) -> Result<Box<dyn Planner>> {
        let offset = cx.start::<Option<S::Offset>>()?.flatten();
        Ok(Box::new(SimplePlanner {
            source: (self.bind)(cx)?,
            offset,
            end: End::Latest,
            cx: cx.clone(),
        }))
    }

    fn open(&self, split: &Split, _: &super::ReadContext<'_>) -> Result<Box<dyn Reader<S::Row>>> {
        let foreign = || Error::new(ErrorKind::User, "this split is not of this source");
        Ok(Box::new(InlineRows((0..).zip(split.take_rows().ok_or_else(foreign)?))))
    }

    fn locate(&self, split: &Split, position: u64) -> String {
        let row = split.spec::<u64>().unwrap_or(0) + position + 1;
        format!("{}, row {row} of its batch", self.description)
    }
}

struct SimplePlanner<S: SimpleSource> {
    source: S,
    /// The end of the last batch, or `None` before the first.
    offset: Option<S::Offset>,
    end: End<S::Offset>,
    cx: SourceContext,
}

/// How far the next batch reaches.
enum End<O> {
    /// To the source's latest offset.
    Latest,
    /// To what was its latest offset at [`Planner::freeze`]. `None` if it had no input then.
    Frozen(Option<O>),
}

impl<S: SimpleSource> Planner for SimplePlanner<S> {
    fn plan(&mut self, _: &mut Ledger) -> Result<Option<Batch>> {
        const SPLIT_ROWS: usize = 16 * 1024;
        // A source may give up rows when it is asked, so it is asked only when they can be run.
        // One that always has more would keep `once` planning for ever, so a stop ends that.
        let is_used_up = matches!(&self.end, End::Frozen(end) if *end == self.offset);
        if is_used_up && self.source.has_more() && !self.cx.is_stopping() {
            self.end = End::Frozen(self.source.latest_offset()?);
        }
        let end = match &self.end {
            End::Latest => self.source.latest_offset()?,
            End::Frozen(end) => end.clone(),
        };
        let Some(end) = end.filter(|end| Some(end) != self.offset.as_ref()) else {
            return Ok(None);
        };
        let mut rows = self.source.get_batch(self.offset.as_ref(), &end)?.into_iter();
        self.offset = Some(end);
        let firsts = (0..rows.len() as u64).step_by(SPLIT_ROWS);
        let splits = firsts.map(|n| Split::of_rows(rows.by_ref().take(SPLIT_ROWS).collect(), n));
        Ok(Some(Batch::new(splits.collect::<Result<_>>()?, Backlog::None)))
    }

    fn offset(&self) -> Result<Offset> {
        Offset::new(&self.offset)
    }

    fn freeze(&mut self, _: &mut Ledger) -> Result<()> {
        self.end = End::Frozen(self.source.latest_offset()?);
        Ok(())
    }

    fn committed(&mut self, offset: &Offset) -> Result<()> {
        offset.read::<Option<S::Offset>>()?.map_or(Ok(()), |end| self.source.commit(&end))
    }

    fn poll_after(&self) -> Option<Duration> {
        self.source.poll_after()
    }
}

/// Reads the rows that a split has brought along, each with its position.
struct InlineRows<T>(std::iter::Zip<std::ops::RangeFrom<u64>, std::vec::IntoIter<T>>);

impl<T: Send> Reader<T> for InlineRows<T> {
    fn read(&mut self, out: &mut RowBuffer<'_, T>) -> Result<Read> {
        while !out.is_full() {
            let Some((position, row)) = self.0.next() else { return Ok(Read::Done) };
            out.push(position, size_of::<T>(), row);
        }
        Ok(Read::More)
    }
}
