//! Parquet's logical types, and the values that do not fit them.

use chrono::{DateTime, Utc};
use penstock::prelude::*;
use penstock_tests::every_type::{Entry, EveryType, check_round_trips};
use rust_decimal::Decimal;

use super::rig::*;

fn decimal(text: &str) -> Decimal {
    text.parse().unwrap()
}

#[test]
fn a_record_and_a_row_read_back_what_was_written() {
    check_round_trips("parquet");
}

#[test]
fn each_type_has_its_logical_type_also_in_a_rolled_file() {
    let (folder, mut rng, input) =
        (Folder::new(), fastrand::Rng::with_seed(1), MemoryStream::new());
    let session = session(1);
    let rows = session.read_stream().source(input.clone()).load::<EveryType>().unwrap();
    let writer =
        rows.write_stream().sink(folder.files("out").roll_after(days(1)).compression("brotli"));
    let query = writer.checkpoint_location(folder.path("checkpoint")).start().unwrap();
    for id in 0..2 {
        input.add([EveryType::random(id, &mut rng)]);
        query.process_all_available().unwrap();
    }
    query.stop().unwrap();
    assert_eq!(
        (visible(&folder.path("out")).len(), folder.read::<EveryType>("out").unwrap().len()),
        (1, 2)
    );
    folder.python(
        "
types = {row[0]: row[1] for row in db.sql(\"DESCRIBE FROM 'out/*.parquet'\").fetchall()}
same([types[name] for name in 'price key chrono_time jiff_day local bytes doc entry'.split()],
     ['DECIMAL(38,18)', 'UUID', 'TIMESTAMP WITH TIME ZONE', 'DATE', 'TIMESTAMP', 'BLOB', 'JSON',
      'STRUCT(\"type\" VARCHAR, amount DECIMAL(38,18), note VARCHAR, \"on\" DATE)'])",
    );
}

#[test]
fn a_tagged_enum_may_be_the_whole_row() {
    let (folder, amount) = (Folder::new(), decimal("1.5"));
    let rows = [Entry::Charge { amount, note: "x".into() }, Entry::Reset];
    write(&rows, folder.files("out")).unwrap();
    assert_eq!(folder.read::<Entry>("out").unwrap(), rows);
}

#[test]
fn a_value_that_does_not_fit_its_column_is_a_bad_row() {
    let (folder, third) = (Folder::new(), Decimal::ONE / Decimal::from(3));
    for (at, value) in [third, Decimal::MAX].into_iter().enumerate() {
        let error = write(&[value], folder.files(&format!("refused{at}"))).unwrap_err();
        assert_mentions(&error, &["column `value`", "decimal(38, 18)", "decimal_type"]);
    }
    let rows = [(vec![third], Decimal::MAX, decimal("1.50"))];
    let sink = folder.files("out").decimal_type("_1", 38, 28).decimal_type("_2", 29, 0);
    write(&rows, sink.decimal_type("_3", 2, 1)).unwrap();
    assert_eq!(folder.read::<(Vec<Decimal>, Decimal, Decimal)>("out").unwrap(), rows);
    let misspelt = write(&rows, folder.files("other").decimal_type("_4", 9, 2));
    assert_mentions(misspelt.unwrap_err(), &["`_4`", "no decimal"]);

    let time: DateTime<Utc> = "2024-01-01T00:00:00.000000001Z".parse().unwrap();
    assert_mentions(write(&[time], folder.files("nanos")).unwrap_err(), &["nanoseconds"]);
}

#[test]
fn a_column_that_holds_more_than_its_field_is_a_bad_row() {
    let folder = Folder::made_by(
        "write('a', {'v': pa.array([Decimal('12345678901234567890.5'), Decimal('12345678901234567890.123456789012')], pa.decimal128(38, 18))})
write('b', {'v': pa.array([1700000000123456789], pa.timestamp('ns'))})",
    );
    let (good, bad) = sift::<Decimal>(folder.files("a"));
    assert_eq!(good, [decimal("12345678901234567890.5")]);
    assert_mentions(&bad[0], &["column `value`", "28 digits"]);
    assert_eq!(folder.read::<DateTime<Utc>>("b").unwrap()[0].timestamp_subsec_nanos(), 123_456_789);
    assert_mentions(folder.read::<chrono::NaiveDate>("b").unwrap_err(), &["expected a date"]);
}
