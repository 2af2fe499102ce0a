//! The sink. Rows are in the table once, whatever fails, and whoever else writes to it.
//!
//! Each worker's `writer` leaves files in the sink's `staging` folder, and the query's commit names
//! them. The `appender` then puts them among the table's files and commits them to its log, with the
//! epoch as the version of a transaction id. A commit of the log succeeds only on top of the version
//! that it was checked against, so no epoch is added twice. Staged files are deleted only after that.

mod appender;
mod checkpoints;
mod encoder;
mod features;
mod fit;
mod layout;
mod placing;
mod staged;
mod staging;
mod writer;
