//! Following tables. `psql` gives the answers that a query must have.

mod as_of;
mod breaks;
mod checks;
mod golden;
mod ledger;
mod migrations;
mod model;
mod rig;
mod slots;
mod tables;
