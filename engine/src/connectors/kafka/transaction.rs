//! Publishes an epoch exactly once: its records and a marker, in one transaction.
//!
//! The marker is a consumer group's offset for the topic's first partition. It holds the epoch's
//! number, with the run's id as its metadata. The group and the transactional id are named after
//! the query and the sink, so no other query sees the marker, and every run of this one does.
//!
//! A producer *claims* the id before it writes. That ends any earlier producer's transaction and
//! fences it, so the marker that is read next stays true until this producer is fenced in turn.
//! Every doubt, such as a commit without an answer, is settled by claiming and reading again.

use std::sync::{Arc, mpsc};
use std::time::Duration;

use penstock_core::connector::SinkContext;
use penstock_core::error::{Context, Error, ErrorKind, Result};
use rdkafka::consumer::Consumer as _;
use rdkafka::error::{KafkaError, KafkaResult};
use rdkafka::producer::{Producer as _, PurgeConfig};
use rdkafka::{Offset, TopicPartitionList};

use super::client::{self, Consumer};
use super::patience::{Attempt, Failure, Patience};
use super::producer::Producer;
use super::{Kafka, Outgoing};

/// How long a call blocks before the wait is looked at. Calling again resumes it.
const SLICE: Duration = Duration::from_secs(1);
const MARKER_TIMEOUT: Duration = Duration::from_secs(15);

struct Marker {
    epoch: u64,
    run_id: String,
}

pub(super) struct Transactions {
    kafka: Kafka,
    topic: String,
    id: String,
    cx: SinkContext,
    patience: Patience,
    /// It reads a marker only once no transaction is pending on it.
    markers: Consumer,
    producer: Arc<Producer>,
    claimed: bool,
}

impl Transactions {
    /// Connects, and gives the marker. It claims nothing, so a start that is then refused does not
    /// disturb a run that is going well.
    pub fn open(kafka: &Kafka, topic: &str, cx: &SinkContext) -> Result<(Self, Option<u64>)> {
        let id = format!("{}-{}-{}", kafka.id_prefix, cx.query_id, cx.name);
        let run = cx.clone();
        let patience = Patience::new(kafka, move || run.is_stopping());
        let producer = producer(kafka, topic, &id)?;
        let markers = marker_reader(kafka, &id, "read_committed")?;
        producer.check_topic(&patience)?;
        let (kafka, topic, cx) = (kafka.clone(), topic.to_owned(), cx.clone());
        let opened = Self { kafka, topic, id, cx, patience, markers, producer, claimed: false };
        if opened.cx.committed.is_none() {
            return Ok((opened, None));
        }
        // A killed run's transaction would hold up the other reader until it timed out.
        let impatient = marker_reader(&opened.kafka, &opened.id, "read_uncommitted")?;
        let marker = opened.read_marker(&impatient)?;
        Ok((opened, marker.map(|marker| marker.epoch)))
    }

    pub fn publish(&mut self, epoch: u64, records: &[Outgoing]) -> Result<()> {
        let mut wait = None;
        loop {
            let Err(failure) = self.attempt(epoch, records) else { return Ok(()) };
            if std::mem::take(&mut self.claimed) {
                // An open transaction holds up the topic's readers. If this fails, the next claim
                // or the broker's timeout ends it.
                self.abort();
            }
            wait.get_or_insert_with(|| self.patience.wait()).pause_after(failure)?;
            self.producer = producer(&self.kafka, &self.topic, &self.id)?;
        }
    }

    fn attempt(&mut self, epoch: u64, records: &[Outgoing]) -> Attempt<()> {
        if !self.claimed && self.claim()? >= Some(epoch) {
            return Ok(());
        }
        let (client, tally) = (&self.producer.client, Arc::default());
        self.resume(|| client.begin_transaction())?;
        for record in records {
            self.producer.send(record, &tally, &self.patience)?;
        }
        self.producer.confirm(&tally, &self.patience)?;
        self.send_marker(epoch)?;
        // Otherwise the commit waits for stray events, a tenth of a second at a time.
        self.producer.serve();
        self.resume(|| client.commit_transaction(SLICE))
    }

