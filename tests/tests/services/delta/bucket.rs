//! A table in a bucket.

use penstock::storage::S3;

use super::changes::{totals, totals_of};
use super::kills::{run_as_child, write_through_kills};
use super::rig::*;
use crate::servers::setting;

fn in_bucket(url: &str) -> Delta {
    Delta::new(url)
        .s3(&S3::new(url).endpoint(setting("PENSTOCK_TEST_S3")).keys("testkey", "testsecret"))
}

/// A lake whose Python works on a new prefix, and that prefix.
fn lake() -> (Lake, String) {
    let url = format!("s3://test/{}/my sales", uuid::Uuid::new_v4());
    let lake = Lake::made_by(&format!(
        "PATH, OPTIONS = '{url}', {{'endpoint_url': '{}', 'allow_http': 'true', 'region': 'us-east-1',
    'access_key_id': 'testkey', 'secret_access_key': 'testsecret'}}",
        setting("PENSTOCK_TEST_S3")
    ));
    (lake, url)
}

#[test]
fn rows_are_written_once_through_kills() {
    if run_as_child(in_bucket) {
        return;
    }
    let (lake, url) = lake();
    let expected =
        write_through_kills(&lake, "delta::bucket::rows_are_written_once_through_kills", &url, 10);
    assert_eq!(lake.sales(), expected);
    assert_eq!(sorted(lake.read::<Sale>(in_bucket(&url)).unwrap()), expected);
}

#[test]
fn a_table_is_followed() {
    let (lake, url) = lake();
    lake.python("sales([0, 1], 'a/b ü%', partition_by=['shop'], configuration={'delta.enableChangeDataFeed': 'true'})");
    assert_eq!(lake.new_ids(in_bucket(&url), "c"), [0, 1]);
    let (query, totals) = totals(&lake.session, in_bucket(&url), &lake);
    lake.python(
        "sales([2], 'a/b ü%'); table().optimize.compact(); table().create_checkpoint(); sales([3])",
    );
    assert_eq!(lake.new_ids(in_bucket(&url), "c"), [2, 3]);
    lake.python("table().update({'id': 'id + 10'}, predicate='id = 1')");
    query.process_all_available().unwrap();
    assert_eq!(totals(), totals_of(lake.sales()));
}

#[test]
fn a_large_file_is_sent_in_parts() {
    let ((lake, url), mut rng) = (lake(), fastrand::Rng::with_seed(1));
    let mut noise =
        || std::iter::repeat_with(|| rng.alphanumeric()).take(100_000).collect::<String>();
    let rows: Vec<_> = (0..100).flat_map(|id| sales([id], &noise())).collect();
    lake.write(&rows, in_bucket(&url).roll_after(days(1))).unwrap();
    lake.python(
        "assert max(pa.table(table().get_add_actions())['size_bytes'].to_pylist()) > 8 << 20",
    );
    assert!(sorted(lake.read::<Sale>(in_bucket(&url)).unwrap()) == rows);
}
