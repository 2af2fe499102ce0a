//! A Protobuf schema may have many messages. After the id comes a path of indexes that chooses one:
//! its length and then each index, as zigzag numbers. An empty path stands for the first message.

use std::sync::Arc;

use base64::Engine;
use penstock_core::error::{Result, refused};
use penstock_core::record::Schema;
use prost::Message;
use prost::encoding::{decode_varint, encode_varint};
use prost_types::{DescriptorProto, FileDescriptorProto};

use super::framing::{ReadMessage, ReadsRegistered, WritesRegistered};
use crate::format::codec::{Encode, Encoder, RowError};
use crate::format::context::FormatContext;
use crate::format::names::loosely;
use crate::format::protobuf::Protobuf;

/// One of a schema's messages.
#[derive(Clone, Default)]
struct Declared {
    /// With its package and the messages around it.
    name: String,
    path: Vec<u64>,
    /// The path as some clients write it, Python's among them, which also count the entries of maps.
    other_path: Vec<u64>,
}

/// All the messages of a schema, which is a `.proto` file or its descriptor in base64.
fn messages_of(texts: &[String]) -> Result<Vec<Declared>, String> {
    fn add(all: &mut Vec<Declared>, messages: &[DescriptorProto], outer: &Declared) {
        // The entries of maps are messages only in a descriptor, and Java's indexes leave them out.
        let is_entry = |it: &DescriptorProto| it.options.as_ref().is_some_and(|it| it.map_entry());
        for (at, (other_at, message)) in (0..).zip((0..).zip(messages).filter(|it| !is_entry(it.1)))
        {
            let declared = Declared {
                name: format!("{}.{}", outer.name, message.name()).trim_start_matches('.').into(),
                path: [&outer.path[..], &[at]].concat(),
                other_path: [&outer.other_path[..], &[other_at]].concat(),
            };
            all.push(declared.clone());
            add(all, &message.nested_type, &declared);
        }
    }
    let text = texts.last().map_or("", String::as_str);
    let file = match base64::engine::general_purpose::STANDARD.decode(text) {
        Ok(bytes) => FileDescriptorProto::decode(&*bytes).map_err(|error| error.to_string()),
        Err(_) => protox_parse::parse("schema.proto", text).map_err(|error| error.to_string()),
    };
    let (file, mut all) =
        (file.map_err(|why| format!("it is not valid Protobuf: {why}"))?, Vec::new());
    add(
        &mut all,
        &file.message_type,
        &Declared { name: file.package().into(), ..Declared::default() },
    );
    Ok(all)
}

impl Protobuf {
    fn wanted<T>(&self) -> &str {
        let own = || std::any::type_name::<T>().rsplit("::").next().unwrap_or_default();
        self.message.as_deref().unwrap_or_else(|| own())
    }

    /// prost changes the case of a name, and drops its package.
    fn is_wanted<T>(&self, Declared { name, .. }: &Declared) -> bool {
        let short = name.rsplit('.').next().unwrap_or(name);
        self.message
            .as_ref()
            .map_or_else(|| loosely(short) == loosely(self.wanted::<T>()), |it| it == name)
    }
}

fn either(
    Declared { name: one, .. }: &Declared,
    Declared { name: other, .. }: &Declared,
) -> String {
    format!("it could be a `{one}` or a `{other}`: say which with the format's `message`")
}

/// Reads a path into `path`, which is empty.
fn read_path(bytes: &mut &[u8], path: &mut Vec<u64>) -> Option<()> {
    let mut next =
        || decode_varint(bytes).ok().filter(|zigzag| zigzag % 2 == 0).map(|zigzag| zigzag / 2);
    match next()? {
        0 => path.push(0),
        len @ ..=100 => (0..len).try_for_each(|_| next().map(|index| path.push(index)))?,
        _ => return None,
    }
    Some(())
}

