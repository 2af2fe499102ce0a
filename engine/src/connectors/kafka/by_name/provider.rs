//! Reads Spark's options into a source or a sink.

use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

use penstock_core::connector::Source;
use penstock_core::error::{Result, refused};
use penstock_core::record::Schema;
use penstock_core::row::Row;
use penstock_core::time::Timestamp;

use super::columns::{RowSource, row_encoder};
use crate::connectors::kafka::builder::Kafka;
use crate::connectors::kafka::source::{
    ByTopic, Partition, Start, Subscription, Topics, by_partition,
};
use crate::connectors::{DynSink, SinkProvider, SourceProvider};
use crate::options::Options;

/// What Spark's JSON of offsets has for a partition's two ends.
const LATEST: i64 = -1;
const EARLIEST: i64 = -2;

pub(in crate::connectors) struct Provider;

impl SourceProvider for Provider {
    fn options(&self) -> &[&str] {
        &[
            "kafka.*",
            "subscribe",
            "subscribe_pattern",
            "starting_offsets",
            "starting_timestamp",
            "max_offsets_per_trigger",
            "include_headers",
            "fail_on_data_loss",
            "accept_gap",
            "discovery_interval_ms",
            "group_id_prefix",
            "retry_for_ms",
        ]
    }

    fn source(&self, options: &Options, schema: &Schema) -> Result<Arc<dyn Source<Row>>> {
        let topics = match (options.get::<String>("subscribe")?, options.get("subscribe_pattern")?)
        {
            (Some(names), None) => {
                Topics::Named(comma_separated(&names).map(str::to_owned).collect())
            }
            (None, Some(pattern)) => Topics::Matching(pattern),
            _ => return Err(refused("set one of the options `subscribe` and `subscribe_pattern`")),
        };
        let mut subscription = Subscription::new(&brokers(options)?.settings, topics);
        set_start(&mut subscription, options)?;
        subscription.max_offsets = options.get("max_offsets_per_trigger")?;
        if let Some(millis) = options.get("discovery_interval_ms")? {
            subscription.discovery_interval = Duration::from_millis(millis);
        }
        if options.get("fail_on_data_loss")? == Some(false) {
            return Err(refused(
                "`fail_on_data_loss` cannot be turned off: when records are lost, the error says how \
                 to accept that one gap with the option `accept_gap`",
            ));
        }
        for text in comma_separated(&options.get::<String>("accept_gap")?.unwrap_or_default()) {
            let (partition, offsets) = parse_gap(text).ok_or_else(|| {
                refused(format!(
                    "the option `accept_gap` cannot be {text:?}: write `orders:0:10..25`"
                ))
            })?;
            subscription.gaps.add(partition, offsets);
        }
        let headers = options.get("include_headers")?.unwrap_or(false);
        Ok(Arc::new(RowSource::new(subscription, schema, headers)?))
    }
}

impl SinkProvider for Provider {
    fn options(&self) -> &[&str] {
        &["kafka.*", "topic", "immediate", "group_id_prefix", "retry_for_ms"]
    }

    fn sink(&self, options: &Options, schema: &Schema) -> Result<DynSink> {
        let sink = brokers(options)?.sink(options.require::<String>("topic")?);
        let sink = sink.encode(row_encoder(schema)?);
        let immediate = options.get("immediate")?.unwrap_or(false);
        Ok(DynSink::new(if immediate { sink.immediate() } else { sink }))
    }
}

/// Reads the options that sources and sinks share.
fn brokers(options: &Options) -> Result<Kafka> {
    let mut kafka = Kafka::new(options.require::<String>("kafka.bootstrap.servers")?);
    for (name, value) in options.with_prefix("kafka.") {
        let name = name.to_lowercase();
        if name != "bootstrap.servers" {
            kafka = kafka.set(name, value);
        }
    }
    if let Some(prefix) = options.get::<String>("group_id_prefix")? {
        kafka = kafka.id_prefix(prefix);
    }
    if let Some(millis) = options.get("retry_for_ms")? {
        kafka = kafka.retry_for(Duration::from_millis(millis));
    }
    Ok(kafka)
}

/// Reads `starting_offsets` and `starting_timestamp`.
fn set_start(subscription: &mut Subscription, options: &Options) -> Result<()> {
    let text = options.get::<String>("starting_offsets")?;
    match (text.as_deref().map(str::trim), options.get("starting_timestamp")?) {
        (Some(_), Some(_)) => {
            return Err(refused("set only one of `starting_offsets` and `starting_timestamp`"));
        }
        (None, Some(millis)) => subscription.start = Start::Time(Timestamp::from_millis(millis)),
        (None, None) => {}
        (Some(word), None) if word.eq_ignore_ascii_case("earliest") => {}
        (Some(word), None) if word.eq_ignore_ascii_case("latest") => {
            subscription.start = Start::Latest
        }
        (Some(json), None) => {
            let topics: ByTopic = serde_json::from_str(json).map_err(|error| {
                refused(format!(
                    "the option `starting_offsets` is `earliest`, `latest` or JSON such as \
                     {{\"orders\": {{\"0\": 23}}}}, and cannot be {json:?}: {error}"
                ))
            })?;
            for (partition, offset) in by_partition(&topics) {
                match offset {
                    EARLIEST => {}
                    LATEST => subscription.start_at_end.push(partition),
                    _ => subscription.start_offsets.extend([(partition, offset)]),
                }
            }
        }
    }
    Ok(())
}

fn comma_separated(text: &str) -> impl Iterator<Item = &str> {
    text.split(',').map(str::trim).filter(|item| !item.is_empty())
}

/// Parses `topic:partition:from..until`.
fn parse_gap(text: &str) -> Option<(Partition, Range<i64>)> {
    let (topic, rest) = text.split_once(':')?;
    let (number, offsets) = rest.split_once(':')?;
    let (from, until) = offsets.split_once("..")?;
    Some((Partition::new(topic, number.parse().ok()?), from.parse().ok()?..until.parse().ok()?))
}
