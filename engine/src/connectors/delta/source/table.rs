//! The source as the engine sees it: rows that are added, or edits of a table.

use std::any::Any;
use std::marker::PhantomData;
use std::sync::Arc;

use penstock_core::connector::edit::{Action, Edit, Encoded};
use penstock_core::connector::{
    Description, Planner, Read, ReadContext, Reader, RowBuffer, Source, SourceContext, Split,
    TimeOrder,
};
use penstock_core::error::{Result, refused};
use penstock_core::record::{Record, Schema};
use penstock_core::shape::Stream;

use super::super::builder::{Delta, DeltaChanges};
use super::follower::{Effect, OnChange};
use super::planner::TablePlanner;
use super::reader::{Piece, PieceReader, PieceRows};
use crate::connectors::loads::{ChangingTable, Dataset, Loads, from_row_edits};
use crate::format::arrow::Decoder;

impl Delta {
    fn record<T: Record>(&self) -> Schema {
        self.schema.clone().unwrap_or_else(T::schema)
    }

    fn source_description(&self, kind: &str) -> Description {
        self.description(kind).in_time_order(TimeOrder::None)
    }

    fn plan<T: Record>(&self, on_change: OnChange, cx: &SourceContext) -> Result<Box<dyn Planner>> {
        let record = (self.record::<T>(), Decoder::new::<T>(self.record::<T>(), |_| true));
        Ok(Box::new(TablePlanner::start(self, record, on_change, cx)?))
    }

    fn rows(&self, piece: &Piece, decoder: &Decoder, cx: &ReadContext<'_>) -> Result<PieceRows> {
        PieceRows::open(piece, &*cx.shared(|| self.location())?, decoder)
    }

    fn name_row(&self, split: &Split, position: u64) -> String {
        let path = split.spec().and_then(|piece: Piece| piece.unread.path(&self.location()?));
        format!("{}, row {}", path.as_ref().unwrap_or(&self.path).display(), position + 1)
    }
}

impl<T: Record> Source<T> for Delta {
    fn describe(&self) -> Description {
        self.source_description("delta")
    }

    fn planner(&self, cx: &SourceContext) -> Result<Box<dyn Planner>> {
        self.plan::<T>(if self.skip_change_commits { OnChange::Skip } else { OnChange::Fail }, cx)
    }

    fn open(&self, split: &Split, cx: &ReadContext<'_>) -> Result<Box<dyn Reader<T>>> {
        let decoder = Decoder::new::<T>(self.record::<T>(), |field| cx.uses(field));
        let rows = self.rows(&split.spec()?, &decoder, cx)?;
        Ok(Box::new(PieceReader { rows, make: Box::new(|row: T, _| Ok(row)) }))
    }

    fn locate(&self, split: &Split, position: u64) -> String {
        self.name_row(split, position)
    }
}

#[diagnostic::do_not_recommend]
impl<T: Record> Loads<T, Stream, ChangingTable> for DeltaChanges {
    fn dataset(self, session: Arc<dyn Any + Send + Sync>) -> Result<Dataset<T, ChangingTable>> {
        let (Self(table), schema) = (self, T::schema());
        if table.skip_change_commits {
            return Err(refused("`changes` and `skip_change_commits` cannot be used together"));
        } else if !matches!(schema, Schema::Struct(_)) {
            return Err(refused(format!(
                "cannot follow {} as `{schema}`: its rows must be a struct with named fields",
                table.path.display()
            )));
        }
        let source = Arc::new(TableEdits::<T>(table, PhantomData));
        Ok(from_row_edits(source, session))
    }
}

struct TableEdits<T>(Delta, PhantomData<fn() -> T>);

impl<T: Record> Source<Edit> for TableEdits<T> {
    fn describe(&self) -> Description {
        self.0.source_description("delta-changes")
    }

    fn planner(&self, cx: &SourceContext) -> Result<Box<dyn Planner>> {
        self.0.plan::<T>(OnChange::Follow, cx)
    }

    fn open(&self, split: &Split, cx: &ReadContext<'_>) -> Result<Box<dyn Reader<Edit>>> {
        let piece: Piece = split.spec()?;
        let committed = piece.unread.committed;
        if piece.unread.effect == Effect::Clear {
            let clear = Edit { committed, ..Edit::new(Encoded::default(), Action::Clear) };
            return Ok(Box::new(OneEdit(Some(clear))));
        }
        let rows = self.0.rows(&piece, &Decoder::new::<T>(T::schema(), |_| true), cx)?;
        let edit = move |row: T, is_added| Ok(Edit { committed, ..Edit::of_row(&row, is_added)? });
        Ok(Box::new(PieceReader { rows, make: Box::new(edit) }))
    }

    fn locate(&self, split: &Split, position: u64) -> String {
        self.0.name_row(split, position)
    }
}

struct OneEdit(Option<Edit>);

impl Reader<Edit> for OneEdit {
    fn read(&mut self, out: &mut RowBuffer<'_, Edit>) -> Result<Read> {
        self.0.take().into_iter().for_each(|edit| out.push(0, 0, edit));
        Ok(Read::Done)
    }
}
