//! The calls of librdkafka that the crate `rdkafka` does not wrap.
//!
//! They are worth their `unsafe`: without leader epochs and topic ids, a restart after an unclean
//! election or on a topic that was made anew skipped 10 of 30 records in silence.

#![expect(unsafe_code, reason = "it calls C")]

use std::ffi::{CStr, CString, c_char};
use std::time::Duration;

use rdkafka::TopicPartitionList;
use rdkafka::bindings::{self as c, rd_kafka_AclOperation_t as Right};
use rdkafka::client::NativeClient;
use rdkafka::error::{KafkaError, KafkaResult, RDKafkaErrorCode as Code};
use rdkafka::message::BorrowedMessage;
use rdkafka::types::{RDKafkaAdminOp, RDKafkaResourceType, RDKafkaRespErr};

/// What a broker knows of a topic.
pub(super) struct TopicFacts {
    pub name: String,
    /// It is another when the topic is made anew. Brokers before Kafka 2.8 have none.
    pub id: Option<String>,
    /// Both are true if the broker does not say.
    pub can_read: bool,
    pub can_write: bool,
}

/// The number of the leader under which a record was written, or -1.
#[inline]
pub(super) fn leader_epoch(record: &BorrowedMessage<'_>) -> i32 {
    // SAFETY: the message lives for as long as it is borrowed.
    unsafe { c::rd_kafka_message_leader_epoch(record.ptr()) }
}

/// Adds an offset to `list`, with the leader epoch of the record before it, or -1.
pub(super) fn add_offset(
    list: &mut TopicPartitionList,
    (topic, partition): (&str, i32),
    offset: i64,
    leader_epoch: i32,
) {
    let topic = c_string(topic);
    // SAFETY: the list copies the name. The entry stays in place until the list next changes, and
    // nothing else can change it while it is borrowed.
    unsafe {
        let entry = c::rd_kafka_topic_partition_list_add(list.ptr(), topic.as_ptr(), partition);
        (*entry).offset = offset;
        c::rd_kafka_topic_partition_set_leader_epoch(entry, leader_epoch);
    }
}

/// Asks `broker`, or any if that is negative. No name may come twice.
pub(super) fn describe_topics(
    client: &NativeClient,
    broker: i32,
    names: &[&str],
    timeout: Duration,
) -> KafkaResult<Vec<TopicFacts>> {
    let names: Vec<_> = names.iter().map(|name| c_string(name)).collect();
    let mut pointers: Vec<_> = names.iter().map(|name| name.as_ptr()).collect();
    // SAFETY: the names outlive the collection, and the request copies that. All that is read of
    // the answer belongs to `event`, which is dropped last.
    unsafe {
        let topics = c::rd_kafka_TopicCollection_of_topic_names(pointers.as_mut_ptr(), names.len());
        let topics = Owned(topics, c::rd_kafka_TopicCollection_destroy);
        let kind = RDKafkaAdminOp::RD_KAFKA_ADMIN_OP_DESCRIBETOPICS;
        let event = ask(client, kind, broker, timeout, |options, queue| {
            let error = c::rd_kafka_AdminOptions_set_include_authorized_operations(options, 1);
            drop(Owned(error, c::rd_kafka_error_destroy));
            c::rd_kafka_DescribeTopics(client.ptr(), topics.0, options, queue);
        })?;
        let result = c::rd_kafka_event_DescribeTopics_result(event.0);
        let topics = array(|count| c::rd_kafka_DescribeTopics_result_topics(result, count));
        let facts = |&topic| {
            let error = c::rd_kafka_TopicDescription_error(topic);
            if !error.is_null() {
                check(c::rd_kafka_error_code(error))?;
            }
            let id = c::rd_kafka_TopicDescription_topic_id(topic);
            let has_id = !id.is_null() && c::rd_kafka_Uuid_most_significant_bits(id) != 0;
            let rights =
                array(|count| c::rd_kafka_TopicDescription_authorized_operations(topic, count));
            let has = |right| rights.is_empty() || rights.contains(&right);
            Ok(TopicFacts {
                name: text(c::rd_kafka_TopicDescription_name(topic)),
                // Kafka's own tools show it in the alphabet for URLs.
                id: has_id.then(|| {
                    text(c::rd_kafka_Uuid_base64str(id)).replace('+', "-").replace('/', "_")
                }),
                can_read: has(Right::RD_KAFKA_ACL_OPERATION_READ),
                can_write: has(Right::RD_KAFKA_ACL_OPERATION_WRITE),
            })
        };
        topics.iter().map(facts).collect()
    }
}

