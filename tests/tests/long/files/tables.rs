//! A table is never silently empty or half read.

use std::fs;
use std::io::Write;
use std::time::SystemTime;

use penstock::ErrorKind;
use penstock::prelude::*;

use super::rig::*;

/// A join with `table`, as a function that sends two sales and counts those that come out.
fn join_with(job: &Job, table: Files) -> penstock::Result<impl Fn() -> usize> {
    let (input, sink) = (MemoryStream::new(), MemorySink::new());
    let shops = job.session.read().source(table).load::<Sale>()?.refresh_every(mins(10));
    let query = stream_query! {
        from sold in job.session.read_stream().source(input.clone()).load::<Sale>()?;
        join shop in shops on sold.shop == shop.shop;
        select shop.unit_price;
        into sink.clone();
    }
    .start()?;
    Ok(move || {
        input.add([sale("a", None), sale("b", None)]);
        query.process_all_available().unwrap();
        sink.take().len()
    })
}

#[test]
fn a_lookup_table_that_is_missing_or_half_there_is_refused() {
    let job = Job::new();
    for (name, text) in [("blank/a", ""), ("half/a", "shop\na\n"), ("half/b", " \n")] {
        job.append(name, text);
        job.set_modified(name, SystemTime::UNIX_EPOCH);
    }
    job.append("cut/a", &gzip("shop\na\nb\n")[..15]);
    job.set_modified("cut/a", SystemTime::UNIX_EPOCH);
    let spaces = " ".repeat(5000);
    for (name, text) in [
        ("commas", ",\n,\n"),
        ("sep", "sep=,\n"),
        ("spaces", &spaces),
        ("no_shop", "unit_price,sh"),
        ("no_price", "shop,unit_p"),
    ] {
        job.append(name, text);
        job.set_modified(name, SystemTime::UNIX_EPOCH);
    }
    for (path, why) in [
        ("commas", "is blank"),
        ("sep", "is blank"),
        ("spaces", "is blank"),
        ("no_shop", "lacks a column"),
        ("no_price", "lacks a column"),
        ("half/*.CSV", "no file matches"),
        ("in", "has no file"),
        ("blank", "is blank"),
        ("half", "half/b"),
        ("cut", "cut short"),
    ] {
        let error = join_with(&job, Files::csv(job.path(path))).err().unwrap();
        assert_eq!(error.kind(), ErrorKind::Io, "{error}");
        assert_mentions(error, &[why]);
    }
    job.append("header.csv", "shop");
    job.append("array.json", "[]");
    assert_eq!(join_with(&job, Files::csv(job.path("header.csv"))).unwrap()(), 0);
    assert_eq!(join_with(&job, Files::json(job.path("array.json"))).unwrap()(), 0);

    assert_eq!(read::<Sale>(Files::csv(job.path("in"))).unwrap(), []);
    assert_eq!(read::<Sale>(Files::csv(job.path("in/*.csv"))).unwrap_err().kind(), ErrorKind::Io);
}

#[test]
#[cfg(target_os = "linux")]
fn a_lookup_table_that_is_being_rewritten_keeps_its_last_version() {
    let job = Job::new();
    job.append("shops.csv", "shop\na\nb");
    let joined = join_with(&job, Files::csv(job.path("shops.csv"))).unwrap();
    let mut file = fs::File::create(job.path("shops.csv")).unwrap();
    for piece in ["", "shop\na\n"] {
        file.write_all(piece.as_bytes()).unwrap();
        job.set_modified("shops.csv", SystemTime::UNIX_EPOCH);
        job.clock.advance(mins(11));
        assert_eq!(joined(), 2);
    }
    drop(file);
    job.clock.advance(mins(11));
    assert_eq!(joined(), 1);
}

#[test]
#[cfg(unix)]
fn a_table_with_a_link_that_leads_nowhere_is_refused() {
    let job = Job::new();
    job.append("in/a", "shop\na\n");
    std::os::unix::fs::symlink(job.path("gone"), job.path("in/b")).unwrap();
    let files = Files::csv(job.path("in"));
    assert_mentions(join_with(&job, files.clone()).err().unwrap(), &["in/b", "link"]);
    assert_mentions(read::<Sale>(files).unwrap_err(), &["in/b", "link"]);
    assert_eq!(job.run(job.lines()), ["a", "shop"]);
}
