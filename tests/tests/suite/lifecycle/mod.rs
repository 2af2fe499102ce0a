//! Triggers, readers, writers and the life of a query.
