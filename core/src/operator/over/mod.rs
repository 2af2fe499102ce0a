//! `over`: each row, with aggregates of the rows of its key that lead up to it.

mod frame;
mod run;

pub(crate) use run::RunOver;
