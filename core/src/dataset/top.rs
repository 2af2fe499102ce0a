//! `top`, which is an aggregate that keeps the best rows.

use std::marker::PhantomData;

use super::{Dataset, Keyed, Windowed};
use crate::aggregate::{Rank, Top};
use crate::codec::OwnedKey;
use crate::plan::Meaning;
use crate::record::Data;
use crate::rules::CanRank;
use crate::shape::{AfterChanging, AfterTop, Shape, Untimed, Verdict};
use crate::window::Window;

impl<K: OwnedKey, V: Clone + Send + 'static, S: Shape> Keyed<K, V, S> {
    /// The best `count` rows of each key so far, each after its rank, which counts from 1. `rank` gives
    /// each value's place in the order, and the row to keep. A row is taken back when it is outranked.
    ///
    /// ```
    /// use penstock::prelude::*;
    ///
    /// let scores = Session::new()?.table_of([('a', 7), ('b', 9), ('c', 8)]);
    /// let best = scores.group_by(|_| ()).top(2, |(name, score)| (desc(*score), *name));
    /// assert_eq!(best.collect()?, [(1, 'b'), (2, 'c')]);
    /// # Ok::<(), BoxError>(())
    /// ```
    #[track_caller]
    pub fn top<R: Rank, U: Data>(
        self,
        count: usize,
        rank: impl Fn(&V) -> (R, U) + Send + Sync + 'static,
    ) -> Dataset<(i64, U), AfterChanging<S, Untimed>> {
        self.best(Top { count, ties: false, rows: PhantomData }, rank)
    }

    /// Like `top`, and keeps every row that ranks alike with the last of them too. Such rows share a rank.
    #[track_caller]
    pub fn top_with_ties<R: Rank, U: Data>(
        self,
        count: usize,
        rank: impl Fn(&V) -> (R, U) + Send + Sync + 'static,
    ) -> Dataset<(i64, U), AfterChanging<S, Untimed>> {
        self.best(Top { count, ties: true, rows: PhantomData }, rank)
    }

    #[track_caller]
    fn best<R: Rank, U: Data>(
        self,
        top: Top<R, U>,
        rank: impl Fn(&V) -> (R, U) + Send + Sync + 'static,
    ) -> Dataset<(i64, U), AfterChanging<S, Untimed>> {
        Dataset::of(self.agg("best", top, rank).node(
            Meaning::Top,
            |_, _, (best,): (Vec<_>,), emit| {
                best.into_iter().for_each(emit);
                Ok(())
            },
        ))
    }
}

impl<K: OwnedKey, V: Clone + Send + 'static, S: Shape, W: Verdict> Windowed<K, V, S, W> {
    /// The best `count` rows of each key and closed window, best first. `rank` gives each value's
    /// rank and the row to keep. Of rows that rank alike, the first to arrive is the better.
    #[track_caller]
    pub fn top<R: Rank, U: Data>(
        self,
        count: usize,
        rank: impl Fn(&V) -> (R, U) + Send + Sync + 'static,
    ) -> Dataset<(Window, U), AfterTop<S>>
    where
        S::Time: CanRank,
    {
        self.best(Top { count, ties: false, rows: PhantomData }, rank, |_, row| row)
    }

    /// Like `top`, and keeps every row that ranks alike with the last of them too.
    #[track_caller]
    pub fn top_with_ties<R: Rank, U: Data>(
        self,
        count: usize,
        rank: impl Fn(&V) -> (R, U) + Send + Sync + 'static,
    ) -> Dataset<(Window, U), AfterTop<S>>
    where
        S::Time: CanRank,
    {
        self.best(Top { count, ties: true, rows: PhantomData }, rank, |_, row| row)
    }

    /// Like `top`, with each row after its rank, which counts from 1.
    #[track_caller]
    pub fn ranked<R: Rank, U: Data>(
        self,
        count: usize,
        rank: impl Fn(&V) -> (R, U) + Send + Sync + 'static,
    ) -> Dataset<(Window, (i64, U)), AfterTop<S>>
    where
        S::Time: CanRank,
    {
        self.best(Top { count, ties: false, rows: PhantomData }, rank, |place, row| (place, row))
    }

    /// Like `top_with_ties`, with each row after its rank. Rows that rank alike share one.
    #[track_caller]
    pub fn ranked_with_ties<R: Rank, U: Data>(
        self,
        count: usize,
        rank: impl Fn(&V) -> (R, U) + Send + Sync + 'static,
    ) -> Dataset<(Window, (i64, U)), AfterTop<S>>
    where
        S::Time: CanRank,
    {
        self.best(Top { count, ties: true, rows: PhantomData }, rank, |place, row| (place, row))
    }

    #[track_caller]
    fn best<R: Rank, U: Data, Row: Data>(
        self,
        top: Top<R, U>,
        rank: impl Fn(&V) -> (R, U) + Send + Sync + 'static,
        row: fn(i64, U) -> Row,
    ) -> Dataset<(Window, Row), AfterTop<S>> {
        let rows = move |_: &[u8], window, (best,): (Vec<_>,), emit: &mut dyn FnMut(_)| {
            best.into_iter().for_each(|(place, kept)| emit((Window::of(window), row(place, kept))));
            Ok(())
        };
        Dataset::of(self.agg("best", top, rank).node(Meaning::Top, rows))
    }
}
