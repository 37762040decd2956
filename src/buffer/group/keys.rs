//! The key columns of a grouper of batches, and their conversion to bytes and back.
//!
//! A key is a row of those columns in the [row format](crate::buffer::rows), as a group key. If it
//! can hold floats that are equal with different bits, it also has a [patch](super::key_form).
//!
//! Keys are written a window at a time, into a buffer that is part of the grouper's minimum. The
//! whole window is written before any key is looked up, because reading bytes that have only just
//! been stored stalls the processor, and would keep the hash table's cache misses from overlapping.

use super::grouping::Grouping;
use super::key_form::{self, KeyForm};
use super::state::GroupState;
use crate::arrow::array::{Array, ArrayRef, RecordBatch};
use crate::arrow::schema::{DataType, Field, FieldRef, Schema};
use crate::buffer::rows::{ColumnBuilder, ColumnView, GroupKeyWriter, RowSink, group_key_type};
use crate::error::{Error, ErrorKind, Result};
use crate::filter::{Column, ColumnResolver};
use forebay_columns::{FloatOrder, any_field, can_read_as, has_sound_unions};

/// A window ends at this many keys, or once they take this many bytes.
const WINDOW_KEYS: usize = 256;
const WINDOW_BYTES: usize = 8 << 10;

/// One column that rows are grouped by.
struct KeyColumn {
    /// Its place in an input batch.
    position: usize,
    field: FieldRef,
    /// The type that it is read back as, before any ordered dictionary in it is restored.
    output_type: DataType,
}

/// The columns that rows are grouped by, in the order that the caller named them.
pub(super) struct KeyColumns {
    columns: Vec<KeyColumn>,
    form: KeyForm,
}

impl KeyColumns {
    /// Finds `keys` in the schema. Fails if there are none, or one is unknown or ambiguous.
    pub fn new(schema: &Schema, keys: &[Column], float_order: FloatOrder) -> Result<Self> {
        if keys.is_empty() {
            return Err(Error::new(ErrorKind::InvalidInput, "a grouper needs a key column"));
        }
        let names = ColumnResolver::new(schema, &"the input");
        let mut columns = Vec::new();
        for key in keys {
            let position = names.key(key, "group")?;
            let field = schema.fields()[position].clone();
            let output_type = group_key_type(field.data_type());
            columns.push(KeyColumn { position, field, output_type });
        }
        let is_float = |field: &Field| field.data_type().is_floating();
        let has_floats = columns.iter().any(|column| any_field(&column.field, is_float));
        let needs_patches = has_floats && float_order == FloatOrder::Sql;
        Ok(Self { columns, form: if needs_patches { KeyForm::Patched } else { KeyForm::Plain } })
    }

    pub fn form(&self) -> KeyForm {
        self.form
    }

    pub fn fields(&self) -> impl Iterator<Item = &FieldRef> {
        self.columns.iter().map(|column| &column.field)
    }

