//! What the sink writes, as pyarrow, DuckDB and the source see it.

use penstock::prelude::*;
use penstock::storage::MemoryStore;
use penstock::{ErrorKind, Row};

use super::rig::*;

#[test]
fn pyarrow_and_duckdb_read_every_shape_and_we_read_their_copies() {
    let folder = Folder::new();
    write(&trips(), folder.files("out")).unwrap();
    folder.python(
        "
table = pq.read_table('out')
same([str(table.schema.field(n).type) for n in ['id', 'small', 'wide', 'began', 'tier']],
     ['uint64', 'int8', 'decimal128(38, 0)', 'timestamp[us, tz=UTC]', 'string'])
same([table.schema.field(n).nullable for n in ['id', 'note']], [False, True])
stop = {'city': 'Zürich', 'left': datetime(1969, 12, 31, 23, 59, 59, 999999, timezone.utc)}
full = dict(id=2**64 - 1, small=-128, wide=-10**30, ratio=0.5, done=True,
    began=datetime(2013, 1, 1, 10, 0, 0, 1, timezone.utc), tier='paid',
    payment={'Cash': None, 'Card': None, 'Split': {'parts': 2}}, note='', last=stop, stops=[stop],
    fares={'a': [1.5, None]}, pair={'_1': 7, '_2': 'x'}, host='127.0.0.1')
bare = full | dict(id=0, tier='free', payment={'Cash': True, 'Card': None, 'Split': None},
    note=None, last=None, stops=[], fares={})
same(table.to_pylist(maps_as_pydicts='strict')[:2], [full, bare])
rows = db.sql(\"from 'out/*.parquet'\")
same([dict(zip(rows.columns, row)) for row in rows.fetchall()[:2]], [full, bare])
pq.write_table(table, 'arrow')
rows.write_parquet('duck')
",
    );
    for name in ["out", "arrow", "duck"] {
        assert_eq!(folder.read::<Trip>(name).unwrap(), trips(), "{name}");
    }
}

#[test]
fn files_are_compressed_as_asked_and_by_default() {
    let (folder, rows) = (Folder::new(), [sale("a", 1)]);
    write(&rows, folder.files("default")).unwrap();
    for codec in ["zstd", "gzip", "lz4", "none"] {
        write(&rows, folder.files(codec).compression(codec)).unwrap();
    }
    let codecs = folder.python(
        "
for name in ['default', 'zstd', 'gzip', 'lz4', 'none']:
    same(pq.read_table(name).to_pylist(), [{'shop': 'a', 'unit_price': 1}])
    same(db.sql(f\"from '{name}/*.parquet'\").fetchall(), [('a', 1)])
    print(db.sql(f\"select compression from parquet_metadata('{name}/*.parquet')\").fetchall()[0][0], end=' ')
",
    );
    assert_eq!(codecs, "SNAPPY ZSTD GZIP LZ4_RAW UNCOMPRESSED ");
}

#[test]
fn partitions_are_read_back_by_all_three() {
    let (folder, rows) = (Folder::new(), [sale("../up", 1), sale("north", 2), sale("north", None)]);
    let (session, input) = (session(2), MemoryStream::new());
    input.add(rows.clone());
    let writer = session.read_stream().source(input).load::<Sale>().unwrap().write_stream();
    let writer = writer.format("parquet").option("path", folder.path("out").display());
    let writer = writer.partition_by(["shop"]).checkpoint_store(MemoryStore::new());
    writer.trigger(Trigger::available_now()).start().unwrap().await_termination().unwrap();
    assert_eq!(sorted(folder.read::<Sale>("out").unwrap()), sorted(rows.to_vec()));
    folder.python(
        "
rows = {('../up', 1), ('north', 2), ('north', None)}
same({(r['shop'], r['unit_price']) for r in pq.read_table('out').to_pylist()}, rows)
same(set(db.sql(\"select shop, unit_price from 'out/*/*.parquet'\").fetchall()), rows)
",
    );
}

#[test]
fn flattened_fields_are_columns() {
    #[derive(Clone, Debug, PartialEq, Serialize, Deserialize, Record)]
    struct Flat {
        id: u8,
        #[serde(flatten)]
        stop: Stop,
    }
    let folder = Folder::new();
    let rows = [Flat { id: 1, stop: trips()[0].stops[0].clone() }];
    write(&rows, folder.files("out")).unwrap();
    assert_eq!(folder.read::<Flat>("out").unwrap(), rows);
    assert_eq!(folder.read::<Stop>("out").unwrap(), [rows[0].stop.clone()]);
}

#[test]
fn a_batch_without_rows_writes_no_file() {
    let (folder, session, input) = (Folder::new(), session(2), MemoryStream::new());
    input.add([1_u32]);
    let rows = session.read_stream().source(input).load::<u32>().unwrap().filter(|n| *n > 1);
    let writer = rows.write_stream().sink(folder.files("out")).checkpoint_store(MemoryStore::new());
    writer.trigger(Trigger::available_now()).start().unwrap().await_termination().unwrap();
    assert!(visible(&folder.path("out")).is_empty());
}

#[test]
fn many_rows_make_several_row_groups() {
    let (folder, rows) = (Folder::new(), (0..140_000).collect::<Vec<u32>>());
    write(&rows, folder.files("out")).unwrap();
    folder.python(
        "same(db.sql(\"select row_group_num_rows from parquet_metadata('out/*.parquet')\").fetchall(), [(131072,), (8928,)])",
    );
    assert!(folder.read::<u32>("out").unwrap() == rows);
}

#[test]
fn row_groups_end_early_when_many_files_would_hold_too_much() {
    let folder = Folder::new();
    // No file has enough rows to fill a row group, and together they have 80 MiB.
    let rows: Vec<_> = (0..10_240_u32).map(|n| (n % 128, "x".repeat(8 << 10))).collect();
    write(&rows, folder.files("out").partition_by(["_1"])).unwrap();
    folder.python(
        "
groups, rows = db.sql(\"select sum(num_row_groups), sum(num_rows) from parquet_file_metadata('out/*/*.parquet')\").fetchall()[0]
assert groups > 128 and rows == 10240, (groups, rows)
",
    );
}

#[test]
fn what_cannot_be_written_is_refused_at_the_start() {
    let folder = Folder::new();
    let out = || folder.files("out");
    for (outcome, why) in [
        (write::<Row>(&[], out()), "no fixed columns"),
        (write::<Trip>(&[], out().partition_by(["stops"])), "`stops`: it is nested"),
        (write::<u8>(&[], out().partition_by(["value"])), "every column"),
        (write::<u8>(&[], out().compression("zip")), "cannot be \"zip\""),
        (write::<u8>(&[], Files::csv(folder.path("out")).compression("zstd")), "writing csv"),
        (
            session(1).read().source(out().tail()).load::<u8>().unwrap().collect().map(drop),
            "`tail`",
        ),
    ] {
        let error = outcome.unwrap_err();
        assert_mentions(&error, &[why]);
        assert_eq!(error.kind(), ErrorKind::Query);
    }
    assert!(!folder.path("out").exists());
    assert_mentions(write(&[i128::MAX], out()).unwrap_err(), &["`value`", "cannot be written"]);
    assert!(visible(&folder.path("out")).is_empty());
}

#[test]
fn a_type_that_contains_itself_is_written_as_json() {
    #[derive(Clone, Debug, PartialEq, Serialize, Deserialize, Record)]
    struct Tree {
        children: Vec<Tree>,
    }
    let (folder, leaf) = (Folder::new(), Tree { children: Vec::new() });
    let trees = [Tree { children: vec![Tree { children: vec![leaf.clone()] }, leaf] }];
    write(&trees, folder.files("out")).unwrap();
    assert_eq!(folder.read::<Tree>("out").unwrap(), trees);
}

#[test]
fn a_row_that_cannot_be_written_leaves_the_others_whole() {
    let (folder, session, input) = (Folder::new(), session(1), MemoryStream::new());
    let row = |shop: &str, n: i128| (shop.to_owned(), vec![1, n], shop.to_owned());
    input.add([row("a", 2), row("a", i128::MAX), row("b", i128::MAX), row("a", 3)]);
    let writer = session.read_stream().source(input).load().unwrap().write_stream();
    let writer = writer.sink(folder.files("out").partition_by(["_3"])).skip_bad_rows();
    let writer = writer.checkpoint_store(MemoryStore::new()).trigger(Trigger::available_now());
    writer.start().unwrap().await_termination().unwrap();
    assert_eq!(visible(&folder.path("out")).len(), 1);
    let rows = folder.read::<(String, Vec<i128>, String)>("out/*/*").unwrap();
    assert_eq!(rows, [row("a", 2), row("a", 3)]);
}

#[test]
fn a_file_that_has_no_footer_yet_waits() {
    let (folder, session, sink) = (Folder::new(), session(1), MemorySink::<i64>::new());
    write(&[1_i64, 2], folder.files("whole")).unwrap();
    let bytes = std::fs::read(&visible(&folder.path("whole"))[0]).unwrap();
    std::fs::create_dir(folder.path("in")).unwrap();
    let rows = session.read_stream().source(folder.files("in")).load().unwrap();
    let query = rows.write_stream().sink(sink.clone()).start().unwrap();
    for (len, rows) in [(4, &[][..]), (bytes.len() - 2, &[]), (bytes.len(), &[1, 2])] {
        std::fs::write(folder.path("in/a"), &bytes[..len]).unwrap();
        query.process_all_available().unwrap();
        assert_eq!(sink.take(), rows);
    }
}
