//! Where the queries read and write.

use std::path::PathBuf;

use penstock::StreamingQuery;
use penstock::prelude::*;
use penstock::rules::{CanStream, Emits};
use penstock::shape::Shape;

use super::events::{Auction, Bid, Label, Person};

/// What each query gives.
pub(crate) type Started = penstock::Result<StreamingQuery>;

pub(crate) struct Site {
    pub session: Session,
    pub input: PathBuf,
    pub output: PathBuf,
    pub checkpoint: PathBuf,
}

impl Site {
    fn stream<Row: Record>(&self, name: &str) -> penstock::Result<Dataset<Row>> {
        self.session.read_stream().source(Files::json(self.input.join(name))).load()
    }

    pub(crate) fn people(&self) -> penstock::Result<Dataset<Person>> {
        self.stream("person")
    }

    pub(crate) fn auctions(&self) -> penstock::Result<Dataset<Auction>> {
        self.stream("auction")
    }

    pub(crate) fn bids(&self) -> penstock::Result<Dataset<Bid>> {
        self.stream("bid")
    }

    pub(crate) fn labels(&self) -> penstock::Result<Dataset<Label, Static>> {
        self.session.read().source(Files::json(self.input.join("label"))).load()
    }

    /// Writes rows that are final.
    pub(crate) fn append<Row: Record, S: Shape + CanStream>(&self, rows: Dataset<Row, S>) -> Started
    where
        Append: Emits<S>,
    {
        let writer = rows.write_stream().output_mode(Append).sink(self.files());
        writer.checkpoint_location(&self.checkpoint).start()
    }

    /// The output. In changes mode each row has `_change`, which is 1 or -1.
    pub(crate) fn files(&self) -> Files {
        Files::json(&self.output)
    }
}
