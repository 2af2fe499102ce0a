//! A progress bar on standard error, for as long as a query works through a backlog.
//!
//! A source says only how much is left, after each batch and in a unit of its own. So what is done
//! is the sum of the falls in that figure, and several sources count by their fractions.

use std::collections::HashMap;
use std::io::IsTerminal;

use indicatif::{HumanCount, ProgressBar, ProgressStyle};
use parking_lot::Mutex;

use super::{Progress, QueryEvent};
use crate::terminal::bars;

const LENGTH: u64 = 10_000;
const TEMPLATE: &str = "{prefix:.bold} [{wide_bar:.cyan/blue}] {percent:>3}% {msg}, {eta} left";

#[derive(Default)]
struct Backlog {
    /// The sources that have had a backlog, by name.
    sources: HashMap<String, SourceBacklog>,
    /// How many rows have been read.
    rows: u64,
}

/// In the source's own unit.
struct SourceBacklog {
    done: u64,
    left: u64,
}

impl Backlog {
    /// Takes in a batch, and gives the fraction that is done unless the query has caught up.
    fn after(&mut self, batch: &Progress) -> Option<f64> {
        for source in &batch.sources {
            let Some(lag) = source.lag else { continue };
            match self.sources.get_mut(&source.name) {
                Some(backlog) => {
                    backlog.done += backlog.left.saturating_sub(lag);
                    backlog.left = lag;
                }
                // A live source is always a little behind, which is no backlog.
                None if lag > source.num_input_rows => {
                    self.sources.insert(source.name.clone(), SourceBacklog { done: 0, left: lag });
                }
                None => {}
            }
        }
        self.rows += batch.num_input_rows;
        if self.sources.values().all(|source| source.left == 0) {
            return None;
        }
        let fraction = |&SourceBacklog { done, left }: &SourceBacklog| {
            done as f64 / (done as f64 + left as f64)
        };
        Some(self.sources.values().map(fraction).sum::<f64>() / self.sources.len() as f64)
    }
}

/// One query's bar.
#[derive(Default)]
pub(super) struct BacklogBar(Mutex<BarState>);

#[derive(Default)]
struct BarState {
    backlog: Backlog,
    /// `None` while there is no backlog.
    bar: Option<ProgressBar>,
}

impl BacklogBar {
    pub fn if_on_terminal() -> Option<Self> {
        std::io::stderr().is_terminal().then(Self::default)
    }

    /// Takes the bars off the screen until the next [`Self::show`], so that listeners can print.
    pub fn hide(&self) {
        if self.0.lock().bar.is_some() {
            let _ = bars().clear();
        }
    }

    pub fn show(&self, event: &QueryEvent) {
        let BarState { backlog, bar } = &mut *self.0.lock();
        if let QueryEvent::Progress(batch) = event
            && let Some(fraction) = backlog.after(batch)
        {
            let bar = bar.get_or_insert_with(|| new_bar(batch.name.as_deref()));
            bar.set_message(format!("{} rows read", HumanCount(backlog.rows)));
            bar.set_position((fraction * LENGTH as f64) as u64);
            bar.force_draw();
        } else {
            *backlog = Backlog::default();
            bar.take().inspect(|bar| bar.finish_and_clear());
        }
    }
}

fn new_bar(name: Option<&str>) -> ProgressBar {
    // A name must not drive the terminal.
    let name = name.unwrap_or("backlog").replace(char::is_control, " ");
    let style = ProgressStyle::with_template(TEMPLATE).expect("the template is valid");
    let bar = bars().add(ProgressBar::new(LENGTH));
    bar.with_style(style.progress_chars("=> ")).with_prefix(name)
}

#[cfg(test)]
mod tests {
    use penstock_core::connector::Offset;

    use super::*;
    use crate::monitor::SourceProgress;

    /// A batch in which each source read ten rows, and was left with this lag.
    fn batch(lags: &[Option<u64>]) -> Progress {
        let source = |(at, lag): (usize, &Option<u64>)| SourceProgress {
            name: format!("source-{at}"),
            description: String::new(),
            start_offset: Offset::default(),
            end_offset: Offset::default(),
            num_input_rows: 10,
            lag: *lag,
            lag_unit: None,
        };
        Progress { sources: lags.iter().enumerate().map(source).collect(), ..Progress::default() }
    }

    #[test]
    fn a_backlog_that_grows_keeps_what_was_done() {
        let mut backlog = Backlog::default();
        let fractions = [100, 50, 150, 50, 0].map(|lag| backlog.after(&batch(&[Some(lag)])));
        assert_eq!(fractions, [Some(0.0), Some(0.5), Some(0.25), Some(0.75), None]);
    }

    #[test]
    fn sources_count_by_their_fractions_whatever_their_units() {
        let mut backlog = Backlog::default();
        backlog.after(&batch(&[Some(1 << 30), Some(100), None]));
        assert_eq!(backlog.after(&batch(&[Some(1 << 29), Some(0), None])), Some(0.75));
    }

    #[test]
    fn less_than_a_batch_is_no_backlog() {
        assert_eq!(Backlog::default().after(&batch(&[Some(10), None])), None);
    }
}
