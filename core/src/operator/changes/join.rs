//! A join of two streams whose result is right after every tick. A row with no match is emitted at
//! once, and taken back when one comes.

use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::incoming::{EncodeKeyed, Incoming, Keyed, changed_count, encode_keyed, net};
use super::outgoing::{Decode, Outgoing};
use crate::chunk::{Chunk, KeyRef, Origin, Stamp};
use crate::codec::{Encoded, hash_key};
use crate::error::{BoxError, Result};
use crate::operator::join::{Bound, Side};
use crate::operator::stateless::reject;
use crate::operator::{Closing, Matcher, NamedTable, Operator, StepContext};
use crate::record::Data;
use crate::shape::Keeps;
use crate::state::{BySerde, Collection, Id, Item, Items, Pages, StateMap, Visit};
use crate::window::Span;

/// A row and its event time.
type Timed = (i64, Encoded);

/// A joined row before the step's closure has made it.
#[derive(Clone)]
pub(crate) struct Pair {
    window: Span,
    left: Option<Encoded>,
    right: Option<Encoded>,
}

/// The inner error is the condition's own.
type Condition = Arc<dyn Fn(&Encoded, &Encoded) -> Result<Result<bool, BoxError>> + Send + Sync>;

/// What a join needs of its types.
#[derive(Clone)]
pub(crate) struct JoinRows {
    keeps: Keeps,
    encode: [EncodeKeyed; 2],
    condition: Option<Condition>,
    decode: Decode<Pair>,
}

impl JoinRows {
    pub fn of<L: Data, R: Data, U: Data, F>(matcher: Arc<Matcher<L, R, F>>) -> Self
    where
        F: Fn(Span, Option<L>, Option<R>) -> U + Send + Sync + 'static,
    {
        let condition = matcher.condition.clone().map(|condition| -> Condition {
            Arc::new(move |left, right| Ok(condition(&left.row()?, &right.row()?)))
        });
        let keeps = matcher.keeps;
        let decode: Decode<Pair> = Arc::new(move |pairs, _| {
            let mut rows = Vec::with_capacity(pairs.len());
            for (stamp, Pair { window, left, right }) in pairs {
                let left = left.map(|row| row.row()).transpose()?;
                let right = right.map(|row| row.row()).transpose()?;
                rows.push((stamp, (matcher.row)(window, left, right)));
            }
            Ok(Chunk::of(rows))
        });
        Self { keeps, encode: [encode_keyed::<L>, encode_keyed::<R>], condition, decode }
    }

    /// Whether a row of this side is in the result on its own, given whether it has a match.
    fn stands_alone(&self, side: Side, has_match: bool) -> bool {
        match (side, has_match) {
            (Side::Left, true) => self.keeps.matched_left,
            (Side::Left, false) => self.keeps.unmatched_left,
            (Side::Right, has_match) => self.keeps.unmatched_right && !has_match,
        }
    }

    /// A pair on which the condition fails is no match, and is a bad row when it comes.
    fn accepts(
        &self,
        left: &Timed,
        right: &Timed,
        weight: i64,
        cx: &mut StepContext,
    ) -> Result<bool> {
        let Some(condition) = &self.condition else { return Ok(true) };
        Ok(condition(&left.1, &right.1)?.unwrap_or_else(|error| {
            if weight > 0 {
                reject(Origin::made(0), error, cx);
            }
            false
        }))
    }
}

#[derive(Clone, Serialize, Deserialize)]
struct Stored {
    row: Timed,
    copies: u64,
    /// How many rows of the other side it matches, where that differs between the rows of a key.
    matches: u64,
}

impl Item for Stored {
    type SubKey = Timed;

    fn sub_key(&self) -> &Timed {
        &self.row
    }
}

/// One side of a key.
#[derive(Clone, Default, Serialize, Deserialize)]
struct Half {
    rows: Collection<Stored>,
    /// The sum of their copies.
    copies: u64,
}

pub(crate) struct ChangingJoin {
    rows: JoinRows,
    bound: Bound,
    incoming: Incoming,
    /// The left and the right side. With a bound, a key is due when its first row can be forgotten.
    keys: StateMap<[Half; 2]>,
    pages: Pages<Collection<Stored>>,
    out: Outgoing<Pair>,
    /// The changes of the current key's rows that stand alone, each with whether it is a left one.
    alone: Vec<((bool, Timed), i64)>,
}

