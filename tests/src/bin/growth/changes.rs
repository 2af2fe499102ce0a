//! What one changed row costs in changes mode, once the state is large.

use std::path::Path;
use std::time::Instant;

use penstock::StreamingQuery;
use penstock::prelude::*;

use crate::case::{Case, Meter, Outcome};

const fn case(name: &'static str, run: fn(u64, &mut Meter) -> Outcome) -> Case {
    Case { name, size: 1_000_000, level_memory: false, run }
}

pub const CASES: &[Case] = &[
    case("changed_min", |size, meter| against_small(size, meter, least)),
    case("changed_top", |size, meter| against_small(size, meter, best)),
    case("changed_join", |size, meter| against_small(size, meter, joined)),
];

/// The state that a case's own is compared with.
const SMALL: u64 = 100_000;

/// How many batches of one row are measured.
const BATCHES: u64 = 1_000;

/// An id and its value.
type Row = (u64, u64);
type Answer = View<(), Option<u64>>;

/// Starts a query whose answer is the least value, with the checkpoint at a path.
type Start = fn(Dataset<Row>, Answer, &Path) -> penstock::Result<StreamingQuery>;

fn least(
    rows: Dataset<Row>,
    answer: Answer,
    checkpoint: &Path,
) -> penstock::Result<StreamingQuery> {
    stream_query! {
        from (id, value) in rows; latest by id; aggregate least = min(value);
        into answer; mode Changes; checkpoint checkpoint;
    }
    .start()
}

fn best(rows: Dataset<Row>, answer: Answer, checkpoint: &Path) -> penstock::Result<StreamingQuery> {
    stream_query! {
        from (id, value) in rows; latest by id; top 3 by value as rank; where rank == 1; select Some(value);
        into answer; mode Changes; checkpoint checkpoint;
    }
    .start()
}

/// Every row has the one join key, and so matches the first row.
fn joined(
    rows: Dataset<Row>,
    answer: Answer,
    checkpoint: &Path,
) -> penstock::Result<StreamingQuery> {
    let first = rows.clone().filter(|(id, _)| *id == 0).map(|_| 0_u64).distinct();
    stream_query! {
        from (id, value) in rows; latest by id; join one in first on value / u64::MAX == one;
        where value <= BATCHES; aggregate least = min(value);
        into answer; mode Changes; checkpoint checkpoint;
    }
    .start()
}

/// The median seconds to the commit of a batch in which the least of `size` values becomes the greatest.
fn one_change(size: u64, meter: &Meter, start: Start) -> Outcome<f64> {
    let (input, answer) = (MemoryStream::new(), View::new(|_: &Option<u64>| ()));
    let session = Session::new()?;
    let rows = session.read_stream().source(input.clone()).load()?;
    let query = start(rows, answer.clone(), &meter.path(size.to_string()))?;
    for first in (0..size).step_by(SMALL as usize) {
        input.add((first..first + SMALL).map(|id| (id, id)));
        query.process_all_available()?;
    }
    let mut costs = Vec::new();
    for id in 0..BATCHES {
        let started = Instant::now();
        input.add([(id, size + id)]);
        query.process_all_available()?;
        costs.push(started.elapsed());
        assert_eq!(answer.get(&()), Some(Some(id + 1)));
    }
    query.stop()?;
    costs.sort();
    Ok(costs[costs.len() / 2].as_secs_f64())
}

fn against_small(size: u64, meter: &mut Meter, start: Start) -> Outcome {
    let (small, large) = (one_change(SMALL, meter, start)?, one_change(size, meter, start)?);
    meter.at_most(5.0, "ms a row", large * 1000.0);
    meter.at_most(2.0, "times that of 100,000", large / small);
    Ok(())
}
