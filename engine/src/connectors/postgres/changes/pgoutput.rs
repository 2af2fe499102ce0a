//! The messages of the output plugin `pgoutput`, in version 1, which sends whole transactions once
//! they have committed.

use std::fmt;
use std::str::FromStr;

use penstock_core::error::{Error, ErrorKind};
use penstock_core::time::Timestamp;
use serde::{Deserialize, Serialize};
use tokio_postgres::types::Oid;

use super::tuple::Tuple;
use crate::connectors::postgres::failure::{Attempt, Failure};

/// A position in the server's log.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub(super) struct Lsn(pub u64);

impl fmt::Display for Lsn {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:X}/{:X}", self.0 >> 32, self.0 as u32)
    }
}

impl FromStr for Lsn {
    type Err = Failure;

    fn from_str(text: &str) -> Attempt<Self> {
        let half = |half| u32::from_str_radix(half, 16).map(u64::from).map_err(|_| malformed());
        let (high, low) = text.split_once('/').ok_or_else(malformed)?;
        Ok(Self(half(high)? << 32 | half(low)?))
    }
}

#[cold]
pub(super) fn malformed() -> Failure {
    Error::new(ErrorKind::Io, "the server has sent a message that is not of its protocol").into()
}

/// What is left of a message.
pub(super) struct Fields<'a>(pub &'a [u8]);

impl<'a> Fields<'a> {
    pub fn take(&mut self, len: usize) -> Attempt<&'a [u8]> {
        self.0.split_off(..len).ok_or_else(malformed)
    }

    fn array<const N: usize>(&mut self) -> Attempt<[u8; N]> {
        self.take(N)?.try_into().map_err(|_| malformed())
    }

    pub fn u8(&mut self) -> Attempt<u8> {
        self.array().map(u8::from_be_bytes)
    }

    pub fn u16(&mut self) -> Attempt<u16> {
        self.array().map(u16::from_be_bytes)
    }

    pub fn u32(&mut self) -> Attempt<u32> {
        self.array().map(u32::from_be_bytes)
    }

    fn lsn(&mut self) -> Attempt<Lsn> {
        self.array().map(u64::from_be_bytes).map(Lsn)
    }

    fn time(&mut self) -> Attempt<Timestamp> {
        const YEAR_2000: i64 = 946_684_800_000_000;
        let micros = self.array().map(i64::from_be_bytes)?;
        Ok(Timestamp::from_micros(micros.saturating_add(YEAR_2000)))
    }

    fn name(&mut self) -> Attempt<String> {
        let name = self.take(memchr::memchr(0, self.0).ok_or_else(malformed)?)?;
        self.take(1).map(|_| String::from_utf8_lossy(name).into_owned())
    }

    fn tuple(&mut self, tuple: &mut Tuple) -> Attempt<()> {
        tuple.clear();
        for _ in 0..self.u16()? {
            match self.u8()? {
                b'n' => tuple.push_null(),
                b'u' => tuple.push_unchanged(),
                b't' => {
                    let len = self.u32()?;
                    tuple.push_text(self.take(len as usize)?);
                }
                _ => return Err(malformed()),
            }
        }
        Ok(())
    }
}

/// A column as the log has it.
pub(super) struct SentColumn {
    pub name: String,
    /// Whether an old row has its value.
    pub is_identity: bool,
    pub type_id: Oid,
}

/// What has been done to a row.
#[derive(Clone, Copy)]
pub(super) enum RowChange {
    Insert,
    /// An old row comes only if its key has changed, or the table's identity is its whole row.
    Update {
        has_old: bool,
    },
    Delete,
}

#[derive(Clone, Copy)]
pub(super) struct Transaction {
    /// Where its commit starts, and when that was.
    pub commit: Lsn,
    pub time: Timestamp,
    pub id: u32,
}

pub(super) enum Message {
    /// All transactions that committed before this have been sent.
    Keepalive(Lsn),
    Begin(Transaction),
    /// With where it ends.
    Commit(Lsn),
    /// It comes before a table's first change on a connection, and again after any `ALTER TABLE`.
    Relation(Oid, Vec<SentColumn>),
    Row(Oid, RowChange),
    Truncate(Vec<Oid>),
    Other,
}

/// Reads one message of the stream, and leaves its rows in `old` and `new`.
pub(super) fn read(data: &[u8], old: &mut Tuple, new: &mut Tuple) -> Attempt<Message> {
    let mut data = Fields(data);
    if data.u8()? == b'k' {
        return data.lsn().map(Message::Keepalive);
    }
    // Two positions and a time come before the plugin's own message.
    data.take(24)?;
    Ok(match data.u8()? {
        b'B' => {
            Message::Begin(Transaction { commit: data.lsn()?, time: data.time()?, id: data.u32()? })
        }
        b'C' => Message::Commit(data.take(9).and_then(|_| data.lsn())?),
        b'R' => {
            let (id, _schema, _name, _identity) =
                (data.u32()?, data.name()?, data.name()?, data.u8()?);
            let columns = (0..data.u16()?).map(|_| {
                let (is_identity, name, type_id) = (data.u8()? & 1 == 1, data.name()?, data.u32()?);
                data.u32().map(|_modifier| SentColumn { name, is_identity, type_id })
            });
            Message::Relation(id, columns.collect::<Attempt<_>>()?)
        }
        tag @ (b'I' | b'U' | b'D') => {
            let (id, has_old) = (data.u32()?, data.u8()? != b'N');
            if has_old {
                data.tuple(old)?;
            }
            if tag != b'D' {
                data.take(has_old.into())?;
                data.tuple(new)?;
            }
            let change = match tag {
                b'I' => RowChange::Insert,
                b'U' => RowChange::Update { has_old },
                _ => RowChange::Delete,
            };
            Message::Row(id, change)
        }
        b'T' => {
            let (count, _options) = (data.u32()?, data.u8()?);
            Message::Truncate((0..count).map(|_| data.u32()).collect::<Attempt<_>>()?)
        }
        _ => Message::Other,
    })
}
