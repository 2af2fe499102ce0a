//! What a writer has been told, without its types, and the checks that only run-time values allow.

use std::panic::Location;
use std::sync::Arc;
use std::time::Duration;

use penstock_core::error::{Error, ErrorKind, Result, refused};
use penstock_core::plan::{Node, Output, Plan};
use penstock_core::row::Row;
use penstock_core::shape::{Execution, OutputMode};

use crate::connectors::{MemorySink, NamedSink, Registry, SinkRequest};
use crate::execution::{QuerySpec, check_resumable};
use crate::options::Options;
use crate::query::StreamingQuery;
use crate::session_state::SessionState;
use crate::storage::{self, Store};
use crate::trigger::Schedule;

/// A query's name, and the rows that it writes to `format("memory")`.
type NamedTable = (String, MemorySink<Row>);
/// Why a dataset cannot be written in a mode, if it cannot. It stands for the dataset's type.
type ModeRefusal = fn(OutputMode) -> Option<&'static str>;

/// Where an output goes.
pub(super) enum Target {
    Unset,
    Typed(Arc<Output>),
    /// A format that is chosen by its name.
    Named {
        format: String,
        /// Finds the format, and makes its sink for the dataset's row type.
        make: fn(&Registry, &str, SinkRequest<'_>) -> Result<NamedSink>,
        /// The dataset as `Row`s, for a format that takes only those.
        as_rows: Arc<Node>,
    },
}

/// A dataset, and how it is to be written.
pub(super) struct OutputDraft {
    pub node: Arc<Node>,
    pub mode: OutputMode,
    pub refusal: ModeRefusal,
    pub target: Target,
    /// The names given to `output_was`.
    pub was: Vec<String>,
}

/// Most fields are described at the methods of `DataStreamWriter` that set them.
pub(super) struct Draft {
    session: Arc<SessionState>,
    /// The first is the writer's own dataset, and the others come from `also`.
    pub outputs: Vec<OutputDraft>,
    pub execution: Execution,
    pub schedule: Schedule,
    pub name: Option<String>,
    pub options: Options,
    pub partition_by: Vec<String>,
    /// An error waits here for `start`, since the method that caused it cannot return one.
    pub store: Option<Result<Arc<dyn Store>>>,
    pub dead_letters: Option<Arc<Output>>,
    /// The trigger has `then_drain`, and never ends.
    pub endless_drain: bool,
    pub skip_bad_rows: bool,
    pub max_bad_share: Option<f64>,
    pub require_bounded_state: bool,
    pub drop_unclaimed_state: bool,
    pub resume_after_drain: bool,
}

/// Fails if there is a reason to.
fn refuse(reason: Option<impl std::fmt::Display>) -> Result<()> {
    reason.map_or(Ok(()), |reason| Err(Error::new(ErrorKind::Query, reason)))
}

impl Draft {
    pub fn new(session: Arc<SessionState>, node: Arc<Node>, refusal: ModeRefusal) -> Box<Self> {
        Box::new(Self {
            session,
            outputs: vec![OutputDraft {
                node,
                mode: OutputMode::Append,
                refusal,
                target: Target::Unset,
                was: Vec::new(),
            }],
            execution: Execution::MicroBatch,
            schedule: Schedule::Every(Duration::ZERO),
            name: None,
            options: Options::default(),
            partition_by: Vec::new(),
            store: None,
            dead_letters: None,
            endless_drain: false,
            skip_bad_rows: false,
            max_bad_share: None,
            require_bounded_state: false,
            drop_unclaimed_state: false,
            resume_after_drain: false,
        })
    }

    /// Puts the checkpoint at a path or URL.
    pub fn locate(&mut self, folder: &std::path::Path) {
        let settings = self.session.settings.lock().clone();
        self.store = Some(storage::at(folder, &settings));
    }

