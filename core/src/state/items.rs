//! What can be done to a [`Collection`]: point access, ordered ranges, and removal of a range.
//!
//! A range is given by `is_before`, which is true of every sub-key before the range and of no
//! other. Each operation is a function on leaves, and one walk calls it for the leaves from there
//! on. On its way back up, the walk removes the pages that have become empty and splits those that
//! have grown too wide. Pages that have only shrunk are not merged: items mostly leave in order,
//! which empties whole pages.
//!
//! An error can leave a change half made. So a caller whose function both changes items and fails
//! must end the run.

use std::iter::Peekable;

use super::collection::{Child, Collection, Item, Leaf};
use super::pages::{CheckedOut, Pages};
use crate::error::Result;

/// One key's collection, with the table of its pages. If the collection is changed, so is its
/// root, and the caller must see that the key's value is saved.
pub(crate) struct Items<'a, T: Item> {
    pub key: &'a [u8],
    pub root: &'a mut Collection<T>,
    pub pages: &'a mut Pages<Collection<T>>,
}

/// What a [`Items::scan`] has done with an item.
#[derive(Clone, Copy)]
pub(crate) enum Visit {
    /// Nothing that must be saved.
    Next,
    /// It has changed the item, but not its sub-key.
    Changed,
    Remove,
    /// Nothing, and it wants no more items.
    Stop,
}

/// What an operation has done with some leaves.
#[derive(Clone, Copy)]
struct Outcome {
    changed: bool,
    /// It needs no later leaf.
    done: bool,
}

type EachLeaf<'a, T> = &'a mut dyn FnMut(&mut Leaf<T>) -> Result<Outcome>;

/// The place of the first item that is not before.
#[inline(always)]
fn place_in<T: Item>(leaf: &[T], is_before: impl Fn(&T::SubKey) -> bool) -> usize {
    // Rows come roughly in order of time, so their place is mostly at the end.
    match leaf {
        [] => 0,
        [.., last] if is_before(last.sub_key()) => leaf.len(),
        [.., earlier, _] if !is_before(earlier.sub_key()) => {
            leaf.partition_point(|item| is_before(item.sub_key()))
        }
        _ => leaf.len() - 1,
    }
}

/// The place for a new item. The items that the search passes must be moved anyway, and its loads
/// overlap as those of a binary search do not.
#[inline(always)]
fn place_after_equals<T: Item>(leaf: &[T], item: &T) -> usize {
    leaf.len() - leaf.iter().rev().take_while(|other| other.sub_key() > item.sub_key()).count()
}

/// Pushing is inlined, and inserting is not.
#[inline(always)]
fn insert_at<T>(leaf: &mut Leaf<T>, at: usize, item: T) {
    if at == leaf.len() { leaf.push(item) } else { leaf.insert(at, item) }
}

