//! Reads rows from a stored column.
//!
//! Opening walks the column's [format](crate::format) once, and builds a tree of readers that
//! mirrors its encodings. They point into the stored bytes, and decode no rows until asked. A read
//! then makes Arrow's buffers for just the rows that it selects. A plain column needs no readers:
//! it opens as an array over the stored bytes, and a read is a slice of that.
//!
//! [Validation](crate::validate) goes through the same code, with [`Trust::Unknown`]. The methods
//! that test rows against a predicate are in [`pushdown`](crate::pushdown).

use std::ops::Range;
use std::sync::Arc;

use arrow_array::{Array, ArrayRef, BooleanArray, make_array};
use arrow_buffer::{BooleanBuffer, Buffer, NullBuffer};
use arrow_data::{ArrayData, ArrayDataBuilder};
use arrow_schema::DataType;
use arrow_select::filter::filter;
use bytes::Bytes;

use super::encodings::ints::{self, IntList, ReadContext};
use super::encodings::mask::RowMask;
use super::encodings::text::{self, StringRules};
use super::encodings::{Encoding, plain, validity};
use super::format::{StoredColumn, ValueKind, aligned_copy, is_plain};
use super::integer_view::IntegerView;
use super::numbers::{self, IntSource};
use super::pushdown::PassingCodesCache;
use super::selection::Selection;
use super::strings::StringLayout;
use super::trusted::TrustedColumn;
use super::wire::{Cursor, Trust, corrupt};
use super::{nested, unchecked};
use crate::error::{Error, ErrorKind, Result};

/// One column of one segment, opened for reading and filtering. It keeps the stored bytes alive.
pub struct Decoder {
    rows: usize,
    pub(super) content: ColumnContent,
    /// The heap that opening took. It is zero for a child, whose heap counts toward its parent's.
    heap: usize,
}

/// What a [`Decoder`] reads from.
pub(super) enum ColumnContent {
    /// The whole column, as an array over the stored bytes.
    Plain(ArrayRef),
    Encoded(Box<EncodedReader>),
}

/// The readers of a column that is not plain.
pub(super) struct EncodedReader {
    pub(super) data_type: DataType,
    /// The outermost encoding of the values.
    pub(super) encoding: Encoding,
    /// The rows that are not null. `None` if there are no nulls.
    pub(super) valid: Option<Arc<RowMask>>,
    pub(super) values: ValueReader,
    pub(super) passing_codes: PassingCodesCache,
}

/// The reader of a column's values, for each [`ValueKind`].
pub(super) enum ValueReader {
    Numbers(IntList),
    Strings(text::StringReader, StringLayout),
    Nested(Box<nested::NestedReader>),
}

impl Decoder {
    /// Opens a column, by reading its headers, nulls and tables.
    ///
    /// # Errors
    ///
    /// - [`ErrorKind::InvalidInput`] if the column [is plain](is_plain) and not 64-byte aligned.
    /// - [`ErrorKind::Corrupt`] if a header is damaged, or does not suit the type.
    pub fn open(column: &TrustedColumn) -> Result<Self> {
        Self::open_as(column.data_type(), column.rows(), column.stored(), Trust::Known)
    }

    /// As [`open`](Self::open), for a column that may only be [tested](Self::test). It leaves out what some tests do not
    /// need. That is opened by the first call that does, or by [`finish_opening`](Self::finish_opening), and adds to
    /// [`heap_bytes`](Self::heap_bytes).
    ///
    /// # Errors
    ///
    /// Those of `open`.
    pub fn open_lazily(column: &TrustedColumn) -> Result<Self> {
        let stored = column.stored();
        Self::open_at(column.data_type(), column.rows(), stored, Cursor::deferring(&stored.bytes))
    }

    /// Opens what [`open_lazily`](Self::open_lazily) has left out, so that no read adds to the heap that is held.
    pub fn finish_opening(&self) {
        self.flat_strings().inspect(|strings| strings.finish_opening());
    }

