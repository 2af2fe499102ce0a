//! Every type, as a value and as a partition column, in both directions.

use std::collections::BTreeMap;

use chrono::{NaiveDate, NaiveDateTime};
use rust_decimal::Decimal;

use super::rig::*;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, Record)]
struct Line {
    item: String,
    price: Option<Decimal>,
}

/// What a Delta table can be partitioned by, and the nested types.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, Record)]
struct Every {
    id: i64,
    flag: Option<bool>,
    byte: Option<i8>,
    short: Option<i16>,
    int: Option<i32>,
    float: Option<f32>,
    double: Option<f64>,
    money: Option<Decimal>,
    text: Option<String>,
    day: Option<NaiveDate>,
    at: Option<Timestamp>,
    local: Option<NaiveDateTime>,
    bytes: Option<Vec<u8>>,
    lines: Option<Vec<Line>>,
    tags: Option<BTreeMap<String, Option<i64>>>,
}

const FLAT: [&str; 11] =
    ["flag", "byte", "short", "int", "float", "double", "money", "text", "day", "at", "local"];

const EVERY: &str = "
SCHEMA = pa.schema({
    'id': pa.int64(), 'flag': pa.bool_(), 'byte': pa.int8(), 'short': pa.int16(), 'int': pa.int32(),
    'float': pa.float32(), 'double': pa.float64(), 'money': pa.decimal128(12, 2), 'text': pa.string(),
    'day': pa.date32(), 'at': pa.timestamp('us', 'UTC'), 'local': pa.timestamp('us'), 'bytes': pa.binary(),
    'lines': pa.list_(pa.struct({'item': pa.string(), 'price': pa.decimal128(38, 18)})),
    'tags': pa.map_(pa.string(), pa.int64())})
ROWS = [dict.fromkeys(SCHEMA.names) | {'id': 0}, {
    'id': 1, 'flag': True, 'byte': -128, 'short': 300, 'int': -70000, 'float': 0.5, 'double': -2.25,
    'money': Decimal('1234567890.05'), 'text': 'a/b=50% ü#?+', 'day': date(1969, 12, 31),
    'at': datetime(2024, 2, 29, 10, 0, 0, 1, timezone.utc), 'local': datetime(1999, 1, 2, 3, 4, 5, 6),
    'bytes': bytes([0, 255]), 'tags': [('a', 1), ('b', None)],
    'lines': [{'item': 'tea', 'price': Decimal('0.1')}, {'item': '', 'price': None}]}]
";

fn every() -> Vec<Every> {
    let line = |item: &str, price| Line { item: item.into(), price };
    let full = Every {
        id: 1,
        flag: Some(true),
        byte: Some(-128),
        short: Some(300),
        int: Some(-70_000),
        float: Some(0.5),
        double: Some(-2.25),
        money: "1234567890.05".parse().ok(),
        text: Some("a/b=50% ü#?+".into()),
        day: "1969-12-31".parse().ok(),
        at: "2024-02-29T10:00:00.000001Z".parse().ok(),
        local: "1999-01-02T03:04:05.000006".parse().ok(),
        bytes: Some(vec![0, 255]),
        lines: Some(vec![line("tea", "0.1".parse().ok()), line("", None)]),
        tags: Some([("a".into(), Some(1)), ("b".into(), None)].into()),
    };
    vec![Every::default(), full]
}

#[track_caller]
fn assert_every(mut rows: Vec<Every>) {
    rows.sort_by_key(|row| row.id);
    assert_eq!(rows, every());
}

#[test]
fn every_type_that_deltalake_writes_is_read_from_commits_and_from_a_checkpoint() {
    for partition_by in [&[][..], &FLAT] {
        let lake = Lake::made_by(EVERY);
        lake.python(&format!(
            "append(pa.Table.from_pylist(ROWS, SCHEMA), partition_by={partition_by:?})"
        ));
        assert_every(lake.follow(lake.table().starting_version(0), "c").0);
        lake.python("expire(0)");
        assert_every(lake.read(lake.table()).unwrap());
    }
}

#[test]
fn every_type_is_written_as_deltalake_has_it() {
    for partition_by in [&[][..], &FLAT] {
        let lake = Lake::made_by(EVERY);
        let table =
            lake.table().decimal_type("money", 12, 2).partition_by(partition_by.iter().copied());
        lake.write(&every(), table).unwrap();
        lake.python("same(sql('select * from t order by id'), ROWS)");
        lake.python("same([it.type for it in pa.schema(table().schema().to_arrow())][:13], SCHEMA.types[:13])");
        assert_every(lake.read(lake.table()).unwrap());
    }
}

#[test]
fn each_file_has_its_statistics() {
    let lake = Lake::made_by(EVERY);
    lake.write(&every(), lake.table().decimal_type("money", 12, 2).roll_after(days(1))).unwrap();
    lake.python(
        "[file] = pa.table(table().get_add_actions(flatten=True)).to_pylist()
same((file['num_records'], file['min.id'], file['max.id'], file['null_count.text']), (2, 0, 1, 1))
for name in ['byte', 'float', 'money', 'text', 'day']:
    same((file[f'min.{name}'], file[f'max.{name}']), (ROWS[1][name],) * 2)",
    );
}