/// One setting of a topic. It needs the right DESCRIBE_CONFIGS.
pub(super) fn topic_setting(
    client: &NativeClient,
    broker: i32,
    (topic, name): (&str, &str),
    timeout: Duration,
) -> KafkaResult<Option<String>> {
    let topic = c_string(topic);
    // SAFETY: the request copies the resource. All that is read of the answer belongs to `event`,
    // which is dropped last.
    unsafe {
        let kind = RDKafkaResourceType::RD_KAFKA_RESOURCE_TOPIC;
        let resource = c::rd_kafka_ConfigResource_new(kind, topic.as_ptr());
        let mut resource = Owned(resource, c::rd_kafka_ConfigResource_destroy);
        let kind = RDKafkaAdminOp::RD_KAFKA_ADMIN_OP_DESCRIBECONFIGS;
        let event = ask(client, kind, broker, timeout, |options, queue| {
            c::rd_kafka_DescribeConfigs(client.ptr(), &raw mut resource.0, 1, options, queue);
        })?;
        let result = c::rd_kafka_event_DescribeConfigs_result(event.0);
        for &found in array(|count| c::rd_kafka_DescribeConfigs_result_resources(result, count)) {
            check(c::rd_kafka_ConfigResource_error(found))?;
            for &entry in array(|count| c::rd_kafka_ConfigResource_configs(found, count)) {
                if text(c::rd_kafka_ConfigEntry_name(entry)) == name {
                    return Ok(Some(text(c::rd_kafka_ConfigEntry_value(entry))));
                }
            }
        }
        Ok(None)
    }
}

/// Has `send` make a request with the options and the queue that it is given, and waits for the answer.
fn ask(
    client: &NativeClient,
    kind: RDKafkaAdminOp,
    broker: i32,
    timeout: Duration,
    send: impl FnOnce(*mut c::rd_kafka_AdminOptions_t, *mut c::rd_kafka_queue_t),
) -> KafkaResult<Owned<c::rd_kafka_event_t>> {
    let millis = timeout.as_millis().min(60_000) as i32;
    let mut why = [0; 256];
    // SAFETY: the client outlives both. A request keeps a copy of the options and a reference to the
    // queue, so an answer that comes late is dropped. The setters fail only for values out of range.
    unsafe {
        let queue = Owned(c::rd_kafka_queue_new(client.ptr()), c::rd_kafka_queue_destroy);
        let options = c::rd_kafka_AdminOptions_new(client.ptr(), kind);
        let options = Owned(options, c::rd_kafka_AdminOptions_destroy);
        c::rd_kafka_AdminOptions_set_request_timeout(
            options.0,
            millis,
            why.as_mut_ptr(),
            why.len(),
        );
        if broker >= 0 {
            c::rd_kafka_AdminOptions_set_broker(options.0, broker, why.as_mut_ptr(), why.len());
        }
        send(options.0, queue.0);
        let event =
            Owned(c::rd_kafka_queue_poll(queue.0, millis + 1000), c::rd_kafka_event_destroy);
        if event.0.is_null() {
            return Err(KafkaError::AdminOp(Code::OperationTimedOut));
        }
        check(c::rd_kafka_event_error(event.0)).map(|()| event)
    }
}

/// An object of librdkafka's, or null, and the function that frees it.
struct Owned<T>(*mut T, unsafe extern "C" fn(*mut T));

impl<T> Drop for Owned<T> {
    fn drop(&mut self) {
        if !self.0.is_null() {
            // SAFETY: nothing else frees it.
            unsafe { (self.1)(self.0) }
        }
    }
}

fn check(code: RDKafkaRespErr) -> KafkaResult<()> {
    match Code::from(code) {
        Code::NoError => Ok(()),
        code => Err(KafkaError::MetadataFetch(code)),
    }
}

fn c_string(topic: &str) -> CString {
    CString::new(topic).expect("a topic's name has been checked")
}

/// # Safety
///
/// `get` gives null, or as many items as it says, which must outlive the slice.
unsafe fn array<'a, T>(get: impl FnOnce(*mut usize) -> *const T) -> &'a [T] {
    let mut count = 0;
    let items = get(&raw mut count);
    // SAFETY: the caller has promised it.
    if items.is_null() { &[] } else { unsafe { std::slice::from_raw_parts(items, count) } }
}

/// # Safety
///
/// `text` is null, or ends with a zero.
unsafe fn text(text: *const c_char) -> String {
    // SAFETY: the caller has promised it.
    let text = if text.is_null() { c"" } else { unsafe { CStr::from_ptr(text) } };
    text.to_string_lossy().into_owned()
}