impl<T: Item> Items<'_, T> {
    /// Adds an item, after any with the same sub-key.
    #[inline]
    pub fn insert(&mut self, item: T) -> Result<()> {
        self.at_place_of(item, |leaf, at, item| {
            insert_at(leaf, at, item);
            Ok(())
        })
    }

    /// Adds items that are in order, each after any with the same sub-key. A page is visited once,
    /// however many of them it gets.
    pub fn insert_sorted(&mut self, items: impl Iterator<Item = T>) -> Result<()> {
        self.reshape_root()?;
        insert_under(self.key, self.root, self.pages, &mut items.peekable(), None)?;
        self.reshape_root()
    }

    /// Adds an item, unless one has its sub-key: then `merge` gets that one and the new one.
    #[inline]
    pub fn insert_or_merge(
        &mut self,
        item: T,
        merge: impl FnOnce(&mut T, T) -> Result<()>,
    ) -> Result<()> {
        self.at_place_of(item, |leaf, at, item| {
            match leaf[..at].last_mut().filter(|last| last.sub_key() == item.sub_key()) {
                Some(same) => merge(same, item)?,
                None => insert_at(leaf, at, item),
            }
            Ok(())
        })
    }

    /// Calls `put` with the leaf that `item` belongs in, and its place there.
    #[inline(always)]
    fn at_place_of(
        &mut self,
        item: T,
        put: impl FnOnce(&mut Leaf<T>, usize, T) -> Result<()>,
    ) -> Result<()> {
        let put = |leaf: &mut Leaf<T>, item: T| {
            let at = place_after_equals(leaf, &item);
            put(leaf, at, item).map(|()| Outcome { changed: true, done: true })
        };
        if let Collection::Leaf(leaf) = self.root {
            put(leaf, item)?;
            return if self.root.is_too_wide() { self.reshape_root() } else { Ok(()) };
        }
        let (sub_key, mut once) = (item.sub_key().clone(), Some((put, item)));
        self.walk_pages(&|other| *other <= sub_key, &mut |leaf| {
            let (put, item) = once.take().expect("one leaf is enough");
            put(leaf, item)
        })
    }

    /// What `read` makes of the first item of a range.
    #[inline]
    pub fn first<R>(
        &mut self,
        is_before: impl Fn(&T::SubKey) -> bool,
        read: impl Fn(&T) -> R,
    ) -> Result<Option<R>> {
        let mut first = None;
        self.walk(&is_before, |leaf| {
            first = leaf.get(place_in(leaf, &is_before)).map(&read);
            Ok(Outcome { changed: false, done: first.is_some() })
        })?;
        Ok(first)
    }

    /// The greatest sub-key before a range.
    pub fn last_before(
        &mut self,
        is_before: impl Fn(&T::SubKey) -> bool,
    ) -> Result<Option<T::SubKey>> {
        self.find_back(is_before, |item| Some(item.sub_key().clone()))
    }

    /// Shows `read` the items before a range, last first, until it makes something of one.
    pub fn find_back<R>(
        &mut self,
        is_before: impl Fn(&T::SubKey) -> bool,
        read: impl Fn(&T) -> Option<R>,
    ) -> Result<Option<R>> {
        find_back_under(self.key, self.root, self.pages, &is_before, &read)
    }

    /// What `read` makes of the item that has `place` others before it.
    pub fn nth<R>(&mut self, place: usize, read: impl Fn(&T) -> R) -> Result<Option<R>> {
        nth_under(self.key, self.root, self.pages, place, &read)
    }

    /// Shows `visit` the items of a range, in order, until it stops.
    #[inline]
    pub fn scan(
        &mut self,
        is_before: impl Fn(&T::SubKey) -> bool,
        mut visit: impl FnMut(&mut T) -> Result<Visit>,
    ) -> Result<()> {
        if self.root.is_empty() {
            return Ok(());
        }
        self.walk(&is_before, |leaf| {
            let (mut at, mut changed) = (place_in(leaf, &is_before), false);
            while let Some(item) = leaf.get_mut(at) {
                match visit(item)? {
                    Visit::Next => at += 1,
                    Visit::Changed => (at, changed) = (at + 1, true),
                    Visit::Remove => (_, changed) = (leaf.remove(at), true),
                    Visit::Stop => return Ok(Outcome { changed, done: true }),
                }
            }
            Ok(Outcome { changed, done: false })
        })
    }

    /// Removes the items from the start of a range for as long as they are `wanted`, and gives each
    /// to `take`. That is how items leave by time.
    #[inline]
    pub fn remove_while(
        &mut self,
        is_before: impl Fn(&T::SubKey) -> bool,
        mut wanted: impl FnMut(&T) -> bool,
        mut take: impl FnMut(T) -> Result<()>,
    ) -> Result<()> {
        self.walk(&is_before, |leaf| {
            let start = place_in(leaf, &is_before);
            let end = start + leaf[start..].iter().take_while(|item| wanted(item)).count();
            let done = end < leaf.len();
            if start < end {
                leaf.drain(start..end).try_for_each(&mut take)?;
            }
            Ok(Outcome { changed: start < end, done })
        })
    }

    /// Removes the first item with this sub-key.
    pub fn remove(&mut self, sub_key: &T::SubKey) -> Result<Option<T>> {
        let (is_before, mut removed) = (|other: &T::SubKey| other < sub_key, None);
        self.walk(&is_before, |leaf| {
            let at = place_in(leaf, is_before);
            let next = leaf.get(at).map(|item| item.sub_key() == sub_key);
            removed = (next == Some(true)).then(|| leaf.remove(at));
            Ok(Outcome { changed: removed.is_some(), done: next.is_some() })
        })?;
        Ok(removed)
    }

    /// Makes a proper collection of a root that is one list in any order.
    #[inline(never)]
    pub fn sort(&mut self) -> Result<()> {
        let is_too_wide = self.root.is_too_wide();
        let Collection::Leaf(list) = self.root else { return Ok(()) };
        if is_too_wide {
            *self.root = Collection::of(std::mem::take(list));
            return self.reshape_root();
        }
        // A short list is mostly in order but for its last few items.
        for end in 1..list.len() {
            let at = place_after_equals(&list[..end], &list[end]);
            if at < end {
                list[at..=end].rotate_right(1);
            }
        }
        Ok(())
    }

    /// Removes every item and every page.
    pub fn clear(&mut self) -> Result<()> {
        self.remove_while(|_| false, |_| true, |_| Ok(()))
    }

    /// Calls `each` with the leaves from the start of a range on, until it is done.
    #[inline(always)]
    fn walk(
        &mut self,
        is_before: &impl Fn(&T::SubKey) -> bool,
        mut each: impl FnMut(&mut Leaf<T>) -> Result<Outcome>,
    ) -> Result<()> {
        let Collection::Leaf(leaf) = self.root else {
            return self.walk_pages(is_before, &mut each);
        };
        if each(leaf)?.changed && self.root.is_too_wide() { self.reshape_root() } else { Ok(()) }
    }

    #[inline(never)]
    fn walk_pages(
        &mut self,
        is_before: &dyn Fn(&T::SubKey) -> bool,
        each: EachLeaf<'_, T>,
    ) -> Result<()> {
        let outcome = walk_node(self.key, self.root, self.pages, is_before, each)?;
        if outcome.changed { self.reshape_root() } else { Ok(()) }
    }

    /// The tree grows and shrinks at its root, so that all leaves stay at one depth.
    #[inline(never)]
    fn reshape_root(&mut self) -> Result<()> {
        loop {
            *self.root = match &*self.root {
                root if root.is_too_wide() => {
                    Collection::Branch(into_pages(self.key, std::mem::take(self.root), self.pages))
                }
                Collection::Branch(children) if children.is_empty() => Collection::default(),
                Collection::Branch(children) if children.len() == 1 => {
                    let only = self.pages.check_out(self.key, children[0].page)?;
                    self.pages.remove(only)
                }
                _ => return Ok(()),
            };
        }
    }
}

