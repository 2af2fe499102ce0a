use std::cell::Cell;
use std::ops::Deref;
use std::sync::Arc;

use serde::{Deserialize, Deserializer, Serialize, Serializer};

use super::value::{decode, encode_identity};
use crate::error::Result;
use crate::record::Data;

/// A row as bytes, which are equal if the rows are. Rows need not have `Eq`, so this is how a
/// deletion finds the row that it takes back.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Encoded(Arc<[u8]>);

impl Encoded {
    pub(crate) fn of<T: Data>(row: &T) -> Result<Self> {
        Self::written(&mut |out| encode_identity(row, out))
    }

    /// What `write` appends.
    pub(crate) fn written(write: &mut dyn FnMut(&mut Vec<u8>) -> Result<()>) -> Result<Self> {
        thread_local!(static ROOM: Cell<Vec<u8>> = const { Cell::new(Vec::new()) });
        let mut room = ROOM.take();
        room.clear();
        let encoded = write(&mut room).map(|()| Self::from(&room[..]));
        ROOM.set(room);
        encoded
    }

    pub(crate) fn row<T: Data>(&self) -> Result<T> {
        decode(self)
    }
}

impl From<&[u8]> for Encoded {
    fn from(bytes: &[u8]) -> Self {
        Self(bytes.into())
    }
}

impl Deref for Encoded {
    type Target = [u8];

    fn deref(&self) -> &[u8] {
        &self.0
    }
}

impl Serialize for Encoded {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_bytes(self)
    }
}

impl<'de> Deserialize<'de> for Encoded {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        <&[u8]>::deserialize(deserializer).map(Self::from)
    }
}
