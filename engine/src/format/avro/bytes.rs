//! Avro's numbers and lengths. Nothing is allocated for a length until its bytes are known to be there.

pub(super) use penstock_core::codec::put_signed as put_long;

use super::schema::{AvroSchema, Id, Kind};
use crate::format::flaw::Flaw;
use crate::format::messages::{MAX_DEPTH, TOO_DEEP};

/// A null or an empty record takes no bytes, so a short value could claim any number of them. It
/// may have this many fields and items for each byte, and this many more.
const VALUES_A_BYTE: usize = 4;
const FREE_VALUES: usize = 1 << 16;

pub(in crate::format) fn put_bytes(out: &mut Vec<u8>, bytes: &[u8]) {
    put_long(out, bytes.len() as i64);
    out.extend_from_slice(bytes);
}

/// Reads a number, from a source of bytes that may fail. It is `None` if it has over 64 bits.
#[inline]
pub(super) fn long_from<E>(mut byte: impl FnMut() -> Result<u8, E>) -> Result<Option<i64>, E> {
    let mut bits = 0_u64;
    for shift in (0..64).step_by(7) {
        let byte = byte()?;
        bits |= u64::from(byte & 0x7f) << shift;
        if byte < 0x80 {
            let fits = shift < 63 || byte < 2;
            return Ok(fits.then_some((bits >> 1) as i64 ^ -((bits & 1) as i64)));
        }
    }
    Ok(None)
}

/// The most values that this many bytes may hold.
pub(super) fn most_values(bytes: usize) -> usize {
    FREE_VALUES + VALUES_A_BYTE * bytes
}

/// What is left to read of a row.
pub(super) struct Input<'a> {
    pub rest: &'a [u8],
    pub values_left: usize,
    depth: u8,
}

impl<'a> Input<'a> {
    pub fn new(bytes: &'a [u8]) -> Self {
        Self::with_limit(bytes, most_values(bytes.len()))
    }

    pub fn with_limit(rest: &'a [u8], values_left: usize) -> Self {
        Self { rest, values_left, depth: 0 }
    }

    #[inline]
    pub fn take(&mut self, len: usize) -> Result<&'a [u8], Flaw> {
        self.rest.split_off(..len).ok_or_else(|| Flaw::new("the Avro value is cut short"))
    }

    #[inline]
    pub fn array<const N: usize>(&mut self) -> Result<[u8; N], Flaw> {
        Ok(self.take(N)?.try_into().expect("it has that length"))
    }

    #[inline]
    pub fn long(&mut self) -> Result<i64, Flaw> {
        long_from(|| Ok(self.take(1)?[0]))?.ok_or_else(|| Flaw::new("a number has over 64 bits"))
    }

    #[inline]
    pub fn bytes(&mut self) -> Result<&'a [u8], Flaw> {
        let len = self.long()?.try_into().map_err(|_| Flaw::new("a length is negative"))?;
        self.take(len)
    }

    /// Reads the number of a union's branch or an enum's symbol.
    #[inline]
    pub fn choose<'b, T>(&mut self, choices: &'b [T]) -> Result<&'b T, Flaw> {
        let at = self.long()?;
        let choice = usize::try_from(at).ok().and_then(|at| choices.get(at));
        choice.ok_or_else(|| Flaw::new(format_args!("its schema has no choice number {at}")))
    }

    /// How many items follow in an array or a map, before the next such count. It ends with 0.
    pub fn block(&mut self) -> Result<usize, Flaw> {
        let count = self.long()?;
        if count < 0 {
            // The block's size follows, for readers that skip it.
            self.long()?;
        }
        let count = usize::try_from(count.unsigned_abs()).unwrap_or(usize::MAX);
        self.count(count).map(|()| count)
    }

    #[inline]
    pub fn count(&mut self, values: usize) -> Result<(), Flaw> {
        self.values_left = self.values_left.checked_sub(values).ok_or_else(|| {
            Flaw::new(format_args!(
                "it claims more than the limit of {VALUES_A_BYTE} values for each byte, and {FREE_VALUES} more"
            ))
        })?;
        Ok(())
    }

    /// Has `read` read a value that holds others.
    #[inline]
    pub fn nested<T>(
        &mut self,
        read: impl FnOnce(&mut Self) -> Result<T, Flaw>,
    ) -> Result<T, Flaw> {
        if self.depth == MAX_DEPTH {
            return Err(Flaw::new(TOO_DEEP));
        }
        self.depth += 1;
        let value = read(self);
        self.depth -= 1;
        value
    }

    /// Passes over a value.
    pub fn skip(&mut self, schema: &AvroSchema, id: Id) -> Result<(), Flaw> {
        match &schema.types[id].kind {
            Kind::Null => Ok(()),
            Kind::Boolean => self.take(1).map(drop),
            Kind::Int | Kind::Long | Kind::Enum(_) => self.long().map(drop),
            Kind::Float => self.take(4).map(drop),
            Kind::Double => self.take(8).map(drop),
            Kind::Bytes | Kind::String => self.bytes().map(drop),
            Kind::Fixed(len) => self.take(*len).map(drop),
            Kind::Union(branches) => {
                let branch = *self.choose(branches)?;
                self.skip(schema, branch)
            }
            Kind::Record(members) => self.nested(|input| {
                input.count(members.len())?;
                members.iter().try_for_each(|member| input.skip(schema, member.id))
            }),
            kind @ (Kind::Array(item) | Kind::Map(item)) => self.nested(|input| {
                while let count @ 1.. = input.block()? {
                    for _ in 0..count {
                        if let Kind::Map(_) = kind {
                            input.bytes()?;
                        }
                        input.skip(schema, *item)?;
                    }
                }
                Ok(())
            }),
        }
    }
}
