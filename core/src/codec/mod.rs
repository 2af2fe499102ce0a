//! The byte formats of keys and values. Both are written to checkpoints, so neither may change.

mod bytes;
mod encoded;
mod hash;
mod key;
mod value;

pub(crate) use bytes::damaged;
pub use bytes::{Cursor, put_bytes, put_signed, put_varint};
pub use encoded::Encoded;
pub(crate) use hash::KEY_GROUP_BITS;
pub use hash::{KEY_GROUPS, group_of, hash_key, worker_of};
pub use key::{AsKey, Key, KeyWriter, OwnedKey, decode_key};
pub use value::{
    decode, decode_from, derived, encode, encode_by_serde, field, is_of_format_1, renew_checks,
    schema_if_record,
};
pub(crate) use value::{decode_by_serde, decode_fields, encode_all, encode_identity, encode_key};
