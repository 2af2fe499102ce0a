//! Finds the aggregates of whose complete result only the first rows are written.

use super::kind::Kind;
use super::node::Body;
use super::steps::Plan;
use crate::operator::Ranking;
use crate::shape::OutputMode;

/// With a greater limit, ranking the keys first would cost about what it saves.
const MAX_LIMIT: u64 = 1 << 16;

impl Plan {
    /// The one step that takes a step's rows in complete mode, if nothing else does.
    fn only_taker(&self, step: usize) -> Option<usize> {
        let is_complete = |mode| mode == OutputMode::Complete;
        let consumers = self.steps[step].consumers.iter().map(|(next, _)| *next);
        let mut takers = consumers.filter(|next| is_complete(self.steps[*next].mode));
        let is_written =
            self.sinks.iter().any(|sink| sink.step == Some(step) && is_complete(sink.mode));
        takers.next().filter(|_| !is_written && takers.next().is_none())
    }

    /// How an aggregate's rows are ranked, if in complete mode they go only through stateless steps
    /// to an `order by`, and from there straight to a `limit`.
    pub fn ranking(&self, step: usize) -> Option<Ranking> {
        if self.steps[step].node.kind != Kind::Aggregate {
            return None;
        }
        let later = std::iter::successors(self.only_taker(step), |at| self.only_taker(*at));
        let mut later = later.map(|at| &*self.steps[at].node).filter(|node| !node.is_helper());
        let mut steps = Vec::new();
        let sort = loop {
            let node = later.next()?;
            match &node.body {
                Body::Operator { make, .. } if node.kind == Kind::Map => steps.push(make.clone()),
                _ => break node,
            }
        };
        let limit = later.next()?.limit.filter(|limit| *limit <= MAX_LIMIT)?;
        Some(Ranking { steps, board: sort.board.clone()?, limit: limit as usize })
    }
}
