//! A sink gets each partition's rows in source order, however many workers have read them.

use std::io::Write;
use std::path::Path;

use penstock::Result;
use penstock::connector::{
    AnyMode, AnyTrigger, Delivery, Description, Epoch, ImmediateSink, Sink, SinkContext, Writer,
};
use penstock::prelude::*;

use super::rig::*;

/// Writes the numbers below the one that it gives, in files of many sizes. Some are compressed, and
/// so are read bit by bit while other workers go on to later files.
fn write_numbers(folder: &Path, seed: u64) -> u64 {
    let (mut rng, mut next) = (fastrand::Rng::with_seed(seed), 0);
    for file in 0..12 {
        let count = if rng.u8(..6) == 0 { 12_000 } else { rng.u64(1..1500) };
        let text: String = (next..next + count).map(|n| format!("{n:>200}\n")).collect();
        next += count;
        let mut out = std::fs::File::create(folder.join(format!("{file}.txt"))).unwrap();
        match rng.bool() {
            true => flate2::write::GzEncoder::new(out, flate2::Compression::none())
                .write_all(text.as_bytes()),
            false => out.write_all(text.as_bytes()),
        }
        .unwrap();
    }
    next
}

fn numbers_in(session: &Session, folder: &Path) -> Dataset<u64> {
    read(session, Files::text(folder)).map(|line: String| line.trim().parse().unwrap())
}

#[track_caller]
fn assert_counts_up(rows: Vec<u64>, end: u64) {
    assert_eq!((rows.len() as u64, rows.windows(2).find(|pair| pair[0] > pair[1])), (end, None));
}

#[test]
fn a_sink_that_is_handed_batches_gets_source_order_also_after_an_exchange() {
    for seed in 0..4 {
        let (folder, session) = (tempfile::tempdir().unwrap(), session(2 + seed as usize));
        let (end, direct, exchanged) =
            (write_numbers(folder.path(), seed), MemorySink::new(), MemorySink::new());
        let writer = numbers_in(&session, folder.path()).write_stream().sink(direct.clone());
        let first = if seed % 2 == 0 {
            writer.start()
        } else {
            writer.trigger(Trigger::continuous(NEVER)).start()
        };
        let writer =
            numbers_in(&session, folder.path()).distinct().write_stream().sink(exchanged.clone());
        let second = if seed % 2 == 0 {
            writer.start()
        } else {
            writer.trigger(Trigger::real_time(millis(50))).start()
        };
        for (query, sink) in [(first, direct), (second, exchanged)] {
            query.unwrap().process_all_available().unwrap();
            assert_counts_up(sink.rows(), end);
        }
    }
}

#[derive(Clone)]
struct InOrder(Seen<u64>);

impl Sink<u64> for InOrder {
    type Modes = AnyMode;
    type Triggers = AnyTrigger;

    fn delivery(self) -> Result<Delivery<u64>> {
        Ok(Delivery::immediate(Description::new("in order", ""), self)
            .in_source_order()
            .checkpoint_optional())
    }
}

impl ImmediateSink<u64> for InOrder {
    fn writer(&self, _: &SinkContext, _: Epoch, _: usize) -> Result<Box<dyn Writer<u64>>> {
        Ok(Box::new(self.clone()))
    }
}

impl Writer<u64> for InOrder {
    fn write(&mut self, rows: Vec<u64>) -> Result<()> {
        rows.into_iter().for_each(|row| self.0.push(row));
        Ok(())
    }

    fn finish(self: Box<Self>) -> Result<Vec<String>> {
        Ok(Vec::new())
    }
}

#[test]
fn an_immediate_sink_can_ask_for_source_order() {
    let (folder, session, seen) = (tempfile::tempdir().unwrap(), session(3), Seen::new());
    let end = write_numbers(folder.path(), 1);
    numbers_in(&session, folder.path())
        .write_stream()
        .sink(InOrder(seen.clone()))
        .start()
        .unwrap()
        .process_all_available()
        .unwrap();
    assert_counts_up(seen.all(), end);
}
