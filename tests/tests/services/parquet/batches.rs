//! Record batches in and out.

use std::sync::{Arc, mpsc};

use penstock::connectors::arrow::v60::arrow_array::types::{Int8Type, Int32Type};
use penstock::connectors::arrow::v60::arrow_array::*;
use penstock::connectors::arrow::v60::{self as arrow, Batches, from_batch, to_batch};
use penstock::prelude::*;
use penstock::storage::MemoryStore;

use super::rig::*;

fn batch_of(array: impl Array + 'static) -> RecordBatch {
    RecordBatch::try_from_iter([("value", Arc::new(array) as ArrayRef)]).unwrap()
}

#[test]
fn rows_come_back_from_a_batch_and_from_a_slice_of_it() {
    let batch = to_batch(&trips()).unwrap();
    assert_eq!(batch.schema(), arrow::schema::<Trip>().unwrap());
    assert_eq!(from_batch::<Trip>(&batch).unwrap(), trips());
    assert_eq!(from_batch::<Trip>(&batch.slice(1, 2)).unwrap(), trips()[1..]);
    assert_eq!(from_batch::<Trip>(&to_batch::<Trip>([]).unwrap()).unwrap(), []);
    let ends = [Timestamp::MIN, Timestamp::MAX];
    assert_eq!(from_batch::<Timestamp>(&to_batch(&ends).unwrap()).unwrap(), ends);
}

#[test]
fn missing_values_come_back_at_every_depth() {
    type Inner = (bool, (), String, Vec<Option<bool>>, Option<Payment>);
    let inner = |payment| (true, (), "a".to_owned(), vec![None, Some(true)], payment);
    let rows: [Option<Inner>; 3] = [Some(inner(None)), None, Some(inner(Some(Payment::Cash)))];
    assert_eq!(from_batch::<Option<Inner>>(&to_batch(&rows).unwrap()).unwrap(), rows);

    let pairs = to_batch(&[(true, 1_u8)]).unwrap();
    assert_eq!(from_batch::<(bool, u8, Option<u8>)>(&pairs).unwrap(), [(true, 1, None)]);
    assert_mentions(from_batch::<(bool, u8, u8)>(&pairs).unwrap_err(), &["`_3`", "missing"]);
    assert_mentions(from_batch::<((), u8)>(&pairs).unwrap_err(), &["`_1`", "expected null"]);
}

#[test]
fn other_layouts_of_a_type_read_the_same() {
    let texts = [Some("a"), None, Some("longer than twelve bytes")];
    for batch in [
        batch_of(LargeStringArray::from_iter(texts)),
        batch_of(StringViewArray::from_iter(texts)),
        batch_of(DictionaryArray::<Int8Type>::from_iter(texts)),
    ] {
        let expected = texts.map(|text| text.map(str::to_owned));
        assert_eq!(from_batch::<Option<String>>(&batch).unwrap(), expected);
    }
    let lists = [[1, 2], [3, 4]].map(|list| Some(list.map(Some)));
    let fixed = batch_of(FixedSizeListArray::from_iter_primitive::<Int32Type, _, _>(lists, 2));
    assert_eq!(from_batch::<Vec<i64>>(&fixed.slice(1, 1)).unwrap(), [[3, 4]]);
    let days = batch_of(Date32Array::from(vec![0, 1])).slice(1, 1);
    assert_eq!(from_batch::<Timestamp>(&days).unwrap(), [at("1970-01-02")]);
}

#[test]
fn a_value_that_does_not_fit_is_named() {
    let far = batch_of(TimestampSecondArray::from(vec![0, i64::MAX]));
    assert_mentions(from_batch::<Timestamp>(&far).unwrap_err(), &["row 2", "`value`", "years"]);
    let months = batch_of(IntervalYearMonthArray::from(vec![1]));
    assert_mentions(from_batch::<i64>(&months).unwrap_err(), &["Interval", "cannot be read"]);
    let huge = batch_of(Float64Array::from(vec![1e300]));
    assert_mentions(from_batch::<f32>(&huge).unwrap_err(), &["expected an f32"]);
    let (good, bad) =
        sift::<u8>(Batches::new([to_batch(&[1]).unwrap(), to_batch(&[2, -3]).unwrap()]));
    assert_eq!((good, bad.len()), (vec![1, 2], 1));
    assert_mentions(&bad[0], &["record batch 2, row 2", "-3"]);
}

#[test]
fn a_query_from_batches_to_batches_restarts_where_it_failed() {
    let (session, source, store) = (session(2), Batches::default(), MemoryStore::new());
    let (send, receive) = mpsc::channel();
    let start = |fails_at| {
        let send = send.clone();
        let sink = arrow::foreach_batch(move |batches, id| match id == fails_at {
            true => Err("not now".into()),
            false => Ok(send.send((id, batches))?),
        });
        let rows = session.read_stream().source(source.clone()).load::<u32>().unwrap();
        rows.write_stream().sink(sink).checkpoint_store(store.clone()).start().unwrap()
    };
    let query = start(1);
    source.add(to_batch(&(0..20_000).collect::<Vec<u32>>()).unwrap());
    query.process_all_available().unwrap();
    source.add(to_batch(&[20_000_u32]).unwrap());
    assert_mentions(query.await_termination().unwrap_err(), &["not now"]);
    start(u64::MAX).process_all_available().unwrap();

    let (ids, batches): (Vec<_>, Vec<_>) = receive.try_iter().unzip();
    let batches = batches.concat();
    assert_eq!(ids, [0, 1]);
    assert_eq!(
        batches.iter().map(RecordBatch::num_rows).collect::<Vec<_>>(),
        [8192, 8192, 3616, 1]
    );
    let rows = batches.iter().flat_map(|batch| from_batch::<u32>(batch).unwrap());
    assert!(sorted(rows.collect()).into_iter().eq(0..=20_000));
}
