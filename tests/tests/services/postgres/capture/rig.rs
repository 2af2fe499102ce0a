//! A database, and a query that keeps a view of its table `items`.

use std::ops::Deref;

use penstock::connectors::postgres::Postgres;
use penstock::prelude::*;
use penstock::{Result, StreamingQuery};
use tempfile::TempDir;

use crate::postgres::database::{Database, eventually};
use crate::postgres::rig::Item;

pub const ITEMS: &str =
    "CREATE TABLE items (id bigint PRIMARY KEY, name text); INSERT INTO items VALUES (1, 'a')";

/// A database with a checkpoint folder. Its slots go when this does.
pub struct Followed {
    db: Database,
    pub checkpoint: TempDir,
    pub session: Session,
    pub view: View<Item, Item>,
}

impl Followed {
    pub fn new(setup: &str) -> Self {
        let session = Session::builder().workers(2).build().unwrap();
        let (db, checkpoint) = (Database::new(setup), tempfile::tempdir().unwrap());
        Self { db, checkpoint, session, view: View::new(Item::clone) }
    }

    pub fn start(&self) -> Result<StreamingQuery> {
        self.start_at(&self.postgres())
    }

    pub fn start_at(&self, server: &Postgres) -> Result<StreamingQuery> {
        let items = self.session.read_stream().source(server.changes("items")).load::<Item>()?;
        let writer = items.write_stream().output_mode(Changes).sink(self.view.clone());
        writer.checkpoint_location(self.checkpoint.path()).start()
    }

    /// Runs `sql`, and checks that the view then equals the table.
    #[track_caller]
    pub fn check_after(&self, query: &StreamingQuery, sql: &str) {
        self.sql(sql);
        query.process_all_available().unwrap();
        let mut rows = self.view.rows();
        rows.sort_by_key(|item| item.id);
        let rows = Vec::from_iter(rows.iter().map(|Item { id, name }| format!("{id}|{name}")));
        let expected = self.sql("SELECT id, name::text FROM items ORDER BY id");
        assert!(
            rows.join("\n") == expected,
            "after {sql}: {:.300}\nis not {expected:.300}",
            rows.join("\n")
        );
    }

    /// A run that reads what there is.
    pub fn run(&self) {
        let query = self.start().unwrap();
        self.check_after(&query, "SELECT");
        query.stop().unwrap();
    }

    /// The value of `column` for each of the database's slots.
    pub fn slots(&self, column: &str) -> String {
        self.sql(&format!(
            "SELECT {column} FROM pg_replication_slots WHERE database = current_database()"
        ))
    }

    pub fn drop_slots(&self) {
        eventually("the slots are let go", || !self.slots("active").contains('t'));
        self.slots("pg_drop_replication_slot(slot_name)");
    }
}

impl Deref for Followed {
    type Target = Database;

    fn deref(&self) -> &Database {
        &self.db
    }
}

impl Drop for Followed {
    fn drop(&mut self) {
        self.session.streams().active().iter().for_each(|query| drop(query.stop()));
        self.drop_slots();
    }
}