impl<T: Message + Default + 'static> ReadsRegistered<T> for Protobuf {
    const KIND: &str = "PROTOBUF";

    fn reader(this: &Arc<Self>, texts: &[String]) -> Result<ReadMessage<T>, String> {
        let messages = messages_of(texts)?.into_iter().map(|it| (this.is_wanted::<T>(&it), it));
        let (messages, this, mut path) = (Vec::from_iter(messages), this.clone(), Vec::new());
        if let [(_, one), (_, other), ..] = Vec::from_iter(messages.iter().filter(|it| it.0))[..] {
            return Err(either(one, other));
        }
        Ok(Box::new(move |mut header, mut bytes| {
            path.clear();
            let read = match &mut header {
                Some(header) => read_path(header, &mut path),
                None => read_path(&mut bytes, &mut path),
            };
            // Any message would decode as any other, with wrong values.
            let has_path = |it: &Declared| it.path == path || it.other_path == path;
            let mut named = messages.iter().filter(|(_, it)| read.is_some() && has_path(it));
            match (named.next(), named.next()) {
                (Some((true, _)), None) => T::decode(bytes).map_err(RowError::bad),
                (Some(one), Some(other)) if (one.0 || other.0) && this.message.is_some() => {
                    T::decode(bytes).map_err(RowError::bad)
                }
                (Some(one), Some(other)) => Err(RowError::bad(either(&one.1, &other.1))),
                (Some((false, Declared { name, .. })), None) => Err(RowError::bad(format_args!(
                    "it is a `{name}`, and not a `{}`: to read it as one, give the format `message(\"{name}\")`",
                    this.wanted::<T>()
                ))),
                (None, _) => Err(RowError::bad("it names no message of its schema")),
            }
        }))
    }
}

impl<T: Message + 'static> WritesRegistered<T> for Protobuf {
    const KIND: &str = "PROTOBUF";

    fn schema_text(&self) -> Result<Option<String>> {
        Ok(self.schema.clone())
    }

    fn writer(
        this: &Arc<Self>,
        texts: &[String],
        prefix: &mut Vec<u8>,
    ) -> Result<Box<dyn Encoder<T>>> {
        let messages = messages_of(texts).map_err(refused)?;
        let [Declared { path, .. }] =
            Vec::from_iter(messages.iter().filter(|it| this.is_wanted::<T>(it)))[..]
        else {
            let names = Vec::from_iter(messages.iter().map(|message| &*message.name)).join("`, `");
            let wanted = this.wanted::<T>();
            return Err(refused(format!(
                "it has no one message `{wanted}`: choose among `{names}` with `message`"
            )));
        };
        let path = if path == &[0] { &[] } else { &path[..] };
        for number in std::iter::once(&(path.len() as u64)).chain(path) {
            encode_varint(number * 2, prefix);
        }
        Ok(Box::new(this.clone().encoder(&FormatContext::new(&Schema::Any))?))
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::fuzz::{fuzz, fuzz_text};

    const SCHEMA: &str = r#"syntax = "proto2"; package shop; import "a.proto";
        message Sale {
            option (note) = { a: [1, 2] b { c: "\x41\101\n" } };
            map<string, int64> tags = 1;
            message Name { optional string text = 1 [default = "a"]; }
            optional group Part = 2 { optional group Inner = 3 { } }
            oneof paid { double cash = 4; }
            reserved 9 to max;
        }
        enum Kind { A = 0; } /* The end. */"#;

    fn reader(schema: &str) -> Result<ReadMessage<String>, String> {
        let format = Arc::new(Protobuf::new().message("shop.Sale.Name"));
        <Protobuf as ReadsRegistered<String>>::reader(&format, &[schema.to_owned()])
    }

    #[test]
    fn fuzz_protobuf_paths() {
        let mut read = reader(SCHEMA).unwrap();
        fuzz(&["\x04\0\0\n\x03Kim", "\x04\0\x02\n\x01a"], |bytes| {
            let (mut rest, mut path) = (bytes, Vec::new());
            let is_name =
                read_path(&mut rest, &mut path).is_some() && matches!(path[..], [0, 0 | 1]);
            let expected = String::decode(rest).ok().filter(|_| is_name);
            // Python's index of `Name` is Java's of `Part`, which the stated message settles.
            assert_eq!(read(None, bytes).ok(), expected);
            assert_eq!(read(Some(bytes), rest).ok(), expected);
            expected.is_some()
        });
    }

    #[test]
    fn fuzz_protobuf_schemas() {
        fuzz_text(&[SCHEMA], |text| reader(text).is_ok());
        let descriptor = protox_parse::parse("a.proto", SCHEMA).unwrap();
        let descriptor = FileDescriptorProto { source_code_info: None, ..descriptor };
        fuzz(&[descriptor.encode_to_vec()], |bytes| {
            reader(&base64::engine::general_purpose::STANDARD.encode(bytes)).is_ok()
        });
    }
}
