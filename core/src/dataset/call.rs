//! Steps that await something for each row.

use std::sync::Arc;

use super::Dataset;
use crate::error::BoxError;
use crate::operator::{Calls, Emitter, RunCalls};
use crate::plan::{Body, Kind, Node};
use crate::record::Data;
use crate::rules::words;
use crate::shape::{AfterFinalRows, IntoCall, NeedsFinalRows, Shape};
use crate::time::{show, to_micros};

type AfterCall<S> = AfterFinalRows<S, <S as Shape>::Time, IntoCall>;

impl<T: Data, S: Shape> Dataset<T, S> {
    /// Turns each row into another by a call, of which several run at once. Rows keep their order and their
    /// event time. An error or a timeout goes to the query's bad-row policy.
    ///
    /// The calls run on a tokio runtime of the library's own. After a crash, those since the last commit are
    /// made again.
    ///
    /// ```
    /// use penstock::Calls;
    /// use penstock::prelude::*;
    ///
    /// async fn score(card: u32) -> Result<u32, BoxError> {
    ///     Ok(card * 10)
    /// }
    ///
    /// let cards = Session::new()?.table_of([1, 2, 3]);
    /// let limits = Calls::new().concurrency(100).timeout(secs(60));
    /// assert_eq!(cards.try_map_async(limits, score).collect()?, [10, 20, 30]);
    /// # Ok::<(), BoxError>(())
    /// ```
    #[track_caller]
    pub fn try_map_async<U: Data, E: Into<BoxError>>(
        self,
        limits: Calls,
        call: impl AsyncFn(T) -> Result<U, E> + Send + Sync + 'static,
    ) -> Dataset<U, AfterCall<S>> {
        self.flat_map_async_with(limits, async move |row, out| {
            call(row).await.map(|row| out.push(row)).map_err(Into::into)
        })
    }

    /// The general form of [`Dataset::try_map_async`]: `each` pushes any number of rows. If it fails, none
    /// of them count.
    #[track_caller]
    pub fn flat_map_async_with<U: Data>(
        self,
        limits: Calls,
        each: impl AsyncFn(T, &mut Emitter<U>) -> Result<(), BoxError> + Send + Sync + 'static,
    ) -> Dataset<U, AfterCall<S>> {
        let (each, Calls { concurrency, timeout }) = (Arc::new(each), limits);
        let body = Body::running(move |setup| RunCalls::new(each.clone(), limits, setup));
        let timeout = timeout.map(|limit| format!("; timeout {}", show(to_micros(limit))));
        let node = Node::new(Kind::Call, vec![self.node], body)
            .with_detail(format!("concurrency {concurrency}{}", timeout.unwrap_or_default()))
            .or_fault((concurrency == 0).then(|| "its concurrency must be at least 1".to_owned()));
        Dataset::of(node.needing_final_rows(words::<NeedsFinalRows<S, IntoCall>>()))
    }
}
