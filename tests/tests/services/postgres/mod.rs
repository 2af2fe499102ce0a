//! The Postgres sink and tables.
