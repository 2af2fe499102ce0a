//! What the encoder and the decoder agree on: the byte that starts each kind of value, and how deep
//! values may nest. All of it is part of the checkpoint format.

pub const UNIT: u8 = 0;
pub const FALSE: u8 = 1;
pub const TRUE: u8 = 2;
pub const SIGNED: u8 = 3;
pub const UNSIGNED: u8 = 4;
pub const I128: u8 = 5;
pub const U128: u8 = 6;
pub const F32: u8 = 7;
pub const F64: u8 = 8;
pub const STR: u8 = 9;
pub const BYTES: u8 = 10;
pub const NONE: u8 = 11;
pub const SOME: u8 = 12;
/// Values, up to an `END`.
pub const SEQ: u8 = 13;
/// Keys and values in turn, up to an `END`. A struct is a map whose keys are names.
pub const MAP: u8 = 14;
pub const END: u8 = 15;
/// The name of a field or a variant, in full, where the value has it for the first time.
pub const NAME: u8 = 16;
/// The index of an earlier `NAME` of the same value.
pub const SEEN_NAME: u8 = 17;
/// A variant's name and then its body. A variant without a body is only a name.
pub const VARIANT: u8 = 18;
pub const TIMESTAMP: u8 = 19;
/// Starts a value whose records are in their derived form. Format 1 has no such values.
pub const DERIVED: u8 = 20;
/// Four bytes that stand for a record's type, and then its derived form.
pub const RECORD: u8 = 21;
/// A `MAP` of the fields that a query has picked from a row.
pub const PICKED: u8 = 22;

/// Whether this is the name of a struct in which `stream_query!` holds the fields that it has picked.
#[inline]
pub fn is_picked(name: &str) -> bool {
    name.starts_with("QueryFields") || name.starts_with("QueryRow")
}

/// Deeper values are refused on both sides, so that what was written can be read within the stack.
pub const MAX_DEPTH: u32 = 512;
