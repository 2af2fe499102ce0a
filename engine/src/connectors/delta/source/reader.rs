//! Makes rows of a file, or of one of its row groups.

use std::ops::Range;
use std::path::PathBuf;
use std::sync::Arc;

use arrow_array::cast::AsArray;
use arrow_array::{ArrayRef, RecordBatch, StringArray};
use arrow_schema::{Fields, Schema as ArrowSchema};
use delta_kernel::Engine;
use delta_kernel::actions::deletion_vector::DeletionVectorDescriptor;
use delta_kernel::engine::arrow_conversion::TryFromKernel;
use delta_kernel::expressions::Scalar;
use delta_kernel::schema::{DataType, StructField, StructType};
use penstock_core::connector::{Read, Reader, RowBuffer};
use penstock_core::error::{Context, Error, ErrorKind, Result};
use penstock_core::record::Schema;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use super::super::data_file::{Batches, DataFile};
use super::super::errors::FromKernel;
use super::super::location::Location;
use super::super::log::partition_value;
use super::follower::{Effect, Unread};
use crate::format::arrow::{Decoder, Rows, Selection};
use crate::storage::cannot;

/// The column of the change feed that says what has become of a row.
const CHANGE_TYPE: &str = "_change_type";

/// What a split reads.
#[derive(Serialize, Deserialize)]
pub(super) struct Piece {
    pub unread: Unread,
    /// The first row of its row group, or `None` for the whole file.
    pub first_row: Option<u64>,
}

impl Unread {
    pub fn path(&self, location: &Location) -> Result<PathBuf> {
        location.path_of(&location.root.join(&self.file.path).ours()?)
    }

    /// As [`DataFile::groups`].
    pub fn groups(&self, location: &Location) -> Result<Vec<(Range<u64>, u64)>> {
        if self.effect == Effect::Clear {
            Ok(vec![(0..1, 0)])
        } else {
            Ok(self.open(location)?.groups())
        }
    }

    fn open(&self, location: &Location) -> Result<DataFile> {
        let path = self.path(location)?;
        DataFile::open(location, &path)?.ok_or_else(|| {
            let message = format!(
                "version {} has it, and it is gone. If the table has been vacuumed, use a new \
                 checkpoint location, and give it a longer `delta.deletedFileRetentionDuration`",
                self.version
            );
            Error::new(ErrorKind::Data, message).context(cannot("read", &path))
        })
    }
}

/// The rows of a piece, batch by batch.
pub(super) struct PieceRows {
    batches: Batches,
    selection: Selection,
    /// The columns of the selection, and the value of each that is the same for the whole file.
    fields: Fields,
    constants: Vec<Option<Scalar>>,
    effect: Effect,
    /// The numbers of the rows that the deletion vector takes out, in order.
    deleted: Vec<u64>,
    /// The batch that is being handed over, and in the change feed its column of that name.
    rows: Option<Rows>,
    change_types: Option<StringArray>,
    /// The number of the next row within the file.
    position: u64,
}

