use serde::de::value::{BorrowedStrDeserializer, MapAccessDeserializer};
use serde::de::{self, DeserializeSeed, Deserializer, Visitor};
use smallvec::SmallVec;

use super::{Failure, MAX_DEPTH, tag};
use crate::codec::Cursor;
use crate::codec::bytes::damaged;
use crate::time::{TIMESTAMP_NAME, Timestamp};

pub(super) struct Decoder<'a, 'de> {
    input: &'a mut Cursor<'de>,
    names: SmallVec<[&'de str; 16]>,
    depth: u32,
    in_timestamp: bool,
}

impl<'a, 'de> Decoder<'a, 'de> {
    pub(super) fn new(input: &'a mut Cursor<'de>) -> Self {
        Self { input, names: SmallVec::new(), depth: 0, in_timestamp: false }
    }

    #[inline]
    fn next_is(&self, tag: u8) -> bool {
        self.input.rest().first() == Some(&tag)
    }

    /// Reads the next tag if it is this one.
    #[inline(always)]
    fn skip(&mut self, tag: u8) -> bool {
        self.next_is(tag) && self.input.byte().is_ok()
    }

    #[inline(never)]
    fn other<V: Visitor<'de>>(&mut self, visitor: V) -> Result<V::Value, Failure> {
        self.deserialize_any(visitor)
    }

    #[inline]
    fn text(&mut self, tag: u8) -> Result<&'de str, Failure> {
        match tag {
            tag::STR => Ok(self.input.str()?),
            tag::NAME => {
                let name = self.input.str()?;
                self.names.push(name);
                Ok(name)
            }
            tag::SEEN_NAME => {
                let name = self.names.get(self.input.varint()? as usize);
                Ok(name.ok_or_else(|| damaged("an unknown name"))?)
            }
            _ => Err(de::Error::custom("the stored value is not of this type")),
        }
    }

    #[inline]
    fn descend(&mut self) -> Result<(), Failure> {
        if self.depth >= MAX_DEPTH {
            return Err(damaged("it is nested too deeply").into());
        }
        self.depth += 1;
        Ok(())
    }

    #[inline]
    fn expect_end(&mut self) -> Result<(), Failure> {
        match self.input.byte()? {
            tag::END => Ok(()),
            _ => Err(de::Error::custom("the stored value has more parts than this type")),
        }
    }

    #[inline]
    fn nested<T>(
        &mut self,
        read: impl FnOnce(&mut Self) -> Result<T, Failure>,
    ) -> Result<T, Failure> {
        self.descend()?;
        let value = read(self)?;
        self.depth -= 1;
        Ok(value)
    }

    #[inline]
    fn ended<T>(
        &mut self,
        read: impl FnOnce(&mut Self) -> Result<T, Failure>,
    ) -> Result<T, Failure> {
        let value = self.nested(read)?;
        self.expect_end()?;
        Ok(value)
    }

    #[inline(always)]
    fn item<S: DeserializeSeed<'de>>(&mut self, seed: S) -> Result<Option<S::Value>, Failure> {
        if self.next_is(tag::END) { Ok(None) } else { seed.deserialize(self).map(Some) }
    }
}

/// Methods that do just what `deserialize_any` does, with the likely tag inlined in their caller.
macro_rules! expecting {
    ($($tag:ident: $($method:ident $parameters:tt),+ => |$this:ident, $visitor:ident| $read:expr;)*) => {
        $($(expecting!($tag, $method $parameters, $this, $visitor, $read);)+)*
    };
    ($tag:ident, $method:ident($($hint:ty),*), $this:ident, $visitor:ident, $read:expr) => {
        #[inline]
        fn $method<V: Visitor<'de>>(self, $(_: $hint,)* $visitor: V) -> Result<V::Value, Failure> {
            let $this = self;
            if $this.skip(tag::$tag) { $read } else { $this.other($visitor) }
        }
    };
}

impl<'de> Deserializer<'de> for &mut Decoder<'_, 'de> {
    type Error = Failure;

    fn is_human_readable(&self) -> bool {
        !self.in_timestamp
    }

    #[inline]
    fn deserialize_any<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Failure> {
        match self.input.byte()? {
            tag::UNIT => visitor.visit_unit(),
            tag::FALSE => visitor.visit_bool(false),
            tag::TRUE => visitor.visit_bool(true),
            tag::SIGNED => visitor.visit_i64(self.input.signed()?),
            tag::UNSIGNED => visitor.visit_u64(self.input.varint()?),
            tag::I128 => visitor.visit_i128(i128::from_le_bytes(self.input.array()?)),
            tag::U128 => visitor.visit_u128(u128::from_le_bytes(self.input.array()?)),
            tag::F32 => visitor.visit_f32(f32::from_le_bytes(self.input.array()?)),
            tag::F64 => visitor.visit_f64(f64::from_le_bytes(self.input.array()?)),
            tag::BYTES => visitor.visit_borrowed_bytes(self.input.bytes()?),
            tag::NONE => visitor.visit_none(),
            tag::SOME => self.nested(|this| visitor.visit_some(this)),
            tag::SEQ => self.ended(|this| visitor.visit_seq(this)),
            tag::MAP => self.ended(|this| visitor.visit_map(this)),
            tag::VARIANT => self.nested(|this| visitor.visit_map(Variant(this, false))),
            tag::TIMESTAMP => {
                let micros = i64::from_le_bytes(self.input.array()?);
                if std::mem::take(&mut self.in_timestamp) {
                    visitor.visit_i64(micros)
                } else {
                    visitor.visit_string(Timestamp::from_micros(micros).to_string())
                }
            }
            tag => visitor.visit_borrowed_str(self.text(tag)?),
        }
    }

