//! How a batch is shared among partitions, and cut into splits.

use penstock::Result;
use penstock::connector::{
    Batch, Description, Ledger, Offset, Planner, ReadContext, Reader, Source, SourceContext, Split,
};
use penstock::connectors::kafka::{KafkaSource, Message};
use penstock::prelude::*;
use rdkafka::producer::Producer;

use super::rig::*;

type Number = Message<String, i64>;

/// A source or its planner, whose last split of a batch is opened second, as it may be when other
/// workers are busy.
struct Overtaking<T>(T);

impl Source<Number> for Overtaking<KafkaSource> {
    fn describe(&self) -> Description {
        Source::<Number>::describe(&self.0)
    }

    fn planner(&self, cx: &SourceContext) -> Result<Box<dyn Planner>> {
        Ok(Box::new(Overtaking(Source::<Number>::planner(&self.0, cx)?)))
    }

    fn open(&self, split: &Split, cx: &ReadContext<'_>) -> Result<Box<dyn Reader<Number>>> {
        self.0.open(split, cx)
    }
}

impl Planner for Overtaking<Box<dyn Planner>> {
    fn plan(&mut self, ledger: &mut Ledger) -> Result<Option<Batch>> {
        let mut batch = self.0.plan(ledger)?;
        if let Some(batch) = &mut batch {
            assert!(batch.splits.len() >= 3, "no split lies within the hole");
            batch.splits[1..].rotate_right(1);
        }
        Ok(batch)
    }

    fn offset(&self) -> Result<Offset> {
        self.0.offset()
    }

    fn freeze(&mut self, ledger: &mut Ledger) -> Result<()> {
        self.0.freeze(ledger)
    }
}

#[test]
fn a_split_within_a_hole_may_be_opened_after_a_later_one() {
    let topic = Topic::new("hole", 1);
    topic.add(0, [1]);
    topic.begin(0..600).abort_transaction(PATIENCE).unwrap();
    topic.add(0, [2]);
    let (session, output) = (Session::builder().workers(1).build().unwrap(), MemorySink::new());
    let messages = session.read_stream().source(Overtaking(topic.source())).load::<Number>();
    let writer = messages.unwrap().map(|message| message.value).write_stream().sink(output.clone());
    writer.trigger(Trigger::available_now()).start().unwrap().await_termination().unwrap();
    assert_eq!(output.rows(), [Some(1), Some(2)]);
}

#[test]
fn partitions_take_turns_when_a_batch_has_fewer_offsets_than_there_are_partitions() {
    let (topic, session, output) = (Topic::new("turns", 3), session(), MemorySink::new());
    topic.add(0, 0..2);
    topic.add(1, 0..2);
    topic.add(2, 0..4);
    let messages = session.read_stream().source(topic.source().max_offsets_per_trigger(1));
    let partitions = messages.load::<Number>().unwrap().map(|message| message.partition);
    let writer = partitions.write_stream().sink(output.clone()).trigger(Trigger::available_now());
    writer.start().unwrap().await_termination().unwrap();
    assert_eq!(output.rows(), [0, 1, 2, 0, 1, 2, 2, 2]);
}
