//! Cuts rows that name their own columns into groups that one statement can write.
//!
//! A column that a row leaves out gets its default, and an update leaves it alone. A statement would
//! set it to NULL if another of its rows had that column, so such rows must not share one.

use std::ops::Range;

use super::encode::{Grid, Rows};
use super::table::Column;

/// Rows that follow each other, and the columns that they are written to.
pub(super) struct RowGroup {
    pub rows: Range<usize>,
    pub columns: Vec<Column>,
}

/// The runs of rows that are all written or all deleted, in order.
pub(super) fn by_sign(rows: &dyn Rows) -> impl Iterator<Item = Range<usize>> {
    let run_from = move |start| {
        let is_other = |at: &usize| rows.is_deleted(*at) != rows.is_deleted(start);
        (start < rows.count())
            .then(|| start..(start..rows.count()).find(is_other).unwrap_or(rows.count()))
    };
    std::iter::successors(run_from(0), move |run| run_from(run.end))
}

/// The groups of a `run` of `rows`, in order. `key` is that of an upsert.
pub(super) fn split(
    rows: &dyn Rows,
    run: Range<usize>,
    columns: &[Column],
    key: Option<&[String]>,
) -> Vec<RowGroup> {
    // In a new row, NULL is the same as no value unless the column has a default.
    let is_always_written = |column: &Column| match key {
        Some(key) => key.contains(&column.name),
        None => !column.has_default,
    };
    let always: Vec<_> = columns.iter().map(is_always_written).collect();
    let (mut grid, mut groups, mut last) = (Grid::new(columns), Vec::<RowGroup>::new(), Vec::new());
    for at in run {
        grid.named.clone_from(&always);
        // A row that fails here fails again when it is written, and is rejected then.
        if rows.encode(at, &mut grid).is_err() || !grid.named.contains(&true) {
            grid.named.fill(true);
        }
        grid.clear();
        match groups.last_mut() {
            Some(group) if grid.named == last => group.rows.end = at + 1,
            _ => {
                let written = columns.iter().zip(&grid.named).filter(|(_, named)| **named);
                let columns = written.map(|(column, _)| column.clone()).collect();
                groups.push(RowGroup { rows: at..at + 1, columns });
                last.clone_from(&grid.named);
            }
        }
    }
    groups
}
