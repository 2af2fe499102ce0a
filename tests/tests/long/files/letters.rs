//! What a dead letter keeps of its row, and the limit on how many there may be.

use penstock::connector::BadRow;
use penstock::prelude::*;
use penstock::{ErrorKind, Result};

use super::rig::*;

#[test]
fn a_letter_has_the_bytes_of_its_row() {
    let rows: [&[u8]; 4] = [b"{\"shop\":\xff\xfe}", b"\0\\x00\t", b"b\"a\"", "é\\n".as_bytes()];
    let folder = folder_of(&[("a.json", rows.join(&b'\n'))]);
    let (_, letters) = sift(Files::json(folder.path()));
    let bytes: Vec<_> = letters.iter().map(|(_, letter)| letter.bytes().unwrap()).collect();
    assert_eq!(bytes, rows);
    assert_eq!(letters[0].1.text.as_deref(), Some(r#"b"{\"shop\":\xff\xfe}""#));
    assert_eq!(letters[3].1.text.as_deref(), Some("é\\n"));
}

#[test]
fn a_letter_of_a_question_mark_has_its_row() -> Result<()> {
    let csv = "shop, extra, unit_price\nnorth, x, 1\nsouth, y, NA\nwest, z, -1\n";
    let json = "{\"shop\":\"north\",\"unit_price\":1}\n{\"shop\":\"south\", \"extra\":1}\n{\"shop\":\"west\",\"unit_price\":-1}\n";
    let folder = folder_of(&[("a.csv", csv), ("a.json", json)]);
    let at = |name| folder.path().join(name);
    for (files, original) in [
        (Files::csv(at("a.csv")), "south, y, NA"),
        (Files::json(at("a.json")), "{\"shop\":\"south\", \"extra\":1}"),
    ] {
        let (session, letters) = (session(), MemorySink::<BadRow>::new());
        let prices = stream_query! {
            from sale in session.read_stream().source(files).load::<Sale>()?;
            let price = sale.unit_price.ok_or("it has no price")?;
            distinct by sale.shop;
            keep sale;
            select u64::try_from(sale.unit_price.unwrap_or_default())?;
            into MemorySink::new();
            trigger Trigger::available_now();
        };
        prices.dead_letters(letters.clone()).start()?.await_termination()?;
        let texts = sorted(letters.rows().into_iter().map(|letter| letter.text.unwrap()).collect());
        assert_eq!(texts, [original, r#"{"shop":"west","unit_price":-1}"#]);
    }
    Ok(())
}

#[test]
fn too_many_bad_rows_fail_the_query_and_commit_nothing() -> Result<()> {
    let (job, sink) = (Job::new(), MemorySink::<u32>::new());
    let run = |share: f64| {
        let rows = job.session.read_stream().source(job.lines().max_files_per_trigger(1));
        let writer = rows.load::<u32>()?.write_stream().sink(sink.clone()).skip_bad_rows();
        let writer = writer.max_bad_share(share).checkpoint_store(job.store.clone());
        writer.trigger(Trigger::available_now()).start()?.await_termination()
    };
    // A small batch is judged with those before it.
    job.put("in/1", "1\n".repeat(98));
    job.put("in/2", "x\nx\n");
    job.put("in/3", "x\n".repeat(9) + "2\n");
    let error = run(0.05).unwrap_err();
    assert_mentions(&error, &["11 of the last 110 rows", "max_bad_share", "in/3, line 1"]);
    assert_eq!((error.kind(), sink.take().len()), (ErrorKind::Data, 98));
    assert_mentions(run(5.0).unwrap_err(), &["between 0 and 1"]);
    run(0.9)?;
    assert_eq!(sink.take(), [2]);
    Ok(())
}

#[test]
fn a_letter_keeps_the_empty_cells_at_its_end() {
    let (_, bad) =
        sift(Files::csv(folder_of(&[("a.tsv", "unit_price\tshop\tc\nx\t\t\r\n")]).path()));
    assert_eq!(bad[0].1.text.as_deref(), Some("x\t\t"));
}

#[test]
fn a_large_batch_does_not_hide_a_run_of_bad_rows() -> Result<()> {
    let row = |n| format!("{{\"shop\":{}}}{:300}\n", if n < 59_500 { "\"a\"" } else { "[]" }, "");
    let folder = folder_of(&[("a.json", String::from_iter((0..60_000).map(row)))]);
    let session = session();
    let rows = session.read_stream().source(Files::json(folder.path())).load::<Sale>()?;
    let writer = rows.write_stream().sink(MemorySink::new()).skip_bad_rows().max_bad_share(0.01);
    let ran = writer.trigger(Trigger::available_now()).start()?.await_termination();
    assert_mentions(ran.unwrap_err(), &["500 of the last", "max_bad_share"]);
    Ok(())
}
