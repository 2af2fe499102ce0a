//! The keys of a table. A short one lies in its entry's slot, and a long one here.

use super::heap::{allocation, room_of};
use crate::record::Packed;

#[derive(Default)]
pub(super) struct Keys {
    long: Vec<Box<[u8]>>,
    /// The places in `long` that hold no key.
    free: Vec<usize>,
    /// The memory that the long keys take.
    bytes: usize,
}

impl Keys {
    pub fn memory(&self) -> usize {
        self.bytes + room_of(&self.long) + room_of(&self.free)
    }

    #[inline(always)]
    pub fn add(&mut self, key: &[u8]) -> Packed {
        match Packed::new(key) {
            Some(short) => short,
            None => Packed::pointing_to(self.add_long(key)),
        }
    }

    fn add_long(&mut self, key: &[u8]) -> usize {
        let place = self.free.pop().unwrap_or(self.long.len());
        self.long.resize_with(self.long.len().max(place + 1), Box::default);
        (self.long[place], self.bytes) = (key.into(), self.bytes + allocation(key.len()));
        place
    }

    #[inline(always)]
    pub fn get<'a>(&'a self, key: &'a Packed) -> &'a [u8] {
        key.bytes().unwrap_or_else(|place| &self.long[place])
    }

    #[inline]
    pub fn remove(&mut self, key: &Packed) {
        if let Err(place) = key.bytes() {
            self.bytes -= allocation(std::mem::take(&mut self.long[place]).len());
            self.free.push(place);
        }
    }
}
