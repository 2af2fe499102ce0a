//! A sink that prints rows, for trying things out.

use std::io::Write;

use comfy_table::Table;
use penstock_core::change::Change;
use penstock_core::connector::{
    BatchSink, ChangeSink, Delivery, Description, Epoch, Sink, SinkContext,
};
use penstock_core::error::Result;
use penstock_core::record::Record;
use penstock_core::shape::{AnyMode, AnyTrigger};

use crate::format::cells::Cells;
use crate::terminal::above_bars;

/// A sink that prints each batch that has rows as a table, once it is committed.
///
/// ```
/// use penstock::prelude::*;
///
/// let (session, input) = (Session::new()?, MemoryStream::new());
/// input.add([1, 2, 3]);
/// let numbers = session.read_stream().source(input).load::<i64>()?;
/// numbers.write_stream().sink(Console::new().num_rows(2)).start()?.process_all_available()?;
/// # Ok::<(), BoxError>(())
/// ```
#[derive(Clone, Copy, Debug)]
#[must_use]
pub struct Console {
    /// The most rows of a batch to print.
    rows: usize,
    /// The most characters of a cell to print.
    width: Option<usize>,
}

impl Default for Console {
    fn default() -> Self {
        Self { rows: 20, width: Some(40) }
    }
}

impl Console {
    /// Prints up to 20 rows of a batch, and up to 40 characters of a cell.
    pub fn new() -> Self {
        Self::default()
    }

    /// Prints up to this many rows of a batch.
    pub fn num_rows(self, rows: usize) -> Self {
        Self { rows, ..self }
    }

    /// Whether to shorten long cells.
    pub fn truncate(self, truncate: bool) -> Self {
        Self { width: Self::default().width.filter(|_| truncate), ..self }
    }

    /// Control characters are shown as escapes, so that a row cannot drive the terminal.
    fn shown(&self, cell: &str) -> String {
        let escape =
            |c: char| if c.is_control() { c.escape_default().to_string() } else { c.into() };
        let cell: String = cell.chars().map(escape).collect();
        match self.width.filter(|width| cell.chars().count() > *width) {
            Some(width) => cell.chars().take(width - 3).chain("...".chars()).collect(),
            None => cell,
        }
    }

    /// A table of `rows`. Changes are shown with a last column of their signs.
    fn render<T: Record>(
        &self,
        batch_id: u64,
        rows: &mut dyn Iterator<Item = Result<(T, Option<i64>)>>,
    ) -> Result<String> {
        let (mut table, mut cells, mut total) = (Table::new(), Cells::new(&T::schema()), 0);
        let mut last_column = None;
        table.load_style(comfy_table::presets::ASCII_FULL_CONDENSED);
        for row in rows {
            let (row, sign) = row?;
            if total < self.rows.max(1) {
                cells.fill(&row)?;
                let texts = cells.texts().map(|cell| self.shown(cell.unwrap_or("NULL")));
                let texts = Vec::from_iter(texts.chain(sign.map(|sign| sign.to_string())));
                table.add_row_if(|_, _| total < self.rows, texts);
                last_column = sign.map(|_| "_change");
            }
            total += 1;
        }
        table.set_header(Vec::from_iter(
            cells.names().chain(last_column).map(|name| self.shown(name)),
        ));
        Ok(match total {
            0 => String::new(),
            _ if total > self.rows => {
                format!("Batch {batch_id}\n{table}\n{} of {total} rows\n\n", self.rows)
            }
            _ => format!("Batch {batch_id}\n{table}\n\n"),
        })
    }
}

impl<T: Record> Sink<T> for Console {
    type Modes = AnyMode;
    type Triggers = AnyTrigger;

    fn delivery(self) -> Result<Delivery<T>> {
        let printer = Printer(self, |row: T| (row, None));
        Ok(Delivery::batches(Description::new("console", ""), printer).checkpoint_optional())
    }
}

impl<T: Record> ChangeSink<T> for Console {
    type Triggers = AnyTrigger;

    fn change_delivery(self) -> Result<Delivery<Change<T>>> {
        let printer =
            Printer(self, |change: Change<T>| (change.row().clone(), Some(change.sign())));
        Ok(Delivery::batches(Description::new("console", ""), printer).checkpoint_optional())
    }
}

/// Prints what is delivered as a row, and its sign if it has one.
struct Printer<D, T>(Console, fn(D) -> (T, Option<i64>));

impl<D: 'static, T: Record> BatchSink<D> for Printer<D, T> {
    fn publish(
        &mut self,
        _: &SinkContext,
        epoch: Epoch,
        rows: &mut dyn Iterator<Item = Result<D>>,
    ) -> Result<()> {
        let table = self.0.render(epoch.batch_id, &mut rows.map(|row| row.map(self.1)))?;
        Ok(above_bars(|| std::io::stdout().write_all(table.as_bytes()))?)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_batch_is_a_table_of_its_first_rows() {
        let rows =
            [("a\u{1b}b".to_owned(), None), ("c".to_owned(), Some(1.5)), ("d".to_owned(), None)];
        let text = Console::new()
            .num_rows(2)
            .render(7, &mut rows.into_iter().map(|row| Ok((row, None))))
            .unwrap();
        let expected = [
            "Batch 7",
            "+----------+------+",
            "| _1       | _2   |",
            "+=================+",
            "| a\\u{1b}b | NULL |",
            "| c        | 1.5  |",
            "+----------+------+",
            "2 of 3 rows",
        ];
        assert_eq!(text.trim_end().lines().collect::<Vec<_>>(), expected);
    }
}