    fn flat_strings(&self) -> Option<&dyn text::FlatReader> {
        let ColumnContent::Encoded(encoded) = &self.content else { return None };
        match &encoded.values {
            ValueReader::Strings(text::StringReader::Flat(strings), _) => Some(&**strings),
            _ => None,
        }
    }

    /// Opens a column. With [`Trust::Unknown`], every reader also checks its contents. With
    /// [`Trust::Known`], the arguments must be those of a [`TrustedColumn`].
    pub(super) fn open_as(
        data_type: &DataType,
        rows: usize,
        stored: &StoredColumn,
        trust: Trust,
    ) -> Result<Self> {
        Self::open_at(data_type, rows, stored, Cursor::new(&stored.bytes, trust))
    }

    /// `cursor` is at the start of the bytes of `stored`.
    fn open_at(
        data_type: &DataType,
        rows: usize,
        stored: &StoredColumn,
        mut cursor: Cursor,
    ) -> Result<Self> {
        let trust = if cursor.is_validating() { Trust::Unknown } else { Trust::Known };
        if is_plain(&stored.bytes) && !stored.bytes.as_ptr().addr().is_multiple_of(plain::ALIGNMENT)
        {
            return Err(Error::new(ErrorKind::InvalidInput, "a stored column is not aligned"));
        }
        let base = stored
            .base
            .as_deref()
            .map(|(data_type, base)| IntegerView::open(data_type, rows, base, trust));
        let base = base.transpose()?.flatten();
        let context = ReadContext {
            valid: None,
            table: stored.table.as_ref(),
            base: base.as_ref().map(|it| &it.ints),
        };
        let content = ColumnContent::open(data_type, rows, context, &mut cursor)?;
        cursor.finish()?;
        Ok(Self { rows, content, heap: cursor.heap_bytes() + base.map_or(0, |base| base.heap) })
    }

    /// Opens a child of a nested column from its `bytes`. What it needs counts toward `cursor`'s totals.
    pub(super) fn open_child(
        data_type: &DataType,
        rows: usize,
        mut bytes: Bytes,
        cursor: &mut Cursor,
    ) -> Result<Self> {
        cursor.count_heap(2 * size_of::<Self>())?;
        // A plain child is copied. It is not aligned within its parent, and arrays over it would
        // keep the whole parent alive, which only those of a plain column may do.
        if is_plain(&bytes) {
            cursor.count_heap(bytes.len() + 4 * plain::ALIGNMENT)?;
            bytes = aligned_copy(&bytes);
        }
        let open = |cursor: &mut Cursor| {
            ColumnContent::open(data_type, rows, ReadContext::default(), cursor)
        };
        Ok(Self { rows, content: cursor.read_other(&bytes, open)?, heap: 0 })
    }

    /// Decodes a range of rows. For a plain column this copies nothing.
    ///
    /// # Errors
    ///
    /// [`ErrorKind::InvalidInput`] if the range is not within the column.
    pub fn read(&self, rows: Range<usize>) -> Result<ArrayRef> {
        self.check_range(&rows)?;
        self.select(&Selection::all(rows))
    }

    /// Decodes only those of `rows` whose bit in `keep` is set.
    ///
    /// # Errors
    ///
    /// [`ErrorKind::InvalidInput`] if the range is not within the column, or if the column is plain
    /// and Arrow's `filter` fails on it.
    ///
    /// # Panics
    ///
    /// Unless `keep` has one bit for each of `rows`.
    pub fn read_selected(&self, rows: Range<usize>, keep: &BooleanBuffer) -> Result<ArrayRef> {
        self.check_range(&rows)?;
        assert_eq!(rows.len(), keep.len(), "each row has a bit");
        self.select(&Selection::some(rows, keep.clone()))
    }

