//! A table and the checkpoint that it was written from.

use penstock::ErrorKind::{Corrupt, Fenced, Query};
use penstock::storage::{MemoryStore, Store};

use super::database::Database;
use super::rig::{IDS, ITEMS, Item, Rig, fails, items};

fn copy_of(rig: &Rig<Item>) -> Rig<Item> {
    let store = MemoryStore::new();
    for folder in ["commits", "state", "outbox"] {
        for name in rig.store.list(folder).unwrap() {
            let path = format!("{folder}/{name}");
            store.put_if_absent(&path, &[&rig.store.get(&path).unwrap().unwrap()]).unwrap();
        }
    }
    store.put_if_absent("metadata", &[&rig.store.get("metadata").unwrap().unwrap()]).unwrap();
    Rig { store, input: rig.input.clone(), ..Rig::new() }
}

#[test]
fn a_fresh_or_foreign_checkpoint_is_refused_unless_the_table_is_shared() {
    let db = Database::new(ITEMS);
    let (owner, foreign, sink) = (Rig::new(), Rig::new(), db.postgres().append("items"));
    owner.write(sink.clone(), items([1])).unwrap();
    foreign.write(db.postgres().append("other").create_table(), items([9])).unwrap();
    let id = db.sql("SELECT query_id FROM penstock_markers WHERE target = 'items'::regclass");
    for rig in [&Rig::new(), &foreign] {
        fails(rig.start(sink.clone()), Query, &[&id, "shared()", "DELETE FROM"]);
    }
    foreign.write(sink.clone().shared(), items([2])).unwrap();
    owner.write(sink, items([3])).unwrap();
    assert_eq!(db.sql(IDS), "1,2,3");
}

#[test]
fn a_table_is_released_as_the_refusal_says_and_not_by_a_rename() {
    let db = Database::new("");
    let sink = || db.postgres().append("items").create_table();
    Rig::new().write(db.postgres().append("old").create_table(), items([1])).unwrap();
    db.sql("ALTER TABLE old RENAME TO items");
    let message = fails(Rig::<Item>::new().start(sink()), Query, &["to start over"]);
    db.sql(&format!("TRUNCATE items; {}", message.rsplit('`').nth(1).unwrap()));
    Rig::new().write(sink(), items([2])).unwrap();
    assert_eq!(db.sql(IDS), "2");
    db.sql("DROP TABLE items");
    Rig::new().write(sink(), items([3])).unwrap();
    assert_eq!(db.sql(IDS), "3");
}

#[test]
fn of_two_fresh_queries_that_start_together_one_writes() {
    let db = Database::new("");
    let rigs = [Rig::new(), Rig::new()];
    let start = |rig: &Rig<Item>| rig.start(db.postgres().append("items").create_table()).unwrap();
    let queries = std::thread::scope(|scope| {
        rigs.each_ref().map(|rig| scope.spawn(|| start(rig))).map(|thread| thread.join().unwrap())
    });
    rigs.iter().for_each(|rig| rig.input.add(items([1])));
    let failed: Vec<_> =
        queries.iter().filter_map(|query| query.process_all_available().err()).collect();
    assert_eq!(failed.len(), 1, "{failed:?}");
    assert!(failed[0].to_string().contains("holds the output of the query"), "{failed:?}");
    assert_eq!(db.sql(IDS), "1");
}

#[test]
fn a_copy_of_the_checkpoint_cannot_write_beside_or_behind_it() {
    let db = Database::new(ITEMS);
    let (rig, sink) = (Rig::new(), db.postgres().append("items"));
    rig.write(sink.clone(), items([1])).unwrap();
    let (backup, twin) = (copy_of(&rig), Rig { input: Default::default(), ..copy_of(&rig) });
    twin.input.add(items([1]));
    let running = twin.start(sink.clone()).unwrap();
    rig.write(sink.clone(), items([2])).unwrap();
    fails(twin.feed(&running, items([2])), Fenced, &["a copy"]);
    fails(backup.start(sink), Query, &["which this checkpoint has not committed"]);
    assert_eq!(db.sql(IDS), "1,2");
}

#[test]
fn a_database_that_loses_a_commit_fails_the_query() {
    let (db, rig) = (Database::new(ITEMS), Rig::new());
    let query = rig.start(db.postgres().append("items")).unwrap();
    rig.feed(&query, items([1])).unwrap();
    rig.feed(&query, items([2])).unwrap();
    db.sql("DELETE FROM items WHERE id = 2; UPDATE penstock_markers SET epoch = epoch - 1");
    fails(rig.feed(&query, items([3])), Corrupt, &["has lost commits"]);
    assert_eq!(db.sql(IDS), "1");

    // A start sees it too, until the statement in its message has been run.
    let refusal = rig.start(db.postgres().append("items")).unwrap_err().to_string();
    assert!(refusal.contains("has lost commits"), "{refusal}");
    db.sql(refusal.rsplit('`').nth(1).unwrap());
    rig.start(db.postgres().append("items")).unwrap().stop().unwrap();
    assert_eq!(db.sql(IDS), "1,3");
}
