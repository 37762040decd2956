//! Writes group keys: rows in the [value format](super::value) whose bytes are equal exactly if
//! their values are, so that the grouper can hash and compare them as bytes.
//!
//! [`write_value`](super::write_value) keeps a row as it came, which lets equal rows differ. This
//! writer leaves out whatever is not part of the value:
//!
//! - A dictionary is replaced by its value, so a null key equals a key that points to a null.
//! - What a null struct or fixed-size list hides is written as nulls, and so are the children of a
//!   sparse union that the row does not use.
//! - In SQL's order, both zeros are written as one float, and so are all NaNs.
//!
//! Every column is written as nullable, and is read back as its [`group_key_type`].

use super::sink::RowSink;
use super::value::{write_bytes, write_fixed};
use super::view::{ColumnView, Spans, Values};
use crate::arrow::schema::{DataType, Field, FieldRef};
use forebay_columns::{FloatOrder, canonical_bits, child_fields, with_child_fields};

/// The first byte of a value.
const NULL: u8 = 0;
const VALID: u8 = 1;

/// The type that a key column is read back as: its own, with each dictionary replaced by its values.
pub(crate) fn group_key_type(data_type: &DataType) -> DataType {
    if let DataType::Dictionary(_, values) = data_type {
        return group_key_type(values);
    }
    let retype = |child: &FieldRef| -> FieldRef {
        Field::clone(child).with_data_type(group_key_type(child.data_type())).into()
    };
    let children: Vec<_> = child_fields(data_type).iter().map(retype).collect();
    with_child_fields(data_type, &children)
}

/// Writes the key of one row. The key has the same length in either order of floats.
pub(crate) struct GroupKeyWriter<'a> {
    sink: RowSink<'a>,
    float_order: FloatOrder,
    has_changed_float: bool,
}

impl<'a> GroupKeyWriter<'a> {
    #[inline]
    pub fn new(sink: RowSink<'a>, float_order: FloatOrder) -> Self {
        Self { sink, float_order, has_changed_float: false }
    }

    /// As [`RowSink::len`].
    #[inline]
    pub fn len(&self) -> usize {
        self.sink.len()
    }

    /// Whether a float was written with other bits than the row has.
    #[inline]
    pub fn has_changed_float(&self) -> bool {
        self.has_changed_float
    }

    /// Appends one row of a column. The flat types are inlined into the caller's loop.
    #[inline(always)]
    pub fn write(&mut self, column: &ColumnView, row: usize) {
        if column.is_null(row) {
            return self.write_null(column);
        }
        match &column.values {
            Values::Fixed(values) => {
                self.sink.put(&[VALID]);
                match column.data_type {
                    DataType::Float16 => self.write_float::<2>(values.get(row)),
                    DataType::Float32 => self.write_float::<4>(values.get(row)),
                    DataType::Float64 => self.write_float::<8>(values.get(row)),
                    _ => write_fixed(values.get(row), &mut self.sink),
                }
            }
            Values::Bytes(spans, bytes) => {
                self.sink.put(&[VALID]);
                write_bytes(&bytes[spans.get(row)], &mut self.sink);
            }
            Values::Views(views) => {
                self.sink.put(&[VALID]);
                write_bytes(views.get(row), &mut self.sink);
            }
            other => self.write_other(other, row),
        }
    }

    /// Appends a float of `WIDTH` bytes. It keeps its high zero bytes, so that `0.0` is as long as
    /// `-0.0`.
    #[inline(always)]
    fn write_float<const WIDTH: usize>(&mut self, value: &[u8]) {
        let mut bytes = [0; size_of::<u64>()];
        bytes[..WIDTH].copy_from_slice(value);
        let mut bits = u64::from_le_bytes(bytes);
        if self.float_order == FloatOrder::Sql {
            let canonical = canonical_bits(WIDTH, bits);
            self.has_changed_float |= canonical != bits;
            bits = canonical;
        }
        // The format has a count before values of 4 and 8 bytes, and none before those of 2.
        if WIDTH >= size_of::<u32>() {
            self.sink.put(&[WIDTH as u8]);
        }
        self.sink.put(&bits.to_le_bytes()[..WIDTH]);
    }

    /// Appends a row that is not null in its own bitmap, of a type that `write` does not inline.
    fn write_other(&mut self, values: &Values, row: usize) {
        if let Values::Dictionary(keys, entries) = values {
            return self.write(entries, keys.index(row));
        }
        self.sink.put(&[VALID]);
        match values {
            Values::Null => {}
            Values::Bits(bits) => self.sink.put(&[bits.get(row)]),
            Values::Struct { offset, fields } => {
                fields.iter().for_each(|field| self.write(field, offset + row));
            }
            Values::List(spans, items) => {
                self.sink.put_varint(spans.get(row).len());
                for item in spans.get(row) {
                    if self.sink.is_past_max_len() {
                        return;
                    }
                    self.write(items, item);
                }
            }
            Values::Runs(ends, run_values) => {
                let start = self.sink.begin_sized();
                self.write(run_values, ends.run_of(row));
                self.sink.end_sized(start);
            }
            Values::Union { offset, type_ids, dense_offsets, children } => {
                let type_id = type_ids[row];
                self.sink.put(&[type_id]);
                for (id, child) in children {
                    match (dense_offsets, *id == type_id) {
                        (None, true) => self.write(child, offset + row),
                        (None, false) => self.write_null(child),
                        (Some(offsets), true) => self.write(child, offsets.index(row)),
                        (Some(_), false) => {}
                    }
                }
            }
            Values::Fixed(_) | Values::Bytes(..) | Values::Views(_) | Values::Dictionary(..) => {
                unreachable!("these have been written already")
            }
        }
    }

    /// Appends a null of the column's type, without reading any row.
    fn write_null(&mut self, column: &ColumnView) {
        match &column.values {
            Values::Dictionary(_, entries) => self.write_null(entries),
            Values::Struct { fields, .. } => {
                self.sink.put(&[NULL]);
                fields.iter().for_each(|field| self.write_null(field));
            }
            Values::List(Spans::FixedSize { size, .. }, items) => {
                self.sink.put(&[NULL]);
                self.sink.put_varint(*size);
                for _ in 0..*size {
                    if self.sink.is_past_max_len() {
                        return;
                    }
                    self.write_null(items);
                }
            }
            // Arrow allows these three types no bitmap, so their own rows are always valid. A run
            // or a union is null by holding a null.
            Values::Null => self.sink.put(&[VALID]),
            Values::Runs(_, run_values) => {
                self.sink.put(&[VALID]);
                let start = self.sink.begin_sized();
                self.write_null(run_values);
                self.sink.end_sized(start);
            }
            Values::Union { dense_offsets, children, .. } => {
                let first_id = children.first().map_or(0, |(id, _)| *id);
                self.sink.put(&[VALID, first_id]);
                let stored = if dense_offsets.is_some() { 1 } else { children.len() };
                children.iter().take(stored).for_each(|(_, child)| self.write_null(child));
            }
            Values::Bits(_)
            | Values::Fixed(_)
            | Values::Bytes(..)
            | Values::Views(_)
            | Values::List(..) => self.sink.put(&[NULL]),
        }
    }
}
