//! How a connector names itself.

/// What a source or sink is, for plans, logs and checkpoints. It must hold no secret.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Description {
    /// The kind of connector, such as `files`. A checkpoint does not open under another kind.
    pub kind: String,
    /// What it reads or writes, such as a path. This may change between runs.
    pub detail: String,
    /// What tells it from others of its kind after an edit of the query. It starts as the detail.
    pub place: String,
    /// Whether a source can give the rows after a committed offset again.
    pub replayable: bool,
    /// The local folder whose every file a source reads, or that a sink writes to.
    pub folder: Option<std::path::PathBuf>,
    /// A folder or URL below which other programs delete the files that they do not know, except
    /// under names that start with `_` or `.`.
    #[doc(hidden)]
    pub vacuumed: Option<std::path::PathBuf>,
    /// Whether only its place shows that a sink's target has the rows of earlier runs.
    #[doc(hidden)]
    pub is_known_by_place: bool,
    /// Whether a source destroys or moves the input that a query has committed.
    pub consumes: bool,
    /// What a source's rows say of the times of those after them.
    pub time_order: TimeOrder,
}

/// How far a source's rows are in order of event time, give or take their watermark's delay. Within
/// a batch, timers fire and the watermark moves only as far as no unread row can be earlier.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum TimeOrder {
    /// Each partition is in order.
    #[default]
    ByPartition,
    /// Only each split is. The query may open a split more than once, to see its first rows.
    BySplit,
    /// They are in no order.
    None,
}

impl Description {
    /// A description of the given kind and detail.
    pub fn new(kind: impl Into<String>, detail: impl Into<String>) -> Self {
        let (kind, detail) = (kind.into(), detail.into());
        Self {
            kind,
            place: detail.clone(),
            detail,
            replayable: true,
            folder: None,
            vacuumed: None,
            is_known_by_place: false,
            consumes: false,
            time_order: TimeOrder::ByPartition,
        }
    }

    /// Sets its [`place`](Self::place), where the detail does not say that.
    #[must_use]
    pub fn at(self, place: impl Into<String>) -> Self {
        Self { place: place.into(), ..self }
    }

    /// Says that the source cannot be read again, so that a failure loses its uncommitted rows.
    #[must_use]
    pub fn unreplayable(self) -> Self {
        Self { replayable: false, ..self }
    }

    /// Says that the source takes committed input away, so that only the checkpoint still has the
    /// rows of open windows. A query without a lasting checkpoint is then refused.
    #[must_use]
    pub fn consuming(self) -> Self {
        Self { consumes: true, ..self }
    }

    /// Sets its [`time_order`](Self::time_order).
    #[must_use]
    pub fn in_time_order(self, time_order: TimeOrder) -> Self {
        Self { time_order, ..self }
    }

    /// Names its [`folder`](Self::folder), so that a query which would read its own output or
    /// checkpoint is refused.
    #[must_use]
    pub fn in_folder(self, folder: impl Into<std::path::PathBuf>) -> Self {
        Self { folder: Some(folder.into()), ..self }
    }
}

impl std::fmt::Display for Description {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match &*self.detail {
            "" => f.write_str(&self.kind),
            detail => write!(f, "{}({detail})", self.kind),
        }
    }
}
