//! A source may leave out the fields that a query does not read, and no result may show it.

use penstock::prelude::*;
use penstock::shape::Static;

use super::shapes::records;

fn table<T: Record>(json: &str) -> (tempfile::TempDir, Session, Dataset<T, Static>) {
    let (folder, session) = (tempfile::tempdir().unwrap(), Session::new().unwrap());
    std::fs::write(folder.path().join("a.json"), format!("{json}\n").repeat(5)).unwrap();
    let rows = session.read().source(Files::json(folder.path())).load().unwrap();
    (folder, session, rows)
}

#[test]
fn only_a_derived_reader_of_independent_fields_has_any_left_out() {
    records! {
        struct Plain { id: u8, text: String }
        struct Crossed {
            #[serde(rename(deserialize = "b"))] a: String,
            #[serde(rename(deserialize = "a"))] b: String,
        }
    }
    #[derive(Clone, Serialize, Record)]
    struct Measured {
        text: String,
        length: usize,
    }
    impl<'de> Deserialize<'de> for Measured {
        fn deserialize<D: serde::Deserializer<'de>>(input: D) -> Result<Self, D::Error> {
            #[derive(Deserialize)]
            struct Raw {
                text: String,
                length: usize,
            }
            Raw::deserialize(input)
                .map(|Raw { text, length }| Self { length: length + text.len(), text })
        }
    }

    let (_folder, _session, rows) = table::<Plain>(r#"{"id":1,"text":"abc"}"#);
    assert_eq!(rows.using_only(&["id"]).map(|row| row.text).collect().unwrap(), [""; 5]);
    let (_folder, _session, rows) = table::<Crossed>(r#"{"a":"A","b":"B"}"#);
    assert_eq!(stream_query! { from row in rows; select row.a; }.collect().unwrap(), ["B"; 5]);
    let (_folder, _session, rows) = table::<Measured>(r#"{"text":"abc","length":0}"#);
    assert_eq!(stream_query! { from row in rows; select row.length; }.collect().unwrap(), [3; 5]);
}

#[test]
fn a_field_behind_deref_is_read() {
    records! { struct Labelled { short: String, long: String } }
    struct Names {
        first: u8,
        second: u8,
    }
    impl std::ops::Deref for Labelled {
        type Target = Names;

        fn deref(&self) -> &Names {
            if self.long.is_empty() {
                &Names { first: 0, second: 0 }
            } else {
                &Names { first: 1, second: 2 }
            }
        }
    }
    let (_folder, _session, rows) = table::<Labelled>(r#"{"short":"a","long":"abc"}"#);
    let read = stream_query! { from row in rows; select (row.first, row.second, row.short.len()); };
    assert_eq!(read.collect().unwrap(), [(1, 2, 1); 5]);
}
