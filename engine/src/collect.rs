//! From a table to its rows.

use penstock_core::chunk::in_order;
use penstock_core::connector::Purpose;
use penstock_core::dataset::{Dataset, node_of};
use penstock_core::error::Result;
use penstock_core::record::Data;
use penstock_core::rules::CanCollect;

use crate::execution::collect;
use crate::session_state::SessionState;

/// Gives a table [`collect`](Collect::collect).
pub trait Collect<T, S>: crate::sealed::Sealed {
    /// Runs the plan as one batch, and gives its rows: in the order of an `order by` if there is
    /// one, and otherwise in an order that does not depend on the number of workers.
    /// A bad row is an error.
    fn collect(self) -> Result<Vec<T>>
    where
        S: CanCollect;
}

impl<T, S> crate::sealed::Sealed for Dataset<T, S> {}

impl<T: Data, S> Collect<T, S> for Dataset<T, S> {
    fn collect(self) -> Result<Vec<T>> {
        let settings = SessionState::of(&self).settings.lock().clone();
        collect(node_of(&self), &settings, Purpose::Table).map(in_order)
    }
}
