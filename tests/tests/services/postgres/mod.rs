//! The Postgres sink and tables. `psql` is the independent client that checks them.

mod capture;
mod changes;
mod checks;
mod connections;
pub mod database;
mod formats;
mod ownership;
mod pooler;
mod recovery;
mod rejections;
mod relay;
mod rig;
mod rows;
mod tables;
mod types;
mod values;
mod writes;
