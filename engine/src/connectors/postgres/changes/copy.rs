//! Copies the leaves that are not current, from one snapshot.

use tokio_postgres::types::{Oid, Type};

use super::feed::Feed;
use super::pgoutput::{Lsn, malformed};
use super::queue::{Boundary, Trouble};
use super::rows::{Editor, clear};
use super::socket::READ_TIMEOUT;
use super::table::{Column, Table};
use super::tuple::Tuple;
use super::{login, slot, stream};
use crate::connectors::postgres::connection::Connection;
use crate::connectors::postgres::failure::{Attempt, Failure};
use crate::connectors::postgres::name::{quoted, quoted_list};

/// Brings every table to one new position, where a batch may end.
pub(super) fn copy(feed: &mut Feed, db: &Connection) -> Attempt<()> {
    // Until the slot is made, only this lock keeps `drop_slot` from dropping the publications as unused.
    db.run(&format!("SELECT pg_advisory_lock_shared({})", slot::PUBLICATIONS_LOCK))?;
    let tables = feed.find_tables(db)?;
    for (at, table) in tables.iter().enumerate().filter(|(_, table)| table.membership.is_none()) {
        publish(feed, db, at, table)?;
    }
    let position = begin_snapshot(feed, db)?;
    // To wait for one lock while it holds another could deadlock an application's transaction, which the
    // server would end after a second. So the copy gives way well before, and is tried again.
    db.run("SELECT pg_advisory_unlock_all(); SET LOCAL lock_timeout = '50ms'")?;
    // A rewrite or a `TRUNCATE` since the snapshot has left it no rows. The locks keep off any further.
    for table in &tables {
        db.run(&format!("SELECT FROM {} LIMIT 0", table.name))?;
    }
    let tables = feed.find_tables(db)?;
    let leaves = Vec::from_iter(tables.iter().flat_map(|table| table.leaves.keys().copied()));
    let sql = "SELECT oid FROM pg_class WHERE oid = ANY ($1) AND relfilenode IS DISTINCT FROM pg_relation_filenode(oid)";
    let rewritten = Vec::from_iter(
        db.query(sql, &[(&leaves, Type::OID_ARRAY)])?.iter().map(|row| row.get::<_, Oid>(0)),
    );

    stream::read(feed, db, &tables, Some(position))?;
    feed.position = Some(position);
    for (at, table) in tables.iter().enumerate() {
        copy_table(feed, db, at, table, &rewritten)?;
    }
    db.run("COMMIT")?;
    feed.needs_copy = false;
    feed.end_piece(Boundary { copied: Some(feed.copied.clone()), ..Boundary::default() });
    Ok(())
}

fn publish(feed: &Feed, db: &Connection, at: usize, table: &Table) -> Attempt<()> {
    // Two queries that start together take turns here.
    db.run(&format!("BEGIN READ WRITE, ISOLATION LEVEL READ COMMITTED; SELECT pg_advisory_xact_lock(hashtext('{}'))", table.publication()))?;
    if Table::find(db, &feed.wanted[at], None)?.membership.is_none() {
        db.run(&table.publishing_sql())?;
        // The table may have lost its key while that waited for its lock.
        Table::find(db, &feed.wanted[at], None)?;
    }
    db.run("COMMIT")
}

