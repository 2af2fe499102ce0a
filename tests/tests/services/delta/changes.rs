//! A table's deletions and updates, as changes.

use std::collections::BTreeMap;

use super::rig::*;

/// Follows the table, and keeps the count and the sum of the ids of each shop.
pub fn totals(
    session: &Session,
    table: Delta,
    lake: &Lake,
) -> (StreamingQuery, impl Fn() -> Totals + use<>) {
    let view = View::new(|(shop, _, _): &(String, i64, i64)| shop.clone());
    let query = stream_query! {
        from s in session.read_stream().source(table.changes()).load::<Sale>().unwrap();
        group by s.shop;
        aggregate n = count(), total = sum(s.id);
        select (shop, n, total);
        into view.clone();
        mode Changes;
        checkpoint lake.path("totals");
    };
    let totals =
        move || view.rows().into_iter().map(|(shop, n, total)| (shop, (n, total))).collect();
    (query.start().unwrap(), totals)
}

pub type Totals = BTreeMap<String, (i64, i64)>;

pub fn totals_of(sales: Vec<Sale>) -> Totals {
    let mut totals = Totals::new();
    for Sale { id, shop } in sales {
        let (n, total) = totals.entry(shop).or_default();
        (*n, *total) = (*n + 1, *total + id);
    }
    totals
}

fn random_step(rng: &mut fastrand::Rng) -> String {
    let (id, shop) = (rng.i64(0..12), ["north", "south", "east"][rng.usize(..3)]);
    match rng.u8(..9) {
        0..3 => format!("sales([{id}, {id}, {id} + 1], '{shop}', schema_mode='merge')"),
        3 => format!("table().delete('id = {id}')"),
        4 => format!("table().delete(\"shop = '{shop}'\")"),
        5 => format!(
            "table().update({{'shop': \"'{shop}'\", 'id': 'id + 1'}}, predicate='id <= {id}')"
        ),
        6 => format!(
            "table().merge(pa.table({{'id': [{id}, 50 + {id}], 'shop': ['{shop}'] * 2}}), 's.id = t.id', 's', 't')\
             .when_matched_update({{'shop': 's.shop'}}).when_not_matched_insert({{'id': 's.id', 'shop': 's.shop'}}).execute()"
        ),
        7 => format!(
            "append({{'id': [{id}], 'shop': ['{shop}'], 'more{id}': [1]}}, schema_mode='merge')"
        ),
        _ => "table().optimize.compact(); table().create_checkpoint()".to_owned(),
    }
}

#[test]
fn the_result_is_that_of_the_table_for_any_batches_workers_and_restarts() {
    for (seed, (has_feed, partition_by)) in
        (0..).zip([(true, "[]"), (true, "['shop']"), (false, "['shop']")])
    {
        let mut rng = fastrand::Rng::with_seed(seed);
        let feed = format!("{{'delta.enableChangeDataFeed': '{has_feed}'}}");
        let lake = Lake::made_by(&format!(
            "sales(range(9), partition_by={partition_by}, configuration={feed})"
        ));
        for _ in 0..6 {
            let session =
                Session::builder().workers(rng.usize(1..5)).max_batch_bytes(1 << rng.u8(..20));
            let session = session.build().unwrap();
            let (query, totals) = totals(&session, lake.table(), &lake);
            for _ in 0..3 {
                let step = random_step(&mut rng);
                lake.python(&step);
                query.process_all_available().unwrap();
                assert_eq!(totals(), totals_of(lake.sales()), "seed {seed}: {step}");
            }
            query.stop().unwrap();
            (0..3).for_each(|_| lake.python(&random_step(&mut rng)));
        }
        assert_eq!(lake.path("t/_change_data").exists(), has_feed);
    }
}

#[test]
fn a_row_that_is_updated_to_what_another_was_is_not_lost() {
    let lake = Lake::made_by(
        "sales([1, 1, 2, 2, 2], configuration={'delta.enableChangeDataFeed': 'true'})",
    );
    let (query, totals) = totals(&lake.session, lake.table(), &lake);
    lake.python("table().update({'id': 'id + 1'})");
    query.process_all_available().unwrap();
    assert_eq!(totals(), totals_of(sales([2, 2, 3, 3, 3], "north")));
}