/// Puts a row of `side` and one of the other side in the order left, right.
fn in_order<T>(side: Side, own: T, other: T) -> (T, T) {
    if side == Side::Left { (own, other) } else { (other, own) }
}

/// Emits a joined row. Its stamp depends on its sides alone, so that its deletion gets the same.
fn emit(
    out: &mut Outgoing<Pair>,
    (left, right): (Option<&Timed>, Option<&Timed>),
    window: Span,
    weight: i64,
    cx: &mut StepContext,
) -> Result<()> {
    let hash = |side: Option<&Timed>| side.map_or(0, |(_, row)| hash_key(row));
    let time = left.or(right).map_or(Stamp::UNTIMED, |(time, _)| *time);
    let stamp = Stamp { time, origin: Origin::made(hash(left) ^ hash(right).rotate_left(1)) };
    let [left, right] = [left, right].map(|side| side.map(|(_, row)| row.clone()));
    out.push(stamp, Pair { window, left, right }, weight, cx)
}

/// The watermark at which a row can neither get a match nor be taken back.
fn due(bound: Bound, side: Side, time: i64, window: Span) -> i64 {
    bound.due(side, time, window).max(time.saturating_add(1))
}

impl ChangingJoin {
    pub fn new(rows: JoinRows, bound: Bound) -> Self {
        let codec = BySerde::<[Half; 2]> {
            rows: |halves| halves.iter().map(|half| half.rows.len()).sum(),
            heap: |halves| halves.iter().map(|half| half.rows.heap()).sum(),
        };
        Self {
            out: Outgoing::new(rows.decode.clone()),
            rows,
            bound,
            incoming: Incoming::new(true),
            keys: StateMap::with_codec(Arc::new(codec)),
            pages: Collection::pages(),
            alone: Vec::new(),
        }
    }

    fn change_key(
        &mut self,
        key: Option<KeyRef<'_>>,
        changes: &[Keyed],
        cx: &mut StepContext,
    ) -> Result<()> {
        let (key, window) = self.bound.split_key(key);
        let id = key.map(|key| {
            self.keys
                .find_in_memory(key)
                .unwrap_or_else(|| self.keys.insert(key, Default::default()))
        });
        // No closure may see a row that is in no result. With deletions first, an old row never meets a
        // new one. Where no closure sees pairs, insertions go first, since an update of a key's only
        // row then leaves the other side matched throughout.
        let first = if self.rows.keeps.pairs || self.rows.condition.is_some() { -1 } else { 1 };
        let with_sign =
            |sign| changes.iter().filter(move |(.., delta)| delta.weight.signum() == sign);
        for (_, stamp, delta) in with_sign(first).chain(with_sign(-first)) {
            let side = [Side::Left, Side::Right][delta.port];
            let row = (stamp.time, delta.row.clone());
            let has_match = match id {
                Some(id) => self.change_row(id, side, &row, window, delta.weight, cx)?,
                None => false,
            };
            if self.rows.stands_alone(side, has_match) {
                self.alone.push(((side == Side::Left, row), delta.weight));
            }
        }
        net(&mut self.alone);
        for ((is_left, row), weight) in self.alone.drain(..) {
            let sides = if is_left { (Some(&row), None) } else { (None, Some(&row)) };
            emit(&mut self.out, sides, window, weight, cx)?;
        }
        if let Some(id) = id.filter(|id| self.keys.get(*id).iter().all(|half| half.copies == 0)) {
            self.keys.remove(id);
        }
        Ok(())
    }

