//! `order by` and `limit` over an aggregate in complete mode, at the cost of what has changed.
//!
//! Each worker's aggregate emits only its *leaders*: the `limit` keys whose rows come first. Those of
//! all workers hold the first rows of the whole result, so the later steps run as they always do.
//!
//! To rank a key, its rows go through a private copy of the steps before the sort. A *board* keeps
//! the leaders and some thousands of runners-up, and each batch ranks only the keys that it has
//! changed. Every key is ranked again only when so many have fallen that the board cannot name the
//! leaders. The board is not saved, so a run's first batch does that too.

use std::cmp::Ordering;
use std::collections::{BTreeSet, HashMap};
use std::sync::Arc;

use crate::aggregate::Rank;
use crate::chunk::{CHUNK_ROWS, Chunk, Origin, Rows, Stamp};
use crate::codec::hash_key;
use crate::error::Result;
use crate::operator::{Board, Operator, Ranking, Setup, StepContext};

/// How many keys a board holds beyond the leaders. That many can fall between two full rankings.
const RUNNERS_UP: usize = 4096;

/// Where a key's first row comes in the sorted result. The sort keeps rows of equal rank in the order
/// of their stamps.
#[derive(Clone)]
struct Place<R> {
    rank: R,
    time: i64,
    origin: Origin,
    key: Arc<[u8]>,
}

impl<R: Rank> Ord for Place<R> {
    fn cmp(&self, other: &Self) -> Ordering {
        let tie =
            || (self.time, self.origin, &self.key).cmp(&(other.time, other.origin, &other.key));
        self.rank.rank(&other.rank).then_with(tie)
    }
}

impl<R: Rank> PartialOrd for Place<R> {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

impl<R: Rank> PartialEq for Place<R> {
    fn eq(&self, other: &Self) -> bool {
        self.cmp(other).is_eq()
    }
}

impl<R: Rank> Eq for Place<R> {}

/// The board of a sort of rows `T` by `R`.
pub(crate) struct BoardOf<T, R> {
    rank: Arc<dyn Fn(&T) -> R + Send + Sync>,
    limit: usize,
    places: BTreeSet<Place<R>>,
    by_key: HashMap<Arc<[u8]>, Place<R>>,
    /// The keys that are before this are on the board, and no others. `None` is after every key.
    cut: Option<Place<R>>,
}

impl<T, R> BoardOf<T, R> {
    pub fn new(rank: Arc<dyn Fn(&T) -> R + Send + Sync>, limit: usize) -> Self {
        Self { rank, limit, places: BTreeSet::new(), by_key: HashMap::new(), cut: None }
    }
}

impl<T: 'static, R: Rank> Board for BoardOf<T, R> {
    fn clear(&mut self) {
        (self.places, self.by_key, self.cut) = Default::default();
    }

    fn remove(&mut self, key: &[u8]) {
        if let Some(place) = self.by_key.remove(key) {
            self.places.remove(&place);
        }
    }

    fn add(&mut self, keys: &[Arc<[u8]>], rows: Chunk) {
        for (Stamp { time, origin }, row) in rows.take::<Rows<T>>() {
            let key = keys[origin.0 as u32 as usize].clone();
            let origin = Origin::made(hash_key(&key));
            let place = Place { rank: (self.rank)(&row), time, origin, key };
            let is_before = |other: Option<&Place<R>>| other.is_none_or(|other| place < *other);
            if is_before(self.cut.as_ref()) && is_before(self.by_key.get(&place.key)) {
                self.remove(&place.key);
                self.by_key.insert(place.key.clone(), place.clone());
                self.places.insert(place);
            }
            if self.places.len() > self.limit + RUNNERS_UP
                && let Some(last) = self.places.pop_last()
            {
                self.by_key.remove(&last.key);
                self.cut = Some(last);
            }
        }
    }

    fn leaders(&self) -> Option<Vec<Arc<[u8]>>> {
        let leaders = self.places.iter().take(self.limit).map(|place| place.key.clone());
        (self.cut.is_none() || self.places.len() >= self.limit).then(|| leaders.collect())
    }
}

/// Ranks the keys of an aggregate whose rows are `U`.
pub(super) struct Leaders<U> {
    /// The stateless steps between the aggregate and the sort.
    steps: Vec<Box<dyn Operator>>,
    board: Box<dyn Board>,
    /// Whether every key has been ranked in this run.
    has_ranked_all: bool,
    /// The keys that wait to be ranked, and their rows. A row's origin is the place of its key.
    keys: Vec<Arc<[u8]>>,
    rows: Rows<U>,
}

impl<U: Clone + Send + 'static> Leaders<U> {
    pub fn new(ranking: &Ranking, setup: &Setup) -> Self {
        Self {
            steps: ranking.steps.iter().map(|make| make(setup)).collect(),
            board: (ranking.board)(ranking.limit),
            has_ranked_all: false,
            keys: Vec::new(),
            rows: Vec::new(),
        }
    }

    /// Whether it is of any use to rank a key that has changed.
    pub fn has_ranked_all(&self) -> bool {
        self.has_ranked_all
    }

    /// Forgets all ranks. The caller must then rank every key.
    pub fn start_again(&mut self) {
        self.board.clear();
        self.has_ranked_all = true;
    }

    /// Ranks a key anew, by the rows that `make` adds with the origin that it is given. One key must
    /// not come twice between two calls of [`Self::flush`], unless its rows are the same.
    pub fn rank(
        &mut self,
        key: &[u8],
        make: impl FnOnce(Origin, &mut Rows<U>) -> Result<()>,
        cx: &mut StepContext,
    ) -> Result<()> {
        self.board.remove(key);
        make(Origin::made(self.keys.len() as u64), &mut self.rows)?;
        self.keys.push(key.into());
        if self.rows.len().max(self.keys.len()) >= CHUNK_ROWS { self.flush(cx) } else { Ok(()) }
    }

    /// Puts the waiting keys on the board.
    pub fn flush(&mut self, cx: &mut StepContext) -> Result<()> {
        let mut chunks = vec![Chunk::of(std::mem::take(&mut self.rows))];
        for step in &mut self.steps {
            let mut emitted = Vec::new();
            let mut keep = |_, chunk| emitted.push(chunk);
            let mut own = StepContext { pass_on: Some(&mut keep), ..StepContext::default() };
            chunks.into_iter().try_for_each(|chunk| step.push(0, chunk, &mut own))?;
            // A row that fails here has no rank, so the real step will not see it.
            cx.rejected.append(&mut own.rejected);
            drop(own);
            chunks = emitted;
        }
        chunks.into_iter().for_each(|chunk| self.board.add(&self.keys, chunk));
        self.keys.clear();
        Ok(())
    }

    /// The leaders, or `None` if every key must be ranked again first.
    pub fn leaders(&mut self, cx: &mut StepContext) -> Result<Option<Vec<Arc<[u8]>>>> {
        self.flush(cx)?;
        Ok(self.board.leaders().filter(|_| self.has_ranked_all))
    }
}
