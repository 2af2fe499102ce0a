//! A table of pages: the parts of large keys, each found by its key and its number.
//!
//! A page is an entry like any other, so it is saved only when it has changed, and it spills and
//! comes back on its own. It is never due: whatever refers to a page removes it.

use std::any::Any;
use std::marker::PhantomData;
use std::sync::Arc;

use super::entry::{Entry, EntryKind, split_page_key};
use super::heap::allocation;
use super::map::StateMap;
use super::slot::Id;
use super::table::{Codec, Cold, Table};
use crate::chunk::KeyRef;
use crate::codec::damaged;
use crate::error::{Error, Result};

/// Tells a page from the others of its key and table.
pub(crate) type PageNumber = u64;

/// Pages are held without their type, so that the table's code is compiled once and not for each
/// type of row.
type AnyPage = Box<dyn Any + Send>;

const ONE_TYPE: &str = "a table's pages have one type";

/// Pages of type `P`.
pub(crate) struct Pages<P> {
    untyped: UntypedPages,
    pages: PhantomData<fn(P) -> P>,
}

/// A page that has been taken out of its table, so that other pages can be reached while it is
/// worked on. It must go back through [`Pages::put_back`] or [`Pages::remove`].
pub(crate) struct CheckedOut<P> {
    id: Id,
    pub page: Box<P>,
}

impl<P: Send + 'static> Pages<P> {
    pub fn new(codec: Arc<dyn Codec<P>>) -> Self {
        Self { untyped: UntypedPages::new(Arc::new(Boxed(codec))), pages: PhantomData }
    }

    pub fn add(&mut self, key: &[u8], page: P) -> PageNumber {
        self.untyped.add(key, Box::new(page))
    }

    pub fn check_out(&mut self, key: &[u8], number: PageNumber) -> Result<CheckedOut<P>> {
        let (id, page) = self.untyped.check_out(key, number)?;
        Ok(CheckedOut { id, page: page.downcast().expect(ONE_TYPE) })
    }

    /// A page that has `changed` will be saved.
    pub fn put_back(&mut self, CheckedOut { id, page }: CheckedOut<P>, changed: bool) {
        let table = &mut self.untyped.table;
        let (_, slot) = if changed { table.edit(id) } else { table.edit_unsaved(id) };
        *slot = page;
    }

    pub fn remove(&mut self, CheckedOut { id, page }: CheckedOut<P>) -> P {
        self.untyped.table.remove(id);
        *page
    }

    /// Fails if any page could not be read. A change may then be half made, so the query must not
    /// go on, even if the user's code has ignored the error or was never given it.
    #[inline]
    pub fn check(&self) -> Result<()> {
        self.untyped.failure.clone().map_or(Ok(()), Err)
    }

    pub fn table(&mut self) -> &mut dyn Table {
        &mut self.untyped
    }
}

struct UntypedPages {
    table: StateMap<AnyPage>,
    /// Greater than the number of every page of this worker. A restart loads every page of the
    /// worker's keys, so that holds for any number of workers, and the counter need not be saved.
    next_number: PageNumber,
    /// Room to put a page's key together.
    page_key: Vec<u8>,
    /// Where pages were last found, by the low byte of their number. A right guess saves hashing the key.
    guesses: [Id; 256],
    /// See [`Pages::check`].
    failure: Option<Error>,
}

#[inline]
fn page_key<'a>(room: &'a mut Vec<u8>, key: &[u8], number: PageNumber) -> &'a [u8] {
    room.clear();
    room.extend_from_slice(key);
    room.extend_from_slice(&number.to_le_bytes());
    room
}

fn hashed(page_key: &[u8]) -> KeyRef<'_> {
    KeyRef { hash: EntryKind::Page.hash(page_key), bytes: page_key }
}

impl UntypedPages {
    fn new(codec: Arc<dyn Codec<AnyPage>>) -> Self {
        let mut table = StateMap::with_codec(codec);
        table.kind = EntryKind::Page;
        Self { table, next_number: 0, page_key: Vec::new(), guesses: [0; 256], failure: None }
    }

    fn add(&mut self, key: &[u8], page: AnyPage) -> PageNumber {
        let number = self.next_number;
        self.next_number += 1;
        self.table.insert(hashed(page_key(&mut self.page_key, key, number)), page);
        number
    }

    fn check_out(&mut self, key: &[u8], number: PageNumber) -> Result<(Id, AnyPage)> {
        let key = page_key(&mut self.page_key, key, number);
        let id = &mut self.guesses[usize::from(number as u8)];
        if !self.table.is_entry_of(*id, key) {
            let found = self.table.find(hashed(key));
            let found =
                found.and_then(|id| id.ok_or_else(|| damaged("a page of state is missing")));
            *id = found.inspect_err(|error| self.failure = Some(error.clone()))?;
        }
        let (_, page) = self.table.edit_unsaved(*id);
        Ok((*id, std::mem::replace(page, Box::new(()))))
    }
}

impl Table for UntypedPages {
    fn save(&mut self, name: &str, out: &mut Vec<u8>) -> Result<()> {
        self.table.save(name, out)
    }

    fn load(&mut self, entry: Entry<'_>) -> Result<()> {
        let (_, number) = split_page_key(entry.key);
        self.next_number = self.next_number.max(number.saturating_add(1));
        self.table.load(entry)
    }

    fn rows(&self) -> u64 {
        self.table.rows()
    }

    fn next_due(&self) -> Option<i64> {
        None
    }

    fn weigh_changes(&mut self) {
        self.table.weigh_changes();
    }

    fn memory(&self) -> u64 {
        self.table.memory()
    }

    fn memory_brought_back(&self) -> u64 {
        self.table.memory_brought_back()
    }

    fn cold(&self) -> Option<&dyn Cold> {
        self.table.cold()
    }

    fn spill(&mut self, open: &dyn Fn() -> Box<dyn Cold>) -> Result<()> {
        self.table.spill(open)
    }
}

/// The codec of `P`, for pages that are held without their type.
struct Boxed<P>(Arc<dyn Codec<P>>);

impl<P: Send + 'static> Codec<AnyPage> for Boxed<P> {
    fn encode(&self, page: &AnyPage, out: &mut Vec<u8>) -> Result<()> {
        self.0.encode(page.downcast_ref().expect(ONE_TYPE), out)
    }

    fn decode(&self, bytes: &[u8]) -> Result<AnyPage> {
        Ok(Box::new(self.0.decode(bytes)?))
    }

    /// The key's value counts the rows of its pages too.
    fn rows(&self, _: &AnyPage) -> usize {
        0
    }

    fn heap(&self, page: &AnyPage) -> usize {
        allocation(size_of::<P>()) + self.0.heap(page.downcast_ref().expect(ONE_TYPE))
    }
}
