//! Keys and values go through the same formats as files, and through a user's own.

use std::sync::Arc;

use penstock::connector::BadRow;
use penstock::connectors::kafka::Message;
use penstock::format::{Decode, Decoder, Encode, Encoder, FormatContext, Frame, Json, RowError};
use penstock::prelude::*;
use penstock::storage::MemoryStore;
use penstock::{Error, ErrorKind, Result};
use penstock_tests::pairs::Pairs;
use rdkafka::Message as _;
use rdkafka::message::{Header, OwnedHeaders};

use super::rig::*;
use super::sink::Writing;

#[test]
fn json_is_read_by_the_rules_and_options_of_files() {
    #[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
    struct Sale {
        unit_price: u32,
        at: Timestamp,
    }
    let topic = Topic::new("lenient", 1);
    let values =
        [r#"{"unit_price":250,"at":1357034400}"#, "{\n\"UnitPrice\": \"250\", \"at\": 1357034400}"];
    topic.send(values.map(|value| topic.record(0).payload(value.as_bytes())));
    let source = topic.source().value(Json.time_format("epoch_seconds"));
    let messages = session().read().source(source).load::<Message<String, Sale>>().unwrap();
    let sale = Some(Sale { unit_price: 250, at: "2013-01-01T10:00Z".parse().unwrap() });
    assert_eq!(messages.map(|message| message.value).collect().unwrap(), [sale.clone(), sale]);
}

#[test]
fn a_format_from_outside_the_crate_writes_and_reads_a_topic() {
    #[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
    struct Sale {
        cents: i64,
        shop: String,
    }
    let sale = |shop: &str, cents| Sale { cents, shop: shop.to_owned() };
    let (topic, session, input) = (Topic::new("pairs", 1), session(), MemoryStream::new());
    input.add([sale("north", 250), sale("far south", 1), sale("east", 7)]);
    let letters = MemorySink::<BadRow>::new();
    let writer = session.read_stream().source(input).load::<Sale>().unwrap().write_stream();
    let writer = writer.sink(kafka().sink(&topic.name).value(Pairs)).dead_letters(letters.clone());
    let writer = writer.checkpoint_store(MemoryStore::new()).trigger(Trigger::available_now());
    writer.start().unwrap().await_termination().unwrap();
    assert_eq!(topic.committed()[0].payload(), Some(&br#"cents=250 shop="north""#[..]));
    assert!(letters.rows()[0].error.contains("holds a space"), "{:?}", letters.rows());

    let messages = session.read().source(topic.source().value(Pairs));
    let sales = messages.load::<Message<String, Sale>>().unwrap().map(|message| message.value);
    assert_eq!(sales.collect().unwrap(), [Some(sale("north", 250)), Some(sale("east", 7))]);
}

/// A number in the radix that the header `radix` gives. It writes radix 16, and cannot write 13.
/// The radix 0 and the number 0 stand for an outage of a schema registry.
#[derive(Clone)]
struct Radix([(String, Vec<u8>); 1]);

fn radix() -> Radix {
    Radix([("radix".to_owned(), vec![16])])
}

fn outage() -> RowError {
    Error::new(ErrorKind::Data, "the registry is down").into()
}

impl Decode<i64> for Radix {
    fn decode(&self, _: &[u8]) -> Result<i64, BoxError> {
        Err("it needs headers".into())
    }

    fn decoder(self: Arc<Self>, _: &FormatContext<'_>) -> Result<impl Decoder<i64> + use<>> {
        Ok(radix())
    }
}

impl Decoder<i64> for Radix {
    fn decode(&mut self, frame: Frame<'_>) -> Result<i64, RowError> {
        let text = str::from_utf8(frame.bytes()).map_err(RowError::bad)?;
        match frame.header("radix") {
            Some([0]) => Err(outage()),
            Some(&[radix]) => i64::from_str_radix(text, radix.into()).map_err(RowError::bad),
            _ => Err(RowError::bad("it has no radix")),
        }
    }
}

impl Encode<i64> for Radix {
    fn encode(&self, _: &i64, _: &mut Vec<u8>) -> Result<(), BoxError> {
        Err("it needs headers".into())
    }

    fn encoder(self: Arc<Self>, _: &FormatContext<'_>) -> Result<impl Encoder<i64> + use<>> {
        Ok(radix())
    }
}

impl Encoder<i64> for Radix {
    fn encode(&mut self, number: &i64, out: &mut Vec<u8>) -> Result<(), RowError> {
        match number {
            0 => return Err(outage()),
            13 => return Err(RowError::bad("it is unlucky")),
            _ => out.extend(format!("{number:x}").bytes()),
        }
        Ok(())
    }

    fn headers(&self) -> &[(String, Vec<u8>)] {
        &self.0
    }
}

/// The values of the topic, and why others were bad rows.
fn read(topic: &Topic) -> Result<(Vec<Option<i64>>, Vec<String>)> {
    let (session, good, bad) = (session(), MemorySink::new(), MemorySink::<BadRow>::new());
    let messages = session.read_stream().source(topic.source().value(radix()));
    stream_query! { from message in messages.load::<Message<String, i64>>()?; select message.value; }
        .write_stream()
        .sink(good.clone())
        .dead_letters(bad.clone())
        .trigger(Trigger::available_now())
        .start()?
        .await_termination()?;
    Ok((good.rows(), bad.rows().into_iter().map(|row| row.error).collect()))
}

#[test]
fn a_decoder_sees_headers_and_may_fail_the_query_past_the_bad_row_policy() {
    let topic = Topic::new("radix", 1);
    let send = |radixes: &[u8]| {
        let add =
            |all: OwnedHeaders, radix| all.insert(Header { key: "radix", value: Some(radix) });
        let headers = radixes.chunks(1).fold(OwnedHeaders::new(), add);
        topic.send([topic.record(0).payload(b"11").headers(headers)]);
    };
    [&[2][..], &[2, 8], &[]].into_iter().for_each(send);
    let (good, bad) = read(&topic).unwrap();
    assert_eq!((good, bad), (vec![Some(3), Some(9)], vec!["the value: it has no radix".into()]));
    send(&[0]);
    assert_error(read(&topic), ErrorKind::Data, &["offset 3: the value: the registry is down"]);
}

#[test]
fn an_encoder_adds_headers_and_may_fail_the_query_past_the_bad_row_policy() {
    let topic = Topic::new("radix", 1);
    let sink = || kafka().sink(&topic.name).value(radix()).key_as(Json, |number| [*number]);
    Writing::of([255]).run(sink()).unwrap();
    let write = |numbers: [i64; 2]| {
        let (session, input) = (session(), MemoryStream::new());
        input.add(numbers);
        let writer = session.read_stream().source(input).load()?.write_stream();
        let writer = writer.sink(sink().immediate()).dead_letters(MemorySink::<BadRow>::new());
        writer.trigger(Trigger::available_now()).start()?.await_termination()
    };
    write([13, 16]).unwrap();
    assert_eq!(read(&topic).unwrap(), (vec![Some(255), Some(16)], vec![]));
    let record = topic.committed().remove(0);
    assert_eq!((record.key(), record.payload()), (Some(&b"[255]"[..]), Some(&b"ff"[..])));
    assert_error(write([0, 1]), ErrorKind::Data, &["cannot encode a row: the registry is down"]);
}
