//! Finds a table's entries by their keys' hashes.
//!
//! It is not a library's hash table, because those do not say where they will look. Here a look-up
//! reads one cache line, which can be [fetched](super::prefetch) while earlier rows are worked on.

use super::prefetch::prefetch;
use super::slot::Id;

/// The entries in a group, which with its counts fill a cache line.
const CELLS: usize = 7;

/// The index doubles when its groups hold this many entries on average. Few are then full.
const MOST_IN_GROUP: usize = 5;

/// An entry belongs in the group that its tag names, or if that is full in the next that has room.
#[derive(Clone, Copy, Default)]
#[repr(C, align(64))]
struct Group {
    /// The low half of each entry's hash. The last is never used: eight are quicker to compare than seven.
    tags: [u32; CELLS + 1],
    ids: [Id; CELLS],
    /// A bit for each cell that holds an entry.
    used: u8,
    /// How many entries have passed this group because it was full. It sticks at its greatest value.
    passed: u16,
}

impl Group {
    /// A bit for each cell that has this tag.
    #[cfg(all(target_arch = "x86_64", target_feature = "sse2"))]
    #[inline(always)]
    fn with_tag(&self, tag: u32) -> u8 {
        use safe_arch::{cast_to_m128_from_m128i, cmp_eq_mask_i32_m128i, m128i, move_mask_m128};
        let of_four = |tags: [u32; 4]| {
            let equal = cmp_eq_mask_i32_m128i(m128i::from(tags), m128i::from([tag; 4]));
            move_mask_m128(cast_to_m128_from_m128i(equal)) as u8
        };
        let [low, high]: [[u32; 4]; 2] = bytemuck::cast(self.tags);
        (of_four(low) | of_four(high) << 4) & self.used
    }

    #[cfg(not(all(target_arch = "x86_64", target_feature = "sse2")))]
    #[inline(always)]
    fn with_tag(&self, tag: u32) -> u8 {
        let bit = |cell: usize| u8::from(self.tags[cell] == tag) << cell;
        (0..CELLS).fold(0, |bits, cell| bits | bit(cell)) & self.used
    }

    /// The first cell with this tag whose entry is `wanted`.
    #[inline(always)]
    fn find(&self, tag: u32, wanted: &mut impl FnMut(Id) -> bool) -> Option<(usize, Id)> {
        let mut cells = self.with_tag(tag);
        while let Some(&id) = self.ids.get(cells.trailing_zeros() as usize) {
            if wanted(id) {
                return Some((cells.trailing_zeros() as usize, id));
            }
            cells &= cells - 1;
        }
        None
    }
}

#[derive(Default)]
pub(super) struct Index {
    /// None, or a power of two.
    groups: Vec<Group>,
    len: usize,
}

impl Index {
    #[inline]
    pub fn len(&self) -> usize {
        self.len
    }

    pub fn is_empty(&self) -> bool {
        self.len == 0
    }

    /// The bytes that it has allocated.
    pub fn allocation_size(&self) -> usize {
        size_of_val(&*self.groups)
    }

    /// The place of the group that is `steps` after a tag's own.
    #[inline(always)]
    fn place(&self, tag: u32, steps: usize) -> usize {
        (tag as usize).wrapping_add(steps) & self.groups.len().wrapping_sub(1)
    }

    /// Starts to fetch what a look-up of this tag reads.
    #[inline(always)]
    pub fn prefetch(&self, tag: u32) {
        if let Some(group) = self.groups.get(self.place(tag, 0)) {
            prefetch(group);
        }
    }

    /// The entry with this tag that is `wanted`.
    #[inline(always)]
    pub fn find(&self, tag: u32, wanted: impl FnMut(Id) -> bool) -> Option<Id> {
        self.search(tag, wanted).map(|found| found.id)
    }

    #[inline(always)]
    fn search(&self, tag: u32, mut wanted: impl FnMut(Id) -> bool) -> Option<Place> {
        for steps in 0..self.groups.len() {
            let group = &self.groups[self.place(tag, steps)];
            if let Some((cell, id)) = group.find(tag, &mut wanted) {
                return Some(Place { steps, cell, id });
            } else if group.passed == 0 {
                break;
            }
        }
        None
    }

    #[inline]
    pub fn insert(&mut self, tag: u32, id: Id) {
        if self.len == self.groups.len() * MOST_IN_GROUP {
            self.grow();
        }
        self.len += 1;
        for steps in 0.. {
            let place = self.place(tag, steps);
            let group = &mut self.groups[place];
            let cell = group.used.trailing_ones() as usize;
            if cell < CELLS {
                (group.tags[cell], group.ids[cell]) = (tag, id);
                group.used |= 1 << cell;
                return;
            }
            group.passed = group.passed.saturating_add(1);
        }
    }

    #[cold]
    fn grow(&mut self) {
        let groups = vec![Group::default(); (2 * self.groups.len()).max(1)];
        for group in std::mem::replace(self, Self { groups, len: 0 }).groups {
            for cell in (0..CELLS).filter(|cell| group.used >> cell & 1 == 1) {
                self.insert(group.tags[cell], group.ids[cell]);
            }
        }
    }

    /// Removes an entry that is in the index.
    #[inline]
    pub fn remove(&mut self, tag: u32, id: Id) {
        let found = self.search(tag, |other| other == id).expect("every entry is in the index");
        for steps in 0..found.steps {
            let place = self.place(tag, steps);
            let passed = &mut self.groups[place].passed;
            *passed -= u16::from(*passed < u16::MAX);
        }
        let place = self.place(tag, found.steps);
        self.groups[place].used &= !(1 << found.cell);
        self.len -= 1;
    }
}

/// Where an entry has been found.
struct Place {
    /// How many groups after its own.
    steps: usize,
    cell: usize,
    id: Id,
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeMap;

    use super::*;

    #[test]
    fn it_finds_what_is_in_it_however_the_tags_collide() {
        for (seed, tags) in [(0, 3), (1, 40), (2, u32::MAX)] {
            let (mut random, mut index) = (fastrand::Rng::with_seed(seed), Index::default());
            let mut model = BTreeMap::new();
            for _ in 0..4000 {
                let id = random.u32(..300);
                match model.remove(&id) {
                    Some(tag) => {
                        assert_eq!(index.find(tag, |other| other == id), Some(id));
                        index.remove(tag, id);
                        assert_eq!(index.find(tag, |other| other == id), None);
                    }
                    None => index.insert(*model.entry(id).or_insert(random.u32(..tags)), id),
                }
                assert_eq!(index.len(), model.len());
            }
            model.into_iter().for_each(|(id, tag)| index.remove(tag, id));
            assert!(index.groups.iter().all(|group| group.used == 0 && group.passed == 0));
        }
    }
}
