//! Formats from outside the crate get all that the file source and sink do for those within it.

use std::fs;
use std::io::{Read as _, Write as _};
use std::net::TcpListener;
use std::path::Path;
use std::sync::Arc;

use penstock::connector::{BadRow, Read, Reader, RowBuffer};
use penstock::connectors::Socket;
use penstock::format::{
    FileFormat, FileWriter, FormatContext, InputFile, Json, Lines, ReadFiles, RowError, WriteFiles,
};
use penstock::prelude::*;
use penstock::storage::MemoryStore;
use penstock::{ErrorKind, Result};
use penstock_tests::pairs::Pairs;

use super::rig::*;

fn pairs(path: &Path) -> Files<Lines<Pairs>> {
    Files::new(Lines::new("pairs", Pairs), path)
}

/// Copies what is new from the job's folder `in` to `out`, and gives the bad rows.
fn copy(job: &Job) -> Result<Vec<BadRow>> {
    let bad = MemorySink::new();
    let sales = job.session.read_stream().source(pairs(&job.path("in"))).load::<Sale>()?;
    let writer = sales.write_stream().sink(pairs(&job.path("out")).roll_after(days(1)));
    let writer = writer.dead_letters(bad.clone()).checkpoint_store(job.store.clone());
    writer.trigger(Trigger::available_now()).start()?.await_termination()?;
    Ok(bad.rows())
}

#[test]
fn lines_of_a_codec_are_read_and_written_once_across_restarts() {
    let job = Job::new();
    job.put("in/a", "shop=\"a\" unit_price=1\nnonsense\n");
    job.put("in/b.gz", gzip("shop=\"b\"\r\nshop=\"c\\u0020d\"\r\n"));
    let bad = copy(&job).unwrap();
    assert_eq!(bad.len(), 2, "{bad:?}");
    let find = |why| bad.iter().find(|row| row.error.contains(why)).unwrap();
    assert_mentions(find("is no pair"), &["a, line 2", "the row is: nonsense"]);
    assert_mentions(find("holds a space"), &["b.gz, line 2"]);

    job.append("in/a", "shop=\"e\" unit_price=2\n");
    assert_eq!(copy(&job).unwrap(), []);
    let names = job.names("out");
    assert!(names.len() == 2 && names.iter().all(|name| name.ends_with(".pairs")), "{names:?}");
    let written = job.session.read().source(pairs(&job.path("out"))).load::<Sale>().unwrap();
    assert_eq!(sorted(written.collect().unwrap()), [sale("a", 1), sale("b", None), sale("e", 2)]);
}

#[test]
fn a_failure_of_a_decoder_is_no_bad_row() {
    let job = Job::new();
    job.put("in/a", "v2 shop=\"a\"\n");
    for _run in 0..2 {
        let error = copy(&job).unwrap_err();
        assert_eq!(error.kind(), ErrorKind::Query);
        assert_mentions(error, &["needs a newer program"]);
    }
}

#[test]
fn a_socket_takes_a_format() {
    let (server, good, bad) =
        (TcpListener::bind("127.0.0.1:0").unwrap(), MemorySink::new(), MemorySink::<BadRow>::new());
    let (session, socket) = (session(), Socket::new(server.local_addr().unwrap().to_string()));
    let sales = session.read_stream().source(socket.format(Json)).load::<Sale>().unwrap();
    let query = sales.write_stream().sink(good.clone()).dead_letters(bad.clone()).start().unwrap();
    let lines = "{\"shop\":1}\n{\"shop\":\"a\",\"Unit Price\":\"2\"}\n";
    server.accept().unwrap().0.write_all(lines.as_bytes()).unwrap();
    while good.rows().is_empty() || bad.rows().is_empty() {
        query.process_all_available().unwrap();
    }
    assert_eq!(good.rows(), [sale("a", 2)]);
    assert_mentions(&bad.rows()[0], &["row 1", "field `shop`"]);
}

/// A binary format for one row type: a file is its rows, a byte each, and then their count.
struct Counted;

struct CountedRows(Vec<u8>);

impl FileFormat for Counted {
    fn name(&self) -> &str {
        "counted"
    }
}

impl WriteFiles<u8> for Counted {
    fn writer(&self, _: &FormatContext<'_>) -> Result<Box<dyn FileWriter<u8>>> {
        Ok(Box::new(CountedRows(Vec::new())))
    }
}

impl FileWriter<u8> for CountedRows {
    fn write(&mut self, row: &u8, _: &mut Vec<u8>) -> Result<(), RowError> {
        self.0.push(*row);
        Ok(())
    }

    fn finish(self: Box<Self>, out: &mut Vec<u8>) -> Result<()> {
        out.extend(self.0.iter().chain(&[self.0.len() as u8]));
        Ok(())
    }
}

impl ReadFiles<u8> for Counted {
    fn reader(
        &self,
        file: Arc<dyn InputFile>,
        _: &FormatContext<'_>,
    ) -> Result<Box<dyn Reader<u8>>> {
        let mut rows = Vec::new();
        file.bytes(0)?.read_to_end(&mut rows)?;
        assert_eq!(rows.pop(), Some(rows.len() as u8));
        Ok(Box::new(CountedRows(rows)))
    }
}

impl Reader<u8> for CountedRows {
    fn read(&mut self, out: &mut RowBuffer<'_, u8>) -> Result<Read> {
        (0..).zip(self.0.drain(..)).for_each(|(position, row)| out.push(position, 1, row));
        Ok(Read::Done)
    }
}

#[test]
fn a_binary_format_needs_only_a_reader_and_a_writer() {
    let (folder, session) =
        (tempfile::tempdir().unwrap(), Session::builder().workers(1).build().unwrap());
    let files = || Files::new(Counted, folder.path());
    let write = |files: Files<Counted>| {
        let input = MemoryStream::new();
        input.add([0x1f, 0x8b, b'\n']);
        let writer = session.read_stream().source(input).load::<u8>()?.write_stream().sink(files);
        let writer = writer.checkpoint_store(MemoryStore::new()).trigger(Trigger::available_now());
        writer.start()?.await_termination()
    };
    assert_mentions(
        write(files().roll_after(secs(1))).unwrap_err(),
        &["does not apply to writing counted"],
    );
    write(files()).unwrap();
    assert_eq!(fs::read(&visible(folder.path())[0]).unwrap(), [0x1f, 0x8b, b'\n', 3]);
    let read = |files| session.read().source(files).load::<u8>()?.collect();
    assert_eq!(read(files()).unwrap(), [0x1f, 0x8b, b'\n']);
    assert_mentions(
        read(files().tail()).unwrap_err(),
        &["`tail` does not apply to reading counted"],
    );
}