    /// A field that has become optional reads its old values as `Some`.
    #[inline]
    fn deserialize_option<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Failure> {
        if self.next_is(tag::NONE) || self.next_is(tag::SOME) {
            self.deserialize_any(visitor)
        } else {
            self.nested(|this| visitor.visit_some(this))
        }
    }

    #[inline]
    fn deserialize_newtype_struct<V: Visitor<'de>>(
        self,
        name: &'static str,
        visitor: V,
    ) -> Result<V::Value, Failure> {
        self.in_timestamp = name == TIMESTAMP_NAME && self.next_is(tag::TIMESTAMP);
        visitor.visit_newtype_struct(self)
    }

    fn deserialize_enum<V: Visitor<'de>>(
        self,
        _: &'static str,
        _: &'static [&'static str],
        visitor: V,
    ) -> Result<V::Value, Failure> {
        match self.input.byte()? {
            tag::VARIANT => self.nested(|this| {
                visitor.visit_enum(MapAccessDeserializer::new(Variant(this, false)))
            }),
            // A `Row` holds a variant with a body as a map of one entry.
            tag::MAP => self.ended(|this| visitor.visit_enum(MapAccessDeserializer::new(this))),
            tag => visitor.visit_enum(BorrowedStrDeserializer::new(self.text(tag)?)),
        }
    }

    #[inline]
    fn deserialize_identifier<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Failure> {
        if let [tag::SEEN_NAME, index @ ..0x80, rest @ ..] = self.input.rest()
            && let Some(name) = self.names.get(usize::from(*index))
        {
            *self.input = Cursor::new(rest);
            return visitor.visit_borrowed_str(name);
        }
        self.other(visitor)
    }

    expecting! {
        SIGNED: deserialize_i32(), deserialize_i64() => |this, v| v.visit_i64(this.input.signed()?);
        UNSIGNED: deserialize_u32(), deserialize_u64() => |this, v| v.visit_u64(this.input.varint()?);
        STR: deserialize_str(), deserialize_string() => |this, v| v.visit_borrowed_str(this.input.str()?);
        SEQ: deserialize_seq(), deserialize_tuple(usize), deserialize_tuple_struct(&'static str, usize)
            => |this, v| this.ended(|this| v.visit_seq(this));
        MAP: deserialize_struct(&'static str, &'static [&'static str])
            => |this, v| this.ended(|this| v.visit_map(this));
    }

    serde::forward_to_deserialize_any! {
        bool i8 i16 i128 u8 u16 u128 f32 f64 char bytes byte_buf unit unit_struct map ignored_any
    }
}

impl<'de> de::IntoDeserializer<'de, Failure> for &mut Decoder<'_, 'de> {
    type Deserializer = Self;

    fn into_deserializer(self) -> Self {
        self
    }
}

impl<'de> de::SeqAccess<'de> for Decoder<'_, 'de> {
    type Error = Failure;

    #[inline]
    fn next_element_seed<S: DeserializeSeed<'de>>(
        &mut self,
        seed: S,
    ) -> Result<Option<S::Value>, Failure> {
        self.item(seed)
    }
}

impl<'de> de::MapAccess<'de> for Decoder<'_, 'de> {
    type Error = Failure;

    #[inline]
    fn next_key_seed<S: DeserializeSeed<'de>>(
        &mut self,
        seed: S,
    ) -> Result<Option<S::Value>, Failure> {
        self.item(seed)
    }

    #[inline]
    fn next_value_seed<S: DeserializeSeed<'de>>(&mut self, seed: S) -> Result<S::Value, Failure> {
        seed.deserialize(self)
    }
}

/// A variant with a body, as a map of one entry. The flag says that its name has been read.
struct Variant<'d, 'a, 'de>(&'d mut Decoder<'a, 'de>, bool);

impl<'de> de::MapAccess<'de> for Variant<'_, '_, 'de> {
    type Error = Failure;

    fn next_key_seed<S: DeserializeSeed<'de>>(
        &mut self,
        seed: S,
    ) -> Result<Option<S::Value>, Failure> {
        if std::mem::replace(&mut self.1, true) { Ok(None) } else { self.0.item(seed) }
    }

    fn next_value_seed<S: DeserializeSeed<'de>>(&mut self, seed: S) -> Result<S::Value, Failure> {
        seed.deserialize(&mut *self.0)
    }
}
