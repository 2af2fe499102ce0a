//! The query's own thread. It decides what is read and when it is committed, and the workers of
//! [`runtime`](crate::runtime) do the reading and computing. No step is run here.
//!
//! # Words
//!
//! | Word | Means |
//! | --- | --- |
//! | Run | A query's life from one recovery to its end. A query has a second run only if it rejoins its cluster |
//! | Split | A piece of one partition of a source, which one worker reads. An *endless* one has no end |
//! | Tick | What the workers are told to do at a time. It is *opened* with its splits and watermarks, *closed*, and *reported* once every worker has finished it |
//! | Batch | The ticks after which results leave, timers fire and state is evicted. They run with one watermark, unless the batch is large |
//! | A source's batch | The splits that its planner offers at one time. |
//! | Epoch | The batches that commit together. Users know it by Spark's word: its `batch_id`, and a commit's `batches`, count the epochs that ran ticks |
//! | Stop, drain | Both commit what has been read and end the query, though a stop gives that up if a server is down. A drain first reads all input, and closes every window |
//! | Catch-up request | A call of `process_all_available`. It is answered once all input is committed |
//!
//! The trigger chooses one of two *executions*. In `micro_batch` an epoch is one batch of several
//! ticks. In `continuous` a tick is always open, each tick is a batch, and an interval's ticks are an epoch.
//!
//! # The way of an epoch
//!
//! 1. `sources` plans splits, `peek` finds how early the unread input is, and `splits` assigns them to workers and ticks.
//! 2. `ticks` opens and closes the ticks, and adds up the workers' reports.
//! 3. `run` gives each part of a report to its owner: event times to `watermarks`, read positions
//!    to `sources`, and changed state and staged output to `commits`.
//! 4. Once the epoch's last tick is reported, `commits` hands all that, with the sources' offsets, to
//!    `commit_thread`. That has `staging` make it durable, writes the commit, and has the sinks publish.
//!    The next epoch runs meanwhile, but does not commit until this one is done.
//! 5. `sources` acknowledges the input, and `status` reports the progress.
//!
//! The thread sleeps in one place, its `mailbox`. Workers, the commit thread, sources and the
//! query's handles all wake it there.
//!
//! # The other files
//!
//! | For | Files |
//! | --- | --- |
//! | Starting and ending | `lifecycle` is the thread's main function. `definition` takes the sinks from the plan. `start` makes a run, with `lock`, `recovery` and `restore` |
//! | The query's handles | `control` is what they share with the thread. `delay` and `progress` word what they are shown |
//! | Joins with tables | `lookup_tables` loads them, with `collect`, which runs a plan once and has no checkpoint |
//! | Clusters | Process 0, the *leader*, does all of the above, and also has `follower_requests`. The others run `follower`, with `restore` and `staging` for their own workers. `sharing` checks that all see the same files |

mod bad_share;
mod collect;
mod commit_thread;
mod commits;
mod continuous;
mod control;
mod definition;
mod delay;
mod follower;
mod follower_requests;
mod lifecycle;
mod lock;
mod lookup_tables;
mod mailbox;
mod micro_batch;
mod peek;
mod progress;
mod recovery;
mod restore;
mod run;
mod sharing;
mod sources;
mod splits;
mod staging;
mod start;
mod status;
mod ticks;
mod watermarks;

pub(crate) use collect::collect;
pub(crate) use control::{Completion, Control};
pub(crate) use definition::QuerySpec;
pub(crate) use lifecycle::StreamExecution;
pub(crate) use recovery::check_resumable;