    /// Adds the marker to the transaction. The call cannot be made in slices, and librdkafka never
    /// returns from it if the group's coordinator has left the cluster. So it is made on a thread
    /// that can be left behind, with a producer that the next claim fences.
    fn send_marker(&self, epoch: u64) -> Attempt<()> {
        let mut marker = TopicPartitionList::new();
        let mut entry = marker.add_partition(&self.topic, 0);
        entry.set_metadata(&self.cx.run_id);
        entry.set_offset(Offset::Offset(epoch as i64)).expect("an epoch's number is an offset");
        let group = self.markers.group_metadata().expect("the consumer has a group");
        let (producer, (answer, answers)) = (self.producer.clone(), mpsc::channel());
        let send = move || {
            let sent = producer.client.send_offsets_to_transaction(&marker, &group, MARKER_TIMEOUT);
            drop(producer);
            drop(answer.send(sent));
        };
        let thread = std::thread::Builder::new().name("kafka-marker".to_owned()).spawn(send);
        thread.context(|| "cannot start the thread `kafka-marker`")?;

        let (mut wait, silence) =
            (self.patience.wait(), || "the marker is not confirmed".to_owned());
        for _ in 0..=MARKER_TIMEOUT.as_secs() / SLICE.as_secs() {
            match answers.recv_timeout(SLICE) {
                Ok(sent) => return sent.map_err(|error| self.producer.failure(&error)),
                Err(_) => wait.check(silence)?,
            }
        }
        Err(Failure::Passing(silence()))
    }

    /// Fences every other producer of this id, and gives the newest epoch that has been published.
    fn claim(&mut self) -> Attempt<Option<u64>> {
        self.resume(|| self.producer.client.init_transactions(SLICE))?;
        self.claimed = true;
        match self.read_marker(&self.markers)? {
            Some(Marker { epoch, run_id })
                if Some(epoch) > self.cx.committed && run_id != self.cx.run_id =>
            {
                let message = format!(
                    "another run of this query, {run_id}, has published epoch {epoch} to the topic `{}`",
                    self.topic
                );
                Err(Error::new(ErrorKind::Fenced, message).into())
            }
            marker => Ok(marker.map(|marker| marker.epoch)),
        }
    }

    fn abort(&self) {
        // The abort waits for the records' delivery reports, and does not serve them itself.
        self.producer.client.purge(PurgeConfig::default().queue());
        let _ = self.producer.client.flush(SLICE);
        let _ = self.producer.client.abort_transaction(SLICE);
    }

    /// Repeats a call for as long as librdkafka says that it can be resumed.
    fn resume(&self, call: impl Fn() -> KafkaResult<()>) -> Attempt<()> {
        let mut wait = self.patience.wait();
        loop {
            let Err(error) = call() else { return Ok(()) };
            let resumable = match &error {
                KafkaError::Transaction(error) => error.is_retriable(),
                other => matches!(other, KafkaError::Flush(_)),
            };
            match self.producer.failure(&error) {
                failure @ Failure::Lasting(_) => return Err(failure),
                failure if resumable => wait.pause_after(failure)?,
                failure => return Err(failure),
            }
        }
    }

    fn read_marker(&self, consumer: &Consumer) -> Result<Option<Marker>> {
        self.patience.retry(|timeout| {
            let failed = |error| client::failure(consumer, &error);
            let mut asked = TopicPartitionList::new();
            asked.add_partition(&self.topic, 0);
            let answer = consumer.committed_offsets(asked, timeout).map_err(failed)?;
            client::serve(consumer);
            let Some(entry) = answer.find_partition(&self.topic, 0) else { return Ok(None) };
            entry.error().map_err(failed)?;
            let epoch = entry.offset().to_raw().and_then(|offset| u64::try_from(offset).ok());
            Ok(epoch.map(|epoch| Marker { epoch, run_id: entry.metadata().to_owned() }))
        })
    }
}

fn producer(kafka: &Kafka, topic: &str, id: &str) -> Result<Arc<Producer>> {
    // Bootstrapping again after an outage would leave librdkafka with a coordinator that it has
    // discarded, and waits for. A failed transaction is retried with a new producer in any case.
    let defaults = [("metadata.recovery.strategy", "none")];
    Producer::new(kafka, topic, &defaults, &[("transactional.id", id)]).map(Arc::new)
}

fn marker_reader(kafka: &Kafka, id: &str, isolation: &str) -> Result<Consumer> {
    let fixed = [("group.id", id), ("isolation.level", isolation), ("enable.auto.commit", "false")];
    client::create(kafka, &[], &fixed)
}
