//! Notices that the catalog has changed, before a transaction that follows the change is passed on.
//!
//! The log says nothing of a partition that is dropped, or of a table that is rewritten. So a transaction
//! waits until one short query has been run in a snapshot that sees it. One such query serves all that
//! have committed by then, so a backlog needs just one.

use std::time::{Duration, Instant};

use penstock_core::time::millis;
use tokio_postgres::types::{Oid, Type};

use super::pgoutput::malformed;
use super::table::Table;
use crate::connectors::postgres::connection::Connection;
use crate::connectors::postgres::failure::Attempt;

/// The versions of the catalog's rows about some objects. Adding or dropping a partition or an index
/// need not change its table's own row.
const VERSIONS: &str = "SELECT pg_current_snapshot()::text, concat( \
    ARRAY(SELECT xmin FROM pg_class WHERE oid = ANY ($1)), \
    ARRAY(SELECT xmin FROM pg_inherits WHERE inhparent = ANY ($1)), \
    ARRAY(SELECT xmin FROM pg_index WHERE indrelid = ANY ($1)), \
    ARRAY(SELECT xmin FROM pg_attribute WHERE attrelid = ANY ($1) AND attnum > 0), \
    ARRAY(SELECT xmin FROM pg_enum WHERE enumtypid = ANY ($1)))";

/// The pause after a query is this many times as long as the query, within these bounds. That keeps
/// the server's work for it small at any rate of transactions.
const PAUSE_PER_QUERY: u32 = 4;
const PAUSES: (Duration, Duration) = (millis(5), millis(100));

/// The transactions that a query could not see, by the low half of their ids, as the log has them.
struct Snapshot {
    /// This one and all after it.
    first_unseen: u32,
    running: Vec<u32>,
}

impl Snapshot {
    /// Reads `xmin:xmax:running,running`.
    fn parse(text: &str) -> Option<Self> {
        let ids = text.split([':', ',']).skip(1).filter(|id| !id.is_empty());
        let mut ids = ids.map(|id| id.parse::<u64>().ok().map(|id| id as u32));
        Some(Self { first_unseen: ids.next()??, running: ids.collect::<Option<_>>()? })
    }

    /// Ids wrap around, and no two that are in use are half their range apart.
    fn sees(&self, transaction: u32) -> bool {
        transaction.wrapping_sub(self.first_unseen).cast_signed() < 0
            && !self.running.contains(&transaction)
    }
}

pub(super) struct CatalogWatch {
    objects: Vec<Oid>,
    /// What the last query has found.
    last: Option<(Snapshot, String)>,
    next_query: Instant,
}

impl CatalogWatch {
    pub fn of(tables: &[Table]) -> Self {
        let objects = tables.iter().flat_map(|table| &table.objects).copied().collect();
        Self { objects, last: None, next_query: Instant::now() }
    }

    /// Whether the last query has seen what this transaction has done.
    pub fn has_seen(&self, transaction: u32) -> bool {
        self.last.as_ref().is_some_and(|(snapshot, _)| snapshot.sees(transaction))
    }

    /// Runs the query, and says whether anything may have changed since the last.
    pub fn look(&mut self, db: &Connection) -> Attempt<bool> {
        std::thread::sleep(self.next_query.saturating_duration_since(Instant::now()));
        let started = Instant::now();
        let found = &db.query(VERSIONS, &[(&self.objects, Type::OID_ARRAY)])?[0];
        self.next_query =
            Instant::now() + (started.elapsed() * PAUSE_PER_QUERY).clamp(PAUSES.0, PAUSES.1);
        let (snapshot, versions) =
            (Snapshot::parse(found.get(0)).ok_or_else(malformed)?, found.get::<_, &str>(1));
        let before = self.last.replace((snapshot, versions.to_owned()));
        Ok(before.is_none_or(|(_, before)| before != versions))
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::fuzz::fuzz_text;

    #[test]
    fn fuzz_snapshots() {
        fuzz_text(&["7:7:", "4294967290:4294967300:4294967290,4294967299"], |text| {
            let Some(snapshot) = Snapshot::parse(text) else { return false };
            assert!(
                !snapshot
                    .running
                    .iter()
                    .chain([&snapshot.first_unseen])
                    .any(|id| snapshot.sees(*id))
            );
            true
        });
    }

    #[test]
    fn a_snapshot_sees_the_transactions_that_had_ended_also_where_ids_wrap_around() {
        let snapshot = Snapshot::parse("4294967290:4294967300:4294967290,4294967299").unwrap();
        let seen =
            [4_294_967_289, 4_294_967_290, 4_294_967_291, 2, 3, 4, 5].map(|id| snapshot.sees(id));
        assert_eq!(seen, [true, false, true, true, false, false, false]);
        assert!(Snapshot::parse("7:7:").unwrap().sees(6));
    }
}