/// Puts `db` in a snapshot of just the transactions before some position, and gives that. The first
/// comes from making the query's slot, and any other from a slot that ends with its connection.
fn begin_snapshot(feed: &Feed, db: &Connection) -> Attempt<Lsn> {
    let slot = match slot::check(db, &feed.slot, feed.position)? {
        true => format!("{} TEMPORARY", slot::new_name()),
        false => quoted(&feed.slot),
    };
    let mut wire = login::open(&feed.server, &feed.queue.stopping)?;
    feed.queue.set_trouble(Trouble { outage: None, waits_for_transactions: true });
    let made =
        wire.run(&format!("CREATE_REPLICATION_SLOT {slot} LOGICAL pgoutput EXPORT_SNAPSHOT"))?;
    feed.queue.set_trouble(Trouble::default());
    let [_, position, snapshot, ..] = &made[..] else { return Err(malformed()) };
    tracing::info!(
        "copying from {} at {position}, for the slot {}",
        feed.server.location(),
        feed.slot
    );
    db.run(&format!(
        "BEGIN ISOLATION LEVEL REPEATABLE READ, READ ONLY; SET TRANSACTION SNAPSHOT '{}'",
        snapshot.replace('\'', "")
    ))?;
    position.parse()
}

fn copy_table(
    feed: &mut Feed,
    db: &Connection,
    at: usize,
    table: &Table,
    rewritten: &[Oid],
) -> Attempt<()> {
    let copied = feed.copied[at].get_or_insert_with(|| table.without_rows());
    let is_stale = |leaf: &Oid| !table.is_current(*leaf, copied);
    let cleared = Vec::from_iter(copied.leaves.keys().copied().filter(is_stale));
    let stale = Vec::from_iter(table.leaves.keys().copied().filter(is_stale));
    for leaf in cleared {
        feed.parts[at].push(clear(leaf));
        copied.leaves.remove(&leaf);
    }
    if stale.iter().any(|leaf| rewritten.contains(leaf)) {
        return Err(Failure::Transient(format!("{} was rewritten as its copy began", table.name)));
    } else if stale.is_empty() {
        return Ok(());
    }
    copied.leaves.extend(stale.iter().map(|leaf| (*leaf, None)));

    let mut names =
        Vec::from_iter(table.fields.iter().chain(&table.key).map(|it| &*it.declared.name));
    names.extend(table.is_partitioned.then_some("tableoid"));
    names.sort_unstable();
    names.dedup();
    let place = |name: &str| names.iter().position(|other| *other == name);
    let mut editor =
        Editor::new(table, |it: &Column| place(&it.declared.name)).expect("all are selected");
    let (filter, leaf_at) = (filter(db, table, &stale)?, place("tableoid"));
    let sql =
        format!("COPY (SELECT {} FROM {}{filter}) TO STDOUT", quoted_list(&names), table.name);
    let mut tuple = Tuple::default();
    db.copy_out(&sql, |line| {
        tuple.read_copied(line);
        let leaf = leaf_at.map_or(Some(table.id), |at| tuple.number(at));
        let leaf = leaf.filter(|_| tuple.len() == names.len()).ok_or_else(malformed)?;
        // A partition that has been attached since the snapshot is for a later copy.
        if leaf_at.is_none() || stale.binary_search(&leaf).is_ok() {
            feed.parts[at].push(editor.insertion(leaf, &tuple));
        }
        if feed.pass_on_if_full() {
            feed.check_running()?;
            while !feed.queue.wait_for_room(READ_TIMEOUT) {
                feed.check_running()?;
            }
        }
        Ok(())
    })?;
    let stamps = stale.iter().map(|leaf| (*leaf, Some(table.leaves[leaf])));
    feed.copied[at].as_mut().expect("it was set above").leaves.extend(stamps);
    Ok(())
}

/// A `WHERE` that lets the server pass over the other partitions. They are read through their table,
/// since a grant on that does not cover them.
fn filter(db: &Connection, table: &Table, leaves: &[Oid]) -> Attempt<String> {
    if leaves.len() == table.leaves.len() {
        return Ok(String::new());
    }
    let sql = "SELECT string_agg(format('(tableoid = %s AND %s)', leaf, \
        coalesce(pg_get_partition_constraintdef(leaf), 'true')), ' OR ') FROM unnest($1) AS leaf";
    Ok(format!(" WHERE {}", db.query(sql, &[(&leaves, Type::OID_ARRAY)])?[0].get::<_, &str>(0)))
}
