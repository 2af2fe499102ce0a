/// What happens exactly at the watermark, and whether rows wait for it. Spark draws those lines a
/// little differently, and its results then depend on where batches end.
#[derive(Clone, Copy, Debug)]
pub struct Boundaries {
    /// How many microseconds before the watermark the first late time is: 1, or in Spark 0. A
    /// session, and a key of `distinct`, are kept that much longer, since a row can still reach them.
    pub tie: i64,
    /// Whether a backlog runs as if it had come live: a row's own time decides that its key's timers
    /// are due or that `distinct` has forgotten its key, and the watermark moves within a large
    /// batch. Spark leaves all that to the end of the batch.
    pub by_row_time: bool,
}

impl Boundaries {
    /// Those under which a query gives one answer however its input is batched.
    pub const EXACT: Self = Self { tie: 1, by_row_time: true };
    /// Spark's.
    pub const SPARK: Self = Self { tie: 0, by_row_time: false };
}
