//! `join .. as of`: each left row, with the version of the right side that held at its time.

mod run;
mod table;
mod versions;

pub(crate) use run::AsOf;
pub(crate) use table::{AsOfTable, DateVersions};
