//! Messages that name their schema in a registry, as Confluent's serializers frame them.
//!
//! | File | Holds |
//! | --- | --- |
//! | `client`, `http` | [`SchemaRegistry`]: its settings, its cache, and its requests with their retries |
//! | `framing` | [`Registered`], and the schema's id before a message or in its header |
//! | `avro`, `json`, `protobuf` | What each format does with a schema |

#[cfg(feature = "avro")]
mod avro;
mod client;
mod framing;
mod http;
mod json;
#[cfg(feature = "protobuf")]
mod protobuf;

pub use client::SchemaRegistry;
pub use framing::Registered;