/// The walk under one node. It may leave that node empty or too wide, for its parent to mend.
fn walk_node<T: Item>(
    key: &[u8],
    node: &mut Collection<T>,
    pages: &mut Pages<Collection<T>>,
    is_before: &dyn Fn(&T::SubKey) -> bool,
    each: EachLeaf<'_, T>,
) -> Result<Outcome> {
    let children = match node {
        Collection::Leaf(leaf) => return each(leaf),
        Collection::Branch(children) => children,
    };
    // The last child that starts before the range may reach into it.
    let later = children.get(1..).unwrap_or_default();
    let mut at = later.partition_point(|child| is_before(&child.from));
    let mut all = Outcome { changed: false, done: false };
    while at < children.len() && !all.done {
        let mut child = pages.check_out(key, children[at].page)?;
        let outcome = match walk_node(key, &mut child.page, pages, is_before, each) {
            Ok(outcome) => outcome,
            Err(error) => {
                pages.put_back(child, false);
                return Err(error);
            }
        };
        all = Outcome { changed: all.changed || outcome.changed, done: outcome.done };
        at += mend_child(key, (children, at), child, outcome.changed, pages);
    }
    Ok(all)
}

/// [`Items::insert_sorted`] under one node, for the items that are before `end`.
fn insert_under<T: Item>(
    key: &[u8],
    node: &mut Collection<T>,
    pages: &mut Pages<Collection<T>>,
    items: &mut Peekable<impl Iterator<Item = T>>,
    end: Option<&T::SubKey>,
) -> Result<()> {
    let belongs = |item: &T| end.is_none_or(|end| item.sub_key() < end);
    match node {
        Collection::Leaf(leaf) => {
            while let Some(item) = items.next_if(belongs) {
                let at = place_after_equals(leaf, &item);
                insert_at(leaf, at, item);
            }
        }
        Collection::Branch(children) => {
            while let Some(item) = items.peek().filter(|item| belongs(item)) {
                let at = children[1..].partition_point(|child| child.from <= *item.sub_key());
                let end = children.get(at + 1).map(|next| &next.from).or(end);
                let mut child = pages.check_out(key, children[at].page)?;
                let inserted = insert_under(key, &mut child.page, pages, items, end);
                mend_child(key, (children, at), child, true, pages);
                inserted?;
            }
        }
    }
    Ok(())
}