    /// The rows that the column's own validity marks as null, without decoding any value. `None` if there are none.
    pub fn validity(&self) -> Option<NullBuffer> {
        match &self.content {
            ColumnContent::Plain(array) => array.nulls().filter(|it| it.null_count() > 0).cloned(),
            ColumnContent::Encoded(encoded) => encoded.nulls(&Selection::all(0..self.rows)),
        }
    }

    /// The heap that is held between reads, apart from the stored bytes. It can grow when a
    /// dictionary is [tested](Self::test), since the answers are kept, and when a column that was
    /// [opened lazily](Self::open_lazily) opens the rest.
    #[inline]
    pub fn heap_bytes(&self) -> usize {
        match &self.content {
            ColumnContent::Plain(_) => self.heap,
            ColumnContent::Encoded(encoded) => {
                let opened_late = self.flat_strings().map_or(0, |it| it.bytes_opened_late());
                self.heap + encoded.passing_codes.heap_bytes() + opened_late
            }
        }
    }

    /// Checks that `rows` is a range within the column.
    pub(super) fn check_range(&self, rows: &Range<usize>) -> Result<()> {
        if rows.start > rows.end || rows.end > self.rows {
            let message = format!("rows {rows:?} are not within a segment of {}", self.rows);
            return Err(Error::new(ErrorKind::InvalidInput, message));
        }
        Ok(())
    }

    /// Decodes the selected rows, which must be within the column.
    pub(super) fn select(&self, selection: &Selection) -> Result<ArrayRef> {
        let Selection { rows, keep, .. } = selection;
        match (&self.content, keep) {
            (ColumnContent::Plain(array), None) if rows.len() == self.rows => Ok(array.clone()),
            (ColumnContent::Plain(array), None) => Ok(array.slice(rows.start, rows.len())),
            (ColumnContent::Plain(array), Some(keep)) => {
                let keep = BooleanArray::new(keep.clone(), None);
                filter(&array.slice(rows.start, rows.len()), &keep).map_err(|cause| {
                    Error::new(ErrorKind::InvalidInput, format!("could not filter rows: {cause}"))
                })
            }
            (ColumnContent::Encoded(encoded), _) => encoded.read(selection),
        }
    }
}

impl ColumnContent {
    /// Reads a column from its first byte. `context` has its shared table and its base.
    fn open(
        data_type: &DataType,
        rows: usize,
        context: ReadContext,
        cursor: &mut Cursor,
    ) -> Result<Self> {
        let kind = ValueKind::read(cursor)?;
        if kind == ValueKind::Plain {
            cursor.count_heap(plain::array_handle_bytes(data_type))?;
            return Ok(Self::Plain(make_array(plain::read(data_type, rows, cursor)?)));
        }
        cursor.count_heap(
            size_of::<EncodedReader>()
                + size_of::<nested::NestedReader>()
                + 4 * size_of::<DataType>(),
        )?;
        cursor.count_decoded(rows.saturating_mul(bits_per_row(data_type)) / 8)?;
        let valid = validity::open(rows, cursor)?;
        let context = ReadContext { valid: valid.as_ref(), ..context };
        let start = cursor.position();
        let values = match (kind, StringRules::of(data_type)) {
            (ValueKind::Numbers, _) if numbers::covers(data_type) => {
                ValueReader::Numbers(ints::open(rows, context, cursor)?)
            }
            (ValueKind::Strings, Some(rules)) => ValueReader::Strings(
                text::StringReader::open(rules, rows, context, cursor)?,
                rules.layout,
            ),
            (ValueKind::Nested, _) => ValueReader::Nested(
                nested::NestedReader::open(data_type, rows, context, cursor)?.into(),
            ),
            _ => return Err(corrupt("its encoding does not suit its type")),
        };
        let encoding = Encoding::of(cursor.since(start));
        let data_type = data_type.clone();
        let passing_codes = PassingCodesCache::default();
        let encoded = EncodedReader { data_type, encoding, valid, values, passing_codes };
        if cursor.is_validating() && kind == ValueKind::Nested {
            // Each child was validated as it opened. Decode the parent once, so that Arrow checks
            // that they fit it: that a dictionary's keys are in range, for example.
            let whole = encoded.parts(&Selection::all(0..rows))?;
            whole.build().map_err(|why| corrupt(&why.to_string()))?;
        }
        Ok(Self::Encoded(Box::new(encoded)))
    }
}