    pub fn start(
        self,
        call_site: &'static Location<'static>,
    ) -> Result<impl Future<Output = Result<StreamingQuery>> + use<>> {
        let session = self.session.clone();
        let (spec, table) = self.checked()?;
        let manager = session.manager.clone();
        manager.start_query(spec, call_site, Box::new(move || session.tables.lock().extend(table)))
    }

    pub fn check_resumable(self) -> Result<()> {
        check_resumable(self.checked()?.0)
    }

    /// The query, and the session's table that it fills.
    fn checked(mut self) -> Result<(QuerySpec, Option<NamedTable>)> {
        self.name = self.name.take().or(self.options.remove("query_name"));
        let folder = self.options.remove("checkpoint_location");
        if let (None, Some(folder)) = (&self.store, folder) {
            self.locate(folder.as_ref());
        }
        let endless =
            "`then_drain` needs `once` or `available_now`: call `drain()` on the query instead";
        refuse(self.endless_drain.then_some(endless))?;
        let (settings, registry) =
            (self.session.settings.lock().clone(), self.session.registry.lock().clone());

        let (mut plan, mut table) = (Plan::default(), None);
        for (at, OutputDraft { node, mode, refusal, target, was }) in
            self.outputs.iter().enumerate()
        {
            refuse(refusal(*mode))?;
            let mut node = node;
            let output = match target {
                Target::Unset => unreachable!("a writer with no sink does not compile"),
                Target::Typed(output) if at > 0 => output.clone(),
                Target::Typed(output) => {
                    self.options.clone().resolve(
                        None,
                        &[],
                        "a typed sink, which has methods instead",
                    )?;
                    let misplaced =
                        "`partition_by` is for the file formats; a typed `Files` sink has its own";
                    refuse((!self.partition_by.is_empty()).then_some(misplaced))?;
                    output.clone()
                }
                Target::Named { format, make, as_rows } => {
                    let (options, partition_by) = (self.options.clone(), &self.partition_by[..]);
                    let request = SinkRequest {
                        options,
                        partition_by,
                        settings: &settings,
                        query_name: self.name.as_deref(),
                    };
                    let named = make(&registry, format, request)?;
                    (table, node) = (named.table, if named.takes_rows { as_rows } else { node });
                    Arc::new(named.output)
                }
            };
            plan.add_output(node, *mode, Some(output));
            plan.sinks.last_mut().expect("it was just added").was.clone_from(was);
        }
        if let Some(output) = self.dead_letters.take() {
            plan.add_dead_letters(output);
        }
        plan.check()?;
        for sink in &plan.sinks {
            refuse(
                sink.output.as_ref().and_then(|output| (output.refusal)(sink.mode, self.execution)),
            )?;
        }
        let has_state = plan.steps.iter().any(|step| step.node.exchange.is_some());
        let needs_state = "the continuous trigger cannot keep the rows of a sink that has a key: use `Trigger::real_time`";
        refuse((self.execution == Execution::Continuous && has_state).then_some(needs_state))?;
        let unbounded = plan.unbounded().find(|_| self.require_bounded_state);
        refuse(
            unbounded.map(|step| {
                format!("this query's state can grow for ever, in step `{}`", step.name)
            }),
        )?;

        let spec = QuerySpec {
            name: self.name,
            plan: Arc::new(plan),
            settings,
            execution: self.execution,
            schedule: self.schedule,
            store: self.store.transpose()?,
            skip_bad_rows: self.skip_bad_rows,
            max_bad_share: self.max_bad_share.map(checked_share).transpose()?,
            drop_unclaimed_state: self.drop_unclaimed_state,
            resume_after_drain: self.resume_after_drain,
        };
        Ok((spec, table))
    }
}

fn checked_share(share: f64) -> Result<f64> {
    (0.0..=1.0).contains(&share).then_some(share).ok_or_else(|| {
        refused(format!("`max_bad_share` must lie between 0 and 1, as 0.01 does, but is {share}"))
    })
}