    /// Stores a change, emits what it does to the rows of the other side, and says whether it has a match.
    fn change_row(
        &mut self,
        id: Id,
        side: Side,
        row: &Timed,
        window: Span,
        weight: i64,
        cx: &mut StepContext,
    ) -> Result<bool> {
        let Self { rows, bound, keys, pages, out, alone, .. } = self;
        if !matches!(bound, Bound::None) {
            keys.set_due_by(id, due(*bound, side, row.0, window));
        }
        let (key, [left, right]) = keys.edit(id);
        let (own, other) = in_order(side, left, right);
        let other_side = in_order(side, Side::Right, Side::Left).0;
        let before = own.copies;
        own.copies = changed_count(before, weight)?;

        // Where all of a key's rows match, the two counts say all, and most changes need no scan.
        let all_match = rows.condition.is_none() && !matches!(bound, Bound::Range { .. });
        let minds_matches =
            rows.stands_alone(other_side, true) != rows.stands_alone(other_side, false);
        let is_first_or_last = before == 0 || own.copies == 0;
        let mut matches = if all_match { other.copies } else { 0 };
        if !all_match || rows.keeps.pairs || minds_matches && is_first_or_last {
            let compare = |(time, _): &Timed| match side {
                Side::Left => bound.compare(row.0, *time),
                Side::Right => bound.compare(*time, row.0).reverse(),
            };
            let mut others = Items { key, root: &mut other.rows, pages };
            others.scan(
                |other| compare(other).is_lt(),
                |other| {
                    let (left, right) = in_order(side, row, &other.row);
                    if compare(&other.row).is_gt() {
                        return Ok(Visit::Stop);
                    } else if !rows.accepts(left, right, weight, cx)? {
                        return Ok(Visit::Next);
                    }
                    let copies = other.copies as i64;
                    matches += if all_match { 0 } else { other.copies };
                    if rows.keeps.pairs {
                        emit(out, (Some(left), Some(right)), window, weight * copies, cx)?;
                    }
                    if !minds_matches {
                        return Ok(Visit::Next);
                    }
                    let had = if all_match { before } else { other.matches };
                    let has = changed_count(had, weight)?;
                    let shown = |matches| i64::from(rows.stands_alone(other_side, matches > 0));
                    let change = (shown(has) - shown(had)) * copies;
                    if change != 0 {
                        alone.push(((other_side == Side::Left, other.row.clone()), change));
                    }
                    other.matches = has;
                    Ok(if all_match { Visit::Next } else { Visit::Changed })
                },
            )?;
        }

        let mut stored = Items { key, root: &mut own.rows, pages };
        let copies = changed_count(stored.remove(row)?.map_or(0, |old| old.copies), weight)?;
        if copies > 0 {
            stored.insert(Stored { row: row.clone(), copies, matches })?;
        }
        Ok(matches > 0)
    }

    /// Forgets the rows of a key that can change nothing any more.
    fn forget(&mut self, id: Id, watermark: i64) -> Result<()> {
        let (bound, (key, halves), mut next) = (self.bound, self.keys.edit_unsaved(id), None);
        let (_, window) = bound.split_key(Some(KeyRef { bytes: key, hash: 0 }));
        for (side, Half { rows: root, copies }) in [Side::Left, Side::Right].into_iter().zip(halves)
        {
            let due = |stored: &Stored| due(bound, side, stored.row.0, window);
            let mut rows = Items { key, root, pages: &mut self.pages };
            rows.remove_while(
                |_| false,
                |stored| due(stored) <= watermark,
                |stored| {
                    *copies -= stored.copies;
                    Ok(())
                },
            )?;
            next = next.into_iter().chain(rows.first(|_| false, due)?).min();
        }
        match next {
            Some(due) => self.keys.set_due(id, due),
            None => drop(self.keys.remove(id)),
        }
        Ok(())
    }
}

impl Operator for ChangingJoin {
    fn push(&mut self, port: usize, chunk: Chunk, cx: &mut StepContext) -> Result<()> {
        self.incoming.add(port, self.rows.encode[port](chunk)?, cx.retracting);
        Ok(())
    }

    fn close(&mut self, closing: &Closing, cx: &mut StepContext) -> Result<()> {
        if !closing.applies_changes {
            return Ok(());
        }
        for (key, changes) in self.incoming.take(&mut self.keys)?.by_key() {
            self.change_key(key, changes, cx)?;
        }
        if closing.evicts {
            self.keys.start_expiry(cx.watermark);
        }
        self.out.flush(cx)
    }

    fn close_further(&mut self, cx: &mut StepContext) -> Result<bool> {
        let Some(due) = self.keys.next_expired()? else { return Ok(false) };
        due.into_iter().try_for_each(|id| self.forget(id, cx.watermark)).map(|()| true)
    }

    fn tables(&mut self) -> Vec<NamedTable<'_>> {
        vec![NamedTable::new("sides", &mut self.keys), NamedTable::new("pages", self.pages.table())]
    }
}
