//! Reads Spark's options into a source or a sink.

use std::collections::BTreeMap;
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
            "assign",
            "starting_offsets",
            "starting_timestamp",
            "ending_offsets",
            "ending_timestamp",
            "max_offsets_per_trigger",
            "include_headers",
            "fail_on_data_loss",
            "accept_gap",
            "accept_new_topic",
            "report_to_group",
            "discovery_interval_ms",
            "group_id_prefix",
            "retry_for_ms",
        ]
    }

    fn source(&self, options: &Options, schema: &Schema) -> Result<Arc<dyn Source<Row>>> {
        let topics = topics(options)?;
        let mut subscription = Subscription::new(&brokers(options)?.settings, topics);
        set_start(&mut subscription, options)?;
        set_end(&mut subscription, options)?;
        subscription.group = options.get("report_to_group")?;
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
        for text in comma_separated(&options.get::<String>("accept_new_topic")?.unwrap_or_default())
        {
            let (topic, id) = text.split_once(':').ok_or_else(|| {
                refused(format!(
                    "the option `accept_new_topic` cannot be {text:?}: write `orders:ID`"
                ))
            })?;
            subscription.new_topics.push((topic.to_owned(), id.to_owned()));
        }
        let headers = options.get("include_headers")?.unwrap_or(false);
        Ok(Arc::new(RowSource::new(subscription, schema, headers)?))
    }
}

impl SinkProvider for Provider {
    fn options(&self) -> &[&str] {
        &[
            "kafka.*",
            "topic",
            "default_topic",
            "immediate",
            "assume_written",
            "group_id_prefix",
            "retry_for_ms",
        ]
    }

    fn sink(&self, options: &Options, schema: &Schema) -> Result<DynSink> {
        let (topic, reads_column) = match (
            options.get::<String>("topic")?,
            options.get("default_topic")?,
        ) {
            (Some(topic), None) => (topic, false),
            (None, Some(topic)) => (topic, true),
            _ => {
                return Err(refused(
                    "set either the option `topic`, or `default_topic` to have the column `topic` choose",
                ));
            }
        };
        let mut sink = brokers(options)?.sink(topic);
        sink = sink.encode(row_encoder(schema, reads_column)?);
        if let Some(text) = options.get::<String>("assume_written")? {
            let parts = text.split_once(':');
            let parts = parts.and_then(|(id, is)| Some((id.parse().ok()?, is.parse().ok()?)));
            let (batch_id, is_written) = parts.ok_or_else(|| {
                refused(format!("the option `assume_written` cannot be {text:?}: write `7:true`"))
            })?;
            sink = sink.assume_written(batch_id, is_written);
        }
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

fn topics(options: &Options) -> Result<Topics> {
    let [names, pattern, assigned] =
        ["subscribe", "subscribe_pattern", "assign"].map(|name| options.get::<String>(name));
    match (names?, pattern?, assigned?) {
        (Some(names), None, None) => {
            Ok(Topics::Named(comma_separated(&names).map(str::to_owned).collect()))
        }
        (None, Some(pattern), None) => Ok(Topics::Matching(pattern)),
        (None, None, Some(json)) => {
            let topics: BTreeMap<String, Vec<i32>> =
                serde_json::from_str(&json).map_err(|error| {
                    refused(format!(
                        "the option `assign` is JSON such as {{\"orders\": [0, 1]}}, and cannot be \
                     {json:?}: {error}"
                    ))
                })?;
            let partitions = topics.iter().flat_map(|(topic, numbers)| {
                numbers.iter().map(|number| Partition::new(topic, *number))
            });
            Ok(Topics::Assigned(partitions.collect()))
        }
        _ => Err(refused("set one of the options `subscribe`, `subscribe_pattern` and `assign`")),
    }
}

/// Reads `ending_offsets` and `ending_timestamp`.
fn set_end(subscription: &mut Subscription, options: &Options) -> Result<()> {
    subscription.end_time = options.get("ending_timestamp")?.map(Timestamp::from_millis);
    let text = options.get::<String>("ending_offsets")?;
    if let Some(json) = text.filter(|text| !text.trim().eq_ignore_ascii_case("latest")) {
        let offsets = by_partition(&parse_offsets(&json, "`ending_offsets` is `latest`")?);
        subscription.end_offsets.extend(offsets.into_iter().filter(|(_, end)| *end != LATEST));
    }
    Ok(())
}

/// `option` says what else it can be.
fn parse_offsets(json: &str, option: &str) -> Result<ByTopic> {
    serde_json::from_str(json).map_err(|error| {
        refused(format!(
            "the option {option} or JSON such as {{\"orders\": {{\"0\": 23}}}}, and cannot be \
             {json:?}: {error}"
        ))
    })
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
            let topics = parse_offsets(json, "`starting_offsets` is `earliest`, `latest`")?;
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