#[test]
fn types_that_delta_lacks_take_the_nearest_and_come_back() {
    #[derive(Clone, Debug, PartialEq, Serialize, Deserialize, Record)]
    enum Payment {
        Cash,
        Card { last: u16 },
    }
    #[derive(Clone, Debug, PartialEq, Serialize, Deserialize, Record)]
    struct Odd {
        big: u64,
        small: u8,
        wide: i128,
        id: uuid::Uuid,
        json: serde_json::Value,
        pair: (u32, String),
        payment: Payment,
    }
    let row = Odd {
        big: u64::MAX,
        small: 255,
        wide: -(10_i128.pow(30)),
        id: uuid::Uuid::from_u128(7),
        json: serde_json::json!({ "a": [1, null] }),
        pair: (u32::MAX, "x".into()),
        payment: Payment::Card { last: 65_535 },
    };
    let lake = Lake::new();
    lake.write(std::slice::from_ref(&row), lake.table()).unwrap();
    lake.python(
        r#"same(sql('select * from t'), [{'big': 2**64 - 1, 'small': 255, 'wide': -10**30,
    'id': '00000000-0000-0000-0000-000000000007', 'json': '{"a":[1,null]}',
    'pair': {'_1': 2**32 - 1, '_2': 'x'}, 'payment': {'Cash': None, 'Card': {'last': 65535}}}])"#,
    );
    assert_eq!(lake.read::<Odd>(lake.table()).unwrap(), [row]);
}

#[test]
fn any_text_is_a_partition_and_stays_within_the_table() {
    let (lake, long) = (Lake::new(), "ü".repeat(400));
    let shops = ["..", "../../x", "a b", "%41", "A", "a", "x\ny", "NULL", "\\", "a:b", &long, ""];
    let rows: Vec<_> = (0..).zip(shops).flat_map(|(id, shop)| sales([id], shop)).collect();
    lake.write(&rows, lake.table().partition_by(["shop"])).unwrap();
    assert_eq!(sorted(lake.read::<Sale>(lake.table()).unwrap()), rows);
    let theirs: Vec<Sale> = lake.value("sql(\"select id, coalesce(shop, '') as shop from t\")");
    assert_eq!(sorted(theirs), rows);
    lake.python("same(len(glob.glob('t/*.parquet') + glob.glob('t/shop=*/*.parquet')), 12)");
}

#[test]
fn a_column_with_a_nan_or_an_endless_time_has_no_bounds() {
    let lake = Lake::new();
    let rows =
        [(1, 1.0, Timestamp::MAX), (2, -f64::NAN, Timestamp::EPOCH), (3, 2.0, Timestamp::MIN)];
    lake.write(&rows, lake.table().roll_after(days(1))).unwrap();
    lake.python(
        "[add] = [it['add'] for it in map(json.loads, open(f't/_delta_log/{1:020}.json')) if 'add' in it]
bounds = json.loads(add['stats'])
same((bounds['minValues'], bounds['maxValues']), ({'_1': 1}, {'_1': 3}))",
    );
    let times =
        lake.read::<(i32, f64, Timestamp)>(lake.table()).unwrap().into_iter().map(|row| row.2);
    assert_eq!(sorted(times.collect()), [Timestamp::MIN, Timestamp::EPOCH, Timestamp::MAX]);
    let by_time = Delta::new(lake.path("by_time")).partition_by(["_3"]);
    assert_mentions(lake.write(&rows, by_time).unwrap_err(), &["can have no partition"]);
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, Record)]
#[serde(untagged)]
enum Id {
    Number(i64),
    Text(String),
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, Record)]
struct Owner {
    id: Id,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, Record)]
struct Loose {
    id: Id,
    owner: Owner,
    ids: Vec<Id>,
    by_name: BTreeMap<String, Id>,
    #[serde(with = "chrono::serde::ts_milliseconds")]
    at: chrono::DateTime<chrono::Utc>,
}

#[test]
fn values_that_are_written_as_json_come_back_as_they_were() {
    let rows = [Id::Number(1), Id::Text("1".into()), Id::Text("a".into())].map(|id| Loose {
        owner: Owner { id: id.clone() },
        ids: vec![id.clone()],
        by_name: [("1".to_owned(), id.clone())].into(),
        at: chrono::DateTime::from_timestamp_millis(1_700_000_003_003).unwrap(),
        id,
    });
    let lake = Lake::new();
    lake.write(&rows, lake.table()).unwrap();
    assert_eq!(lake.read::<Loose>(lake.table()).unwrap(), rows);
    assert_eq!(lake.value::<usize>("len(sql('select * from t'))"), 3);
}
