//! Damaged input for Debezium's records.

use penstock_core::connector::edit::{Action, CellDecoder};
use penstock_core::record::Record;
use serde::de::IgnoredAny;

use super::{Encoding, Envelopes, RowDecoder};
use crate::format::fuzz_tests::{WIDE, Wide, first_line_and_rest};
use crate::fuzz::fuzz;

/// The row that a record leaves, if it leaves one.
fn row(key: Option<&[u8]>, value: &[u8]) -> Result<Option<Wide>, String> {
    let fields = Wide::schema().columns();
    let stated = vec![Encoding::Unknown; fields.len()];
    let edit = Envelopes::new(fields, stated, "t", true).edit(key, Some(value));
    let Some(Action::Put(cells) | Action::Add(cells) | Action::Replace { row: cells, .. }) =
        edit.map_err(|error| error.to_string())?.map(|edit| edit.action)
    else {
        return Ok(None);
    };
    let mut decoder = RowDecoder::<Wide>::new("t".to_owned()).unwrap();
    serde_json::from_str::<IgnoredAny>(&decoder.show(&cells)).expect("the cells are JSON");
    decoder.decode(&cells).map(Some)
}

/// A sample is a key, which may be empty, and on the next line a value.
#[test]
fn fuzz_debezium_records() {
    let with_schema = r#"{"schema":{},"payload":{"id":1}}
        {"schema":{"fields":[{"field":"after","fields":[
            {"field":"price","name":"a.Decimal","parameters":{"scale":"2"}},
            {"field":"big","name":"a.VariableScaleDecimal"},{"field":"day","name":"a.Date"},
            {"field":"at","name":"a.MicroTimestamp"},{"field":"local","name":"a.NanoTimestamp"},
            {"field":"json","name":"a.Json"},{"field":"list","items":{"items":{}}}]}]},
        "payload":{"op":"c","source":{"ts_ms":1357034400000},"after":{"id":1,"name":"a",
            "price":"BOI=","big":{"scale":-3,"value":"/w=="},"day":15736,"at":1357034400000000,
            "local":1357034400000000001,"json":"{\"a\":[1]}","list":[[1],[]],"raw":"AP8="}}}"#;
    let samples = [
        with_schema,
        &format!("1\n{{\"op\":\"r\",\"after\":{WIDE}}}"),
        "\n{\"op\":\"u\",\"before\":{\"id\":1},\"after\":{\"id\":2,\"name\":\"\",\"at\":\"infinity\",\"list\":[[3]]}}",
        "1\n{\"op\":\"u\",\"after\":{\"id\":1,\"name\":\"__debezium_unavailable_value\"}}",
        "1\n{\"op\":\"d\",\"before\":{\"id\":1},\"after\":null}",
    ];
    fuzz(&samples, |bytes| {
        let (key, value) = first_line_and_rest(bytes);
        row(Some(key).filter(|key| !key.is_empty()), value).is_ok()
    });
}

fn with_field(field: &str) -> Result<Option<Wide>, String> {
    row(Some(b"1"), format!(r#"{{"op":"c","after":{{"id":1,"name":"a",{field}}}}}"#).as_bytes())
}

#[test]
fn a_value_that_is_nested_too_deep_is_a_bad_row() {
    let nested =
        |depth| with_field(&format!("\"json\":{}{}", "[".repeat(depth), "]".repeat(depth)));
    assert!(nested(100).is_ok());
    assert!(nested(100_000).unwrap_err().ends_with("values are nested more than 127 deep"));
}

#[test]
fn a_decimal_is_refused_for_its_value_or_its_scale_and_not_for_its_length() {
    let big = |scale: i32, bytes: &str| {
        with_field(&format!(r#""big":{{"scale":{scale},"value":"{bytes}"}}"#))
    };
    let (one, too_large) = ("AAAAAAAAAAAAAAAAAAAAAAE=", "AQAAAAAAAAAAAAAAAAAAAAE=");
    assert!(format!("{:?}", big(-2, one)).contains("big: Some(100)"));
    assert!(big(0, too_large).unwrap_err().contains("over 38 digits"));
    assert!(big(1001, one).unwrap_err().contains("the scale 1001"));
}