    /// The array of key number `key` in a batch that has passed the [check](Self::check).
    pub fn array<'a>(&self, batch: &'a RecordBatch, key: usize) -> &'a ArrayRef {
        batch.column(self.columns[key].position)
    }

    /// Refuses a batch whose key columns are not the schema's. Its other columns may be anything.
    pub fn check(&self, batch: &RecordBatch) -> Result<()> {
        for KeyColumn { position, field, .. } in &self.columns {
            let name = field.name();
            let wanted = field.data_type();
            let found = batch.schema_ref().fields().get(*position);
            // Arrow lets a batch's schema differ from its arrays, so both are checked.
            let matches = found.is_some_and(|it| it.name() == name && it.data_type() == wanted)
                && can_read_as(batch.column(*position).data_type(), wanted)
                && has_sound_unions(batch.column(*position));
            if !matches {
                let message =
                    format!("column {position} of a batch is not the key {name:?}: {wanted}");
                return Err(Error::new(ErrorKind::TypeMismatch, message));
            }
        }
        Ok(())
    }

    /// A buffer for [`push_rows`](Self::push_rows). A key may start at the very end of a window, and
    /// is written twice if it needs a patch. That comes to less than three of the largest groups.
    pub fn new_buffer(&self, largest_group: usize) -> Vec<u8> {
        let copies = if self.form == KeyForm::Patched { 2 } else { 1 };
        let spare = RowSink::SLACK + key_form::MAX_TRAILER_BYTES;
        vec![0; WINDOW_BYTES + copies * largest_group + spare]
    }

    /// Pushes every row of a checked batch. `update` gets a state of the row's key, and its index.
    pub fn push_rows<S: GroupState>(
        &self,
        batch: &RecordBatch,
        buffer: &mut [u8],
        grouping: &mut Grouping<S>,
        mut update: impl FnMut(&mut S, usize),
    ) -> Result<()> {
        let keys = 0..self.columns.len();
        let arrays: Vec<_> = keys.map(|key| self.array(batch, key).to_data()).collect();
        let views: Vec<_> = arrays.iter().map(ColumnView::nullable).collect();
        let max_len = grouping.memory().largest_group;
        // Where each key of the window starts, and then where the last one ends.
        let mut bounds = [0; WINDOW_KEYS + 1];
        let mut first_row = 0;
        while first_row < batch.num_rows() {
            let max_keys = WINDOW_KEYS.min(batch.num_rows() - first_row);
            let mut count = 0;
            while count < max_keys && bounds[count] < WINDOW_BYTES {
                let start = bounds[count];
                let len = self.write_key(&views, first_row + count, &mut buffer[start..], max_len);
                // A key that passes this is within `max_len`, and so is all in the buffer.
                grouping.memory().check_group_size(len + size_of::<S>())?;
                count += 1;
                bounds[count] = start + len;
            }
            for (row, key) in (first_row..).zip(bounds[..=count].windows(2)) {
                grouping.push(&buffer[key[0]..key[1]], |state| update(state, row))?;
            }
            first_row += count;
        }
        Ok(())
    }

    /// Writes a row's key at the start of `buffer`, and returns its length. A key of more than
    /// `max_len` bytes is only measured, and perhaps not to its end.
    #[inline]
    fn write_key(
        &self,
        views: &[ColumnView],
        row: usize,
        buffer: &mut [u8],
        max_len: usize,
    ) -> usize {
        if self.form == KeyForm::Plain {
            return write_row(views, row, FloatOrder::Total, buffer, max_len).len();
        }
        let identity = write_row(views, row, FloatOrder::Sql, buffer, max_len);
        let len = identity.len();
        if len > max_len {
            len
        } else if identity.has_changed_float() {
            write_row(views, row, FloatOrder::Total, &mut buffer[len..], max_len);
            key_form::finish_patched(buffer, len)
        } else {
            key_form::finish_unpatched(buffer, len)
        }
    }

    /// A builder for each key column of an output batch.
    pub fn builders(&self) -> Vec<ColumnBuilder<'_>> {
        self.columns.iter().map(|column| ColumnBuilder::nullable(&column.output_type, 0)).collect()
    }

    /// Appends a group's key to the [builders](Self::builders), with the bits that it was pushed
    /// with. A key that has a patch is put together in `scratch`.
    #[inline]
    pub fn read_key(&self, key: &[u8], builders: &mut [ColumnBuilder], scratch: &mut Vec<u8>) {
        let mut rest = match self.form {
            KeyForm::Plain => key,
            KeyForm::Patched => key_form::original(key, scratch),
        };
        for builder in builders {
            rest = builder.read(rest);
        }
    }
}

/// Writes one row of all the columns, and returns the writer, which knows how that went.
#[inline(always)]
fn write_row<'a>(
    views: &[ColumnView],
    row: usize,
    float_order: FloatOrder,
    buffer: &'a mut [u8],
    max_len: usize,
) -> GroupKeyWriter<'a> {
    let mut writer = GroupKeyWriter::new(RowSink::new(buffer, max_len), float_order);
    for view in views {
        writer.write(view, row);
    }
    writer
}
