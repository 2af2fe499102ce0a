//! Checks that values come back as they were written, for the types that are left to serde.
//!
//! Rows need not have `PartialEq`, so a value is read back and written again, and the two encodings
//! are compared. Each worker does that for the first values of each type in each epoch, and for a
//! share of the rest.

use std::any::{TypeId, type_name};
use std::cell::RefCell;
use std::collections::BTreeMap;

use super::decode::decode;
use super::tag;
use crate::codec::{Cursor, hash_key};
use crate::error::{Error, ErrorKind, Result};
use crate::record::{Data, without_paths};

/// How many bytes of each type are checked at the start of an epoch.
const FIRST_BYTES: i64 = 32 << 10;

/// After those, one byte in this many.
const ONE_IN: i64 = 128;

thread_local! {
    /// How much of each type this thread may still check, in `ONE_IN`ths of a byte. A large value
    /// leaves a debt, so that it is not checked in every epoch.
    static BUDGETS: RefCell<Vec<(TypeId, i64)>> = const { RefCell::new(Vec::new()) };
}

/// Has this thread check the next values of every type, as it should when an epoch starts.
pub fn renew_checks() {
    BUDGETS.with_borrow_mut(|budgets| {
        for (_, budget) in budgets {
            *budget = (*budget).min(0) + FIRST_BYTES * ONE_IN;
        }
    });
}

/// Whether to check a value of this type and size. A check spends budget, and a skipped value earns
/// some.
fn is_due(of: TypeId, bytes: usize) -> bool {
    BUDGETS.with_borrow_mut(|budgets| {
        let at = budgets.iter().position(|(other, _)| *other == of).unwrap_or_else(|| {
            budgets.push((of, FIRST_BYTES * ONE_IN));
            budgets.len() - 1
        });
        let budget = &mut budgets[at].1;
        let due = *budget > 0;
        *budget += bytes as i64 * if due { -ONE_IN } else { 1 };
        due
    })
}

/// Checks the `T` that `write` has just written as `bytes`, if it is its turn.
#[inline]
pub(super) fn sample<T: Data>(
    bytes: &[u8],
    write: fn(&T, &mut Vec<u8>) -> Result<()>,
) -> Result<()> {
    if size_of::<T>() == 0 || !is_due(TypeId::of::<T>(), bytes.len()) {
        return Ok(());
    }
    compare(type_name::<T>(), bytes, &|again| write(&decode(bytes)?, again))
}

/// Fails unless `rewrite`, which reads `bytes` and writes the value again, gives the same value. The
/// bytes may differ, as those of a hash map do, so digests decide.
fn compare(name: &str, bytes: &[u8], rewrite: &dyn Fn(&mut Vec<u8>) -> Result<()>) -> Result<()> {
    let mut again = Vec::with_capacity(bytes.len());
    let fault = match rewrite(&mut again) {
        Ok(()) if again == bytes => return Ok(()),
        Ok(()) => {
            let (before, after) = (Digest::of(bytes)?, Digest::of(&again)?);
            let differs = |field: &&&str| before.get(*field) != after.get(*field);
            match before.keys().chain(after.keys()).filter(differs).max() {
                None => return Ok(()),
                Some(&"") => "it comes back with another value".to_owned(),
                Some(field) => format!("field `{field}` comes back with another value"),
            }
        }
        Err(error) => error.to_string(),
    };
    Err(Error::new(
        ErrorKind::Query,
        format!(
            "`{}` cannot be stored, because its `Deserialize` does not undo its `Serialize`: \
             {fault}. Make the two agree, or derive them and `Record` on the type at fault",
            without_paths(name)
        ),
    ))
}

/// A `Decimal` that is zero may be written with a sign, and comes back equal without one.
fn unsigned_if_zero(text: &[u8]) -> &[u8] {
    text.strip_prefix(b"-").filter(|rest| rest.iter().all(|it| b"0.".contains(it))).unwrap_or(text)
}

/// Sums the hashes of what lies under each field's name. A sum has no order, as a hash map has none.
struct Digest<'a> {
    input: Cursor<'a>,
    /// The names so far, for `SEEN_NAME`.
    names: Vec<&'a str>,
    /// The sum for each field's name. What lies under no field is under the empty name.
    sums: BTreeMap<&'a str, u64>,
}

impl<'a> Digest<'a> {
    fn of(bytes: &'a [u8]) -> Result<BTreeMap<&'a str, u64>> {
        let mut digest =
            Self { input: Cursor::new(bytes), names: Vec::new(), sums: BTreeMap::new() };
        digest.value("").map(|_| digest.sums)
    }

    fn is_at_end(&mut self) -> bool {
        self.input.rest().first() == Some(&tag::END) && self.input.byte().is_ok()
    }

    /// Adds the next value to the sum of `field`, and gives it if it is a name.
    fn value(&mut self, field: &'a str) -> Result<Option<&'a str>> {
        let (tag, mut name) = (self.input.byte()?, None);
        let hash = match tag {
            tag::SIGNED | tag::UNSIGNED => hash_key(&self.input.varint()?.to_le_bytes()),
            tag::F32 => hash_key(self.input.take(4)?),
            tag::F64 | tag::TIMESTAMP => hash_key(self.input.take(8)?),
            tag::I128 | tag::U128 => hash_key(self.input.take(16)?),
            tag::STR => hash_key(unsigned_if_zero(self.input.bytes()?)),
            // Bytes are often a sketch's own format, which can write one value in several ways.
            tag::BYTES => self.input.bytes().map(|_| 0)?,
            tag::NAME => {
                self.names.push(self.input.str()?);
                hash_key(name.insert(self.names[self.names.len() - 1]).as_bytes())
            }
            tag::SEEN_NAME => {
                hash_key(name.insert(self.names[self.input.varint()? as usize]).as_bytes())
            }
            _ => self.parts(tag, field).map(|()| hash_key(&[tag]))?,
        };
        let sum = self.sums.entry(field).or_default();
        *sum = sum.wrapping_add(hash);
        Ok(name)
    }

    fn parts(&mut self, tag: u8, field: &'a str) -> Result<()> {
        match tag {
            tag::SOME | tag::DERIVED => drop(self.value(field)?),
            tag::RECORD => drop(self.input.take(4).and_then(|_| self.value(field))?),
            tag::VARIANT => drop(self.value(field).and_then(|_| self.value(field))?),
            tag::SEQ => {
                while !self.is_at_end() {
                    self.value(field)?;
                }
            }
            tag::MAP | tag::PICKED => {
                while !self.is_at_end() {
                    let name = self.value(field)?;
                    self.value(name.unwrap_or(field))?;
                }
            }
            _ => {}
        }
        Ok(())
    }
}