/// The bits that a decoded row takes in the type's own buffers, leaving out text and children.
fn bits_per_row(data_type: &DataType) -> usize {
    match data_type {
        DataType::Dictionary(key, _) => bits_per_row(key),
        DataType::Utf8View | DataType::BinaryView => 128,
        DataType::LargeUtf8 | DataType::LargeBinary | DataType::LargeList(_) => 64,
        DataType::Utf8 | DataType::Binary | DataType::List(_) | DataType::Map(..) => 32,
        DataType::FixedSizeBinary(width) => 8 * *width as usize,
        other => other.primitive_width().map_or(1, |width| 8 * width),
    }
}

impl EncodedReader {
    /// The validity of the selected rows. `None` if none of them is null.
    pub(super) fn nulls(&self, selection: &Selection) -> Option<NullBuffer> {
        let mut valid = self.valid.as_ref()?.bits(selection.rows.clone());
        if let Some(keep) = &selection.keep {
            let mut kept = keep.set_indices();
            valid = BooleanBuffer::collect_bool(selection.count, |_| {
                kept.next().is_some_and(|row| valid.value(row))
            });
        }
        Some(NullBuffer::new(valid)).filter(|nulls| nulls.null_count() > 0)
    }

    /// Decodes the selected rows.
    pub(super) fn read(&self, selection: &Selection) -> Result<ArrayRef> {
        Ok(make_array(unchecked::assemble(self.parts(selection)?)))
    }

    /// The selected rows of a column of views, as bytes with offsets and no nulls. `None` unless it decodes to that first.
    pub(super) fn read_end_to_end(&self, selection: &Selection) -> Option<ArrayRef> {
        let ValueReader::Strings(text::StringReader::Flat(flat), StringLayout::Views) =
            &self.values
        else {
            return None;
        };
        let buffers = flat.read(selection).into_buffers(StringLayout::LargeOffsets);
        let parts = ArrayData::builder(DataType::LargeBinary).len(selection.count);
        Some(make_array(unchecked::assemble(parts.buffers(buffers))))
    }

    /// An array of the column's type with no nulls, from buffers that its own readers made.
    pub(super) fn array_of(&self, len: usize, buffers: Vec<Buffer>) -> ArrayRef {
        make_array(unchecked::assemble(self.builder(len).buffers(buffers)))
    }

    fn builder(&self, len: usize) -> ArrayDataBuilder {
        ArrayData::builder(self.data_type.clone()).len(len).align_buffers(true)
    }

    /// Decodes the selected rows into a builder, which the caller finishes with or without
    /// validation.
    fn parts(&self, selection: &Selection) -> Result<ArrayDataBuilder> {
        let parts = self.builder(selection.count);
        let nulls = self.nulls(selection);
        let parts = match &self.values {
            ValueReader::Numbers(ints) => parts
                .add_buffer(numbers::narrow(&self.data_type, IntSource::Stored(ints, selection))),
            ValueReader::Strings(text::StringReader::Flat(flat), layout) => {
                parts.buffers(match selection.dense() {
                    Some(keep) => {
                        flat.read(&Selection::all(selection.rows.clone())).into_kept(keep, *layout)
                    }
                    None => flat.read(selection).into_buffers(*layout),
                })
            }
            ValueReader::Strings(text::StringReader::Dictionary(coded), _) => {
                parts.buffers(coded.read(selection, nulls.as_ref()))
            }
            ValueReader::Nested(nested) => nested.read(&self.data_type, selection, parts)?,
        };
        Ok(parts.nulls(nulls))
    }
}