impl PieceRows {
    pub fn open(piece: &Piece, location: &Location, decoder: &Decoder) -> Result<Self> {
        let Piece { unread: unread @ Unread { file, effect, columns, .. }, first_row } = piece;
        let table = columns.schema()?;
        let arrow = ArrowSchema::try_from_kernel(&table).ours()?;
        let selection = decoder.select(arrow.fields(), &[])?;
        let (mut constants, mut in_file) = (Vec::new(), Vec::new());
        for (nth, column) in
            selection.columns.iter().filter_map(|at| table.field_at_index(*at)).enumerate()
        {
            let name = column.physical_name(columns.mapping);
            let constant = match file.partition_values.as_ref().and_then(|values| values.get(name))
            {
                Some(text) => Some(partition_value(column, text.as_deref())?),
                None => None,
            };
            in_file.extend(constant.is_none().then(|| column.clone()));
            constants.push(constant.map(|value| for_field(value, selection.read_as(nth))));
        }
        let physical = in_file.iter().map(|column| column.make_physical(columns.mapping).ours());
        let physical: Vec<_> = physical.collect::<Result<_>>()?;
        let change_type = StructField::nullable(CHANGE_TYPE, DataType::STRING);
        let change_type = (*effect == Effect::ByRow).then_some(change_type);
        let [stored, shown] = [physical, in_file].map(|fields| {
            StructType::try_new(fields.into_iter().chain(change_type.clone())).map(Arc::new).ours()
        });
        let batches =
            unread.open(location)?.batches(&stored?, shown?, *first_row, file.path.clone())?;
        let deleted = file.deletion_vector.as_deref().map(|vector| {
            let vector = DeletionVectorDescriptor::deserialize(vector).ours()?;
            vector.row_indexes(location.storage_handler(), &location.root).ours()
        });
        let deleted =
            deleted.transpose().context(|| format!("the deletion vector of {}", file.path))?;
        Ok(Self {
            batches,
            fields: selection.columns.iter().map(|at| arrow.fields()[*at].clone()).collect(),
            selection,
            constants,
            effect: *effect,
            deleted: deleted.unwrap_or_default(),
            rows: None,
            change_types: None,
            position: first_row.unwrap_or(0),
        })
    }

    fn begin(&mut self, batch: &RecordBatch) -> Result<()> {
        let mut stored = batch.columns().iter().cloned();
        let array = |constant: &Option<Scalar>| match constant {
            Some(value) => value.to_array(batch.num_rows()).ours(),
            None => Ok(stored.next().expect("each column that was asked for is there")),
        };
        let arrays: Vec<ArrayRef> = self.constants.iter().map(array).collect::<Result<_>>()?;
        self.change_types = stored.next().map(|array| array.as_string().clone());
        self.rows = Some(self.selection.rows(&self.fields, &arrays, batch.num_rows())?);
        Ok(())
    }

    fn is_added(&self, row: usize) -> Result<bool> {
        match self.change_types.as_ref().map(|types| types.value(row)) {
            None => Ok(self.effect == Effect::Add),
            Some("insert" | "update_postimage") => Ok(true),
            Some("delete" | "update_preimage") => Ok(false),
            Some(other) => Err(Error::new(
                ErrorKind::Data,
                format_args!("the change feed has a `{CHANGE_TYPE}` that is not known: {other:?}"),
            )),
        }
    }
}

/// The log spells an empty text as it does a missing one, so a field that cannot be `None` gets the former.
fn for_field(value: Scalar, field: Option<&Schema>) -> Scalar {
    match (&value, field) {
        (Scalar::Null(DataType::STRING), Some(Schema::String)) => Scalar::String(String::new()),
        (Scalar::Null(DataType::BINARY), Some(Schema::Bytes)) => Scalar::Binary(Vec::new()),
        _ => value,
    }
}

/// Reads rows of `T`, and gives what `make` makes of each and of whether it is added.
pub(super) struct PieceReader<T, U> {
    pub rows: PieceRows,
    pub make: Box<dyn Fn(T, bool) -> Result<U> + Send>,
}

impl<T: DeserializeOwned, U> Reader<U> for PieceReader<T, U> {
    fn read(&mut self, out: &mut RowBuffer<'_, U>) -> Result<Read> {
        let piece = &mut self.rows;
        while !out.is_full() {
            let Some((row, rows)) =
                piece.rows.as_mut().and_then(Rows::next_row).zip(piece.rows.as_ref())
            else {
                let Some(batch) = piece.batches.next().transpose()? else { return Ok(Read::Done) };
                piece.begin(&batch)?;
                continue;
            };
            if piece.deleted.binary_search(&piece.position).is_err()
                && let Some(value) = rows.get_or_reject(row, piece.position, out)
            {
                out.push(piece.position, rows.row_bytes, (self.make)(value, piece.is_added(row)?)?);
            }
            piece.position += 1;
        }
        Ok(Read::More)
    }
}
