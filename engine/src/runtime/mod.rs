//! The workers. This is the only module that knows timely.
//!
//! A query's thread opens and closes numbered *ticks*. In a tick each worker reads the splits that
//! it was given and pushes their chunks through its own instance of the plan. The plan is cut into
//! *levels* at its exchanges, and a level closes a tick once timely says that no worker can still
//! send it anything for that tick. A worker reports a tick when its last level has closed it.
//!
//! Timely's queues are unbounded. What bounds memory is that a tick holds a few MiB of input for
//! each worker, and that only a few ticks are unreported at a time. Sinks write on the worker's
//! thread, so a slow sink holds back the reports, and with them the sources.
//!
//! In a cluster, workers are numbered through all processes. Process 0 is the *leader*: only its
//! query thread commands them. The other processes are *followers*.
//!
//! | Part | File | Holds |
//! | --- | --- | --- |
//! | What `execution` sees | `handle` | [`Runtime`], which starts the workers and sends them commands |
//! | | `job` | [`Job`]: the plan, settings and sinks that all threads of a run share |
//! | | `messages`, `tick`, `report` | What is sent to the workers, and what comes back |
//! | One worker | `worker` | Its loop |
//! | | `readers` | Its open splits |
//! | | `graph` | The way of a chunk from step to step, and the closing of a tick |
//! | | `operators` | Its operators, and the loading and saving of their state |
//! | | `budget` | When that state spills to disk |
//! | | `writers`, `bad_rows` | Its sinks' writers, and the policy for rows that were refused |
//! | | `exchange` | The timely dataflow that moves chunks to other workers |
//! | A cluster | `leader`, `follower` | The two ends that make remote workers look local |
//! | | `leader_store` | The way of a follower to a checkpoint that only the leader has |
//! | | `tables` | The way of a lookup table to the followers |
//! | | `wire`, `pipe` | The messages between them, and the socket that timely is given |

mod bad_rows;
mod budget;
mod exchange;
mod follower;
mod graph;
mod handle;
mod job;
mod leader;
mod leader_store;
mod messages;
mod operators;
mod pipe;
mod readers;
mod report;
mod tables;
mod tick;
mod wire;
mod worker;
mod writers;

pub(crate) use handle::Runtime;
pub(crate) use job::{Delivery, Job, OnBadRow, SinkBinding};
pub(crate) use leader::Followers;
pub(crate) use leader_store::LeaderStore;
pub(crate) use messages::{
    Command, EventSender, Notice, Request, RuntimeEvent, Seen, Staged, StagingTask,
};
pub(crate) use operators::{save_tables, setup};
pub(crate) use report::{EpochOutput, ReadProgress, Report, RowCounts, StagedWriter, StateSummary};
pub(crate) use tables::TableSender;
pub(crate) use tick::{
    Assignment, Holds, LookupTable, LookupTables, StepWatermarks, Tick, TickEnd,
};
pub(crate) use wire::{Opening, RunIds};
