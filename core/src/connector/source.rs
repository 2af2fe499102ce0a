//! The two traits that make a source: one for the source itself, and one that plans each run.

use std::time::Duration;

use super::{Batch, Description, Ledger, Offset, ReadContext, Reader, SourceContext, Split};
use crate::error::Result;
use crate::time::Timestamp;

/// A partitioned source of rows, not yet bound to a query.
///
/// Each run of a query makes one [`Planner`], which cuts the unread input into [`Split`]s, and the
/// workers open a [`Reader`] for each split. In a cluster only process 0 has a planner, so a split
/// must say all that its reader needs, or be [placed](Split::placed) with the planner. For a
/// source that one thread can read, a [`SimpleSource`](super::SimpleSource) is less work.
#[diagnostic::on_unimplemented(
    message = "`{Self}` is not a source of `{T}` rows",
    note = "a source of files needs `#[derive(Record)]` on the row type"
)]
pub trait Source<T>: Send + Sync + 'static {
    /// What this source is.
    fn describe(&self) -> Description;

    /// Binds the source to a run. The planner is dropped however the run ends.
    fn planner(&self, cx: &SourceContext) -> Result<Box<dyn Planner>>;

    /// Opens a split that the planner made.
    fn open(&self, split: &Split, cx: &ReadContext<'_>) -> Result<Box<dyn Reader<T>>>;

    /// Names the row at `position` of `split` for a person, as in `in/a.csv, line 3`.
    fn locate(&self, split: &Split, position: u64) -> String {
        format!("partition {}, row {position} of its batch", split.partition())
    }
}

/// Decides what a run reads next. It lives on the query's own thread.
pub trait Planner: Send {
    /// The next batch of about `cx.max_batch_bytes()` at most, or `None` if there is no new input.
    /// The planner's offset moves past the batch at once: if the batch fails, so does the run.
    fn plan(&mut self, ledger: &mut Ledger) -> Result<Option<Batch>>;

    /// Where the next batch will start. It is saved with each commit.
    fn offset(&self) -> Result<Offset>;

    /// What the progress shows of an offset, by default all of it.
    #[doc(hidden)]
    fn shown(&self, offset: &Offset) -> Result<Offset> {
        Ok(offset.clone())
    }

    /// A split of the last batch has been read, and its reader has given this [summary](Reader::summary).
    /// It comes before the batch's offset is asked for.
    #[doc(hidden)]
    fn finished(&mut self, summary: &Offset) -> Result<()> {
        let _ = summary;
        Ok(())
    }

    /// Makes [`Planner::plan`] stop at the input that exists now.
    fn freeze(&mut self, ledger: &mut Ledger) -> Result<()>;

    /// A caller waits for all the input that exists now. A planner that hears of input only after a
    /// while must not find nothing before it has planned that.
    #[doc(hidden)]
    fn catch_up(&mut self) {}

    /// Whether what has been planned ends where no commit may, as within a transaction. [`Planner::plan`]
    /// then gives the batch's next part whenever the last is being read. It may wait some
    /// milliseconds for that, or give `None`.
    #[doc(hidden)]
    fn is_unfinished(&self) -> bool {
        false
    }

    /// Everything before `offset` is committed and will not be asked for again.
    fn committed(&mut self, offset: &Offset) -> Result<()> {
        let _ = offset;
        Ok(())
    }

    /// How soon to ask again after `plan` found nothing. `None` promises to use the context's waker.
    fn poll_after(&self) -> Option<Duration> {
        Some(Duration::from_millis(100))
    }

    /// How much input lies beyond [`Planner::offset`], as far as the source last saw, in a unit of
    /// its own such as records or bytes. It is asked after each batch, and must not wait.
    fn lag(&self) -> Option<u64> {
        None
    }

    /// What [`Planner::lag`] counts, in the plural. The monitor has charts for `bytes` and `records`.
    fn lag_unit(&self) -> Option<&'static str> {
        None
    }

    /// Whether there may be input that the last `plan` could not see yet. Its stream is then not idle.
    #[doc(hidden)]
    fn is_behind(&self) -> bool {
        false
    }

    /// Names input that exists and cannot be read yet, and says why, as in `in/a.gz is cut short`.
    /// It is asked after each `plan`, and must not wait. The query's status shows it, and a drain
    /// fails rather than leave that input behind.
    fn waiting_input(&self) -> Option<String> {
        None
    }

    /// How far the input that waits lets the watermark go. See [`SourceContext::peek`]. It is asked
    /// after each `plan`, and must not wait.
    #[doc(hidden)]
    fn waiting_hold(&self) -> Option<Timestamp> {
        None
    }

    /// The partitions that are [blocked](super::Read::Blocked), and hold the watermark as those with
    /// a backlog do. It is asked after each `plan`, and must not wait.
    #[doc(hidden)]
    fn blocked_partitions(&self) -> Vec<String> {
        Vec::new()
    }

    /// Declares continuous reading: one endless split for each partition, from the current offset.
    /// It is asked again after each epoch, to notice new partitions. A source that gives `None`
    /// is read batch by batch under every trigger.
    fn partitions(&mut self) -> Result<Option<Vec<Split>>> {
        Ok(None)
    }

    /// The reader of an endless split has reached `position`, which [`Planner::offset`] now covers.
    fn reached(&mut self, partition: &str, position: &Offset) -> Result<()> {
        let _ = (partition, position);
        Ok(())
    }
}