/// Puts back `children[at]`, or removes it if it is empty, or splits it if it is too wide. Gives how
/// many children are then in its place.
#[inline]
fn mend_child<T: Item>(
    key: &[u8],
    (children, at): (&mut Vec<Child<T::SubKey>>, usize),
    child: CheckedOut<Collection<T>>,
    changed: bool,
    pages: &mut Pages<Collection<T>>,
) -> usize {
    if !child.page.is_empty() && !child.page.is_too_wide() {
        children[at].len = child.page.len();
        pages.put_back(child, changed);
        return 1;
    }
    let mut new = into_pages(key, pages.remove(child), pages);
    if let Some(first) = new.first_mut() {
        first.from = children[at].from.clone();
    }
    let count = new.len();
    children.splice(at..=at, new);
    count
}

/// [`Items::find_back`] under one node.
fn find_back_under<T: Item, R>(
    key: &[u8],
    node: &Collection<T>,
    pages: &mut Pages<Collection<T>>,
    is_before: &dyn Fn(&T::SubKey) -> bool,
    read: &dyn Fn(&T) -> Option<R>,
) -> Result<Option<R>> {
    let children = match node {
        Collection::Leaf(leaf) => {
            return Ok(leaf[..place_in(leaf, is_before)].iter().rev().find_map(read));
        }
        Collection::Branch(children) => children,
    };
    // The last child that starts before the range may have lost the items that were before it.
    let last = children[1..].partition_point(|child| is_before(&child.from));
    for child in children[..=last].iter().rev() {
        let child = pages.check_out(key, child.page)?;
        let found = find_back_under(key, &child.page, pages, is_before, read);
        pages.put_back(child, false);
        if !matches!(found, Ok(None)) {
            return found;
        }
    }
    Ok(None)
}

/// [`Items::nth`] under one node.
fn nth_under<T: Item, R>(
    key: &[u8],
    node: &Collection<T>,
    pages: &mut Pages<Collection<T>>,
    mut place: usize,
    read: &dyn Fn(&T) -> R,
) -> Result<Option<R>> {
    let children = match node {
        Collection::Leaf(leaf) => return Ok(leaf.get(place).map(read)),
        Collection::Branch(children) => children,
    };
    for child in children {
        if place < child.len {
            let child = pages.check_out(key, child.page)?;
            let found = nth_under(key, &child.page, pages, place, read);
            pages.put_back(child, false);
            return found;
        }
        place -= child.len;
    }
    Ok(None)
}

/// Splits a node, and adds each part as a page.
fn into_pages<T: Item>(
    key: &[u8],
    node: Collection<T>,
    pages: &mut Pages<Collection<T>>,
) -> Vec<Child<T::SubKey>> {
    let add = |(from, node): (_, Collection<T>)| {
        let len = node.len();
        Child { from, page: pages.add(key, node), len }
    };
    node.split().into_iter().map(add).collect()
}