#[test]
fn each_commit_of_the_query_has_whole_versions() {
    let lake = Lake::made_by(
        "sales(range(3), partition_by=['shop']); sales([3], 'south')
table().delete('id = 1'); sales([1, 2], 'east', mode='overwrite'); table().restore(2)",
    );
    let (send, commits) = std::sync::mpsc::channel();
    let table = lake.table().starting_version(1).max_files_per_trigger(1).changes();
    let query = stream_query! {
        from s in lake.session.read_stream().source(table).load::<Sale>().unwrap();
        select s.id;
        into foreach_batch(move |changes: Vec<Change<i64>>, _| Ok(send.send(changes)?));
        mode Changes;
    };
    query.trigger(Trigger::available_now()).start().unwrap().await_termination().unwrap();
    let signed = |change| match change {
        Change::Insert(id) => (id, 1),
        Change::Delete(id) => (id, -1),
    };
    let commits: Vec<_> =
        commits.try_iter().map(|it| sorted(it.into_iter().map(signed).collect())).collect();
    let expected = [
        vec![(0, 1), (1, 1), (2, 1), (3, 1)],
        vec![(1, -1)],
        vec![(0, -1), (1, 1), (3, -1)],
        vec![(0, 1), (1, -1), (3, 1)],
    ];
    assert_eq!(commits, expected);
}

#[test]
fn a_row_is_taken_back_though_a_new_column_has_changed_how_it_reads() {
    #[derive(Clone, Debug, PartialEq, Serialize, Deserialize, Record)]
    struct Open {
        id: i64,
        #[serde(flatten)]
        rest: BTreeMap<String, Option<String>>,
    }
    let lake = Lake::made_by("sales([0, 1])");
    for step in [
        "pass",
        "append({'id': [2], 'shop': ['x'], 'note': ['n']}, schema_mode='merge'); table().delete('id = 0')",
        "append({'id': [2, 3], 'note': ['a', 'b']}, 'overwrite', schema_mode='overwrite'); table().delete('id = 3')",
    ] {
        lake.python(step);
        let view = View::new(|row: &Open| row.id);
        let rows =
            lake.session.read_stream().source(lake.table().changes()).load::<Open>().unwrap();
        let writer = rows.write_stream().output_mode(Changes).sink(view.clone());
        let writer = writer.checkpoint_location(lake.path("c")).trigger(Trigger::available_now());
        writer.start().unwrap().await_termination().unwrap();
        let [mut found, mut expected] = [view.rows(), lake.read(lake.table()).unwrap()];
        [&mut found, &mut expected].into_iter().for_each(|rows| rows.sort_by_key(|row| row.id));
        assert_eq!(found, expected, "{step}");
    }
}

#[test]
fn a_join_as_of_takes_an_update_that_keeps_its_time_from_its_commit() {
    #[derive(Clone, Serialize, Deserialize, Record)]
    struct Rate {
        currency: String,
        rate: i64,
        at: Timestamp,
    }
    let lake = Lake::made_by(
        "append({'currency': ['e'], 'rate': [1], 'at': pa.array([100_000_000], pa.timestamp('us', 'UTC'))})
for _ in range(5): table().update({'rate': 'rate + 1'})
table().delete()
for version in range(7): os.utime(f't/_delta_log/{version:020}.json', (100 * version + 100,) * 2)",
    );
    let (trades, found) = (MemoryStream::new(), MemorySink::new());
    trades.add((0..8).map(|n| (Timestamp::from_secs(100 * n + 50), "e".to_owned())));
    let table = lake.table().starting_version(0).changes();
    let rates = stream_query! {
        from r in lake.session.read_stream().source(table).load::<Rate>().unwrap();
        watermark r.at delay 5s;
    };
    let query = stream_query! {
        from (time, currency) in lake.session.read_stream().source(trades).load().unwrap();
        watermark time delay 30s;
        left join r in rates on currency == r.currency as of;
        select (time.as_secs() / 100, r.map(|r| r.rate));
        into found.clone();
    };
    query.start().unwrap().drain().unwrap();
    let expected = (0..8).map(|n| (n, (1..7).contains(&n).then_some(n)));
    assert_eq!(sorted(found.rows()), Vec::from_iter(expected));
}
