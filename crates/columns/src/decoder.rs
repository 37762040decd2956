//! Reads rows from a piece.

use std::ops::Range;
use std::sync::Arc;

use arrow_array::{Array, ArrayRef, BooleanArray, make_array};
use arrow_buffer::{BooleanBuffer, Buffer, NullBuffer};
use arrow_data::{ArrayData, ArrayDataBuilder};
use arrow_schema::DataType;
use arrow_select::filter::filter;

use super::encodings::ints::{self, IntList, ReadContext};
use super::encodings::mask::RowMask;
use super::encodings::text::{self, StringRules};
use super::encodings::{Encoding, plain, validity};
use super::format::{StoredColumn, ValueKind, aligned_copy, is_plain};
use super::image::Image;
use super::numbers::{self, Wide};
use super::select::Verdicts;
use super::selection::Selection;
use super::strings::StringLayout;
use super::wire::{Cursor, Trust, corrupt};
use super::{nested, unchecked};
use crate::error::{Error, ErrorKind, Result};

/// An open piece.
pub struct Decoder {
    rows: usize,
    pub(super) content: Content,
    heap: usize,
}

pub(super) enum Content {
    /// The whole column, over the piece's own bytes.
    Plain(ArrayRef),
    Encoded(Box<Encoded>),
}

pub(super) struct Encoded {
    pub(super) data_type: DataType,
    pub(super) encoding: Encoding,
    pub(super) valid: Option<Arc<RowMask>>,
    pub(super) values: Values,
    pub(super) verdicts: Verdicts,
}

pub(super) enum Values {
    Numbers(IntList),
    Strings(text::StringReader, StringLayout),
    Nested(Box<nested::Reader>),
}

impl Decoder {
    /// Reads the piece's headers, masks and tables.
    ///
    /// It must either be what the encoder made for this type and row count or have passed
    /// [`validate`](super::validate) for them (S7): headers are checked, but offsets, codes and text
    /// are not. A plain piece must be 64-byte aligned.
    pub fn open(
        data_type: &DataType,
        rows: usize,
        stored: impl Into<StoredColumn>,
    ) -> Result<Self> {
        Self::open_as(data_type, rows, &stored.into(), Trust::Known)
    }

    pub(super) fn open_as(
        data_type: &DataType,
        rows: usize,
        stored: &StoredColumn,
        trust: Trust,
    ) -> Result<Self> {
        if is_plain(&stored.bytes) && !stored.bytes.as_ptr().addr().is_multiple_of(plain::ALIGNMENT)
        {
            return Err(Error::new(ErrorKind::InvalidInput, "a stored column is not aligned"));
        }
        let base = stored
            .base
            .as_deref()
            .map(|(data_type, base)| Image::open(data_type, rows, base, trust));
        let base = base.transpose()?.flatten();
        let context = ReadContext {
            valid: None,
            table: stored.table.as_ref(),
            base: base.as_ref().map(|it| &it.ints),
        };
        let mut cursor = Cursor::new(&stored.bytes, trust);
        let content = Content::open(data_type, rows, context, &mut cursor)?;
        cursor.finish()?;
        Ok(Self { rows, content, heap: cursor.heap_bytes() + base.map_or(0, |base| base.heap) })
    }

    /// Opens a piece within another. A plain one is copied, so that no array keeps its parent.
    pub(super) fn open_child(
        data_type: &DataType,
        rows: usize,
        cursor: &mut Cursor,
    ) -> Result<Self> {
        let mut piece = cursor.length_prefixed()?;
        cursor.count_heap(2 * size_of::<Self>())?;
        if is_plain(&piece) {
            cursor.count_heap(piece.len() + 4 * plain::ALIGNMENT)?;
            piece = aligned_copy(&piece);
        }
        let open =
            |cursor: &mut Cursor| Content::open(data_type, rows, ReadContext::default(), cursor);
        Ok(Self { rows, content: cursor.read_other(&piece, open)?, heap: 0 })
    }

    pub fn read(&self, rows: Range<usize>) -> Result<ArrayRef> {
        self.check(&rows)?;
        self.select(&Selection::all(rows))
    }

    /// Decodes only those of `rows` whose bit in `keep` is set.
    pub fn read_selected(&self, rows: Range<usize>, keep: &BooleanBuffer) -> Result<ArrayRef> {
        self.check(&rows)?;
        assert_eq!(rows.len(), keep.len(), "each row has a bit");
        self.select(&Selection::some(rows, keep.clone()))
    }

    /// The heap held between reads. Testing a dictionary adds a little.
    #[inline]
    pub fn heap_bytes(&self) -> usize {
        match &self.content {
            Content::Plain(_) => self.heap,
            Content::Encoded(encoded) => self.heap + encoded.verdicts.heap_bytes(),
        }
    }

    pub(super) fn check(&self, rows: &Range<usize>) -> Result<()> {
        if rows.start > rows.end || rows.end > self.rows {
            let message = format!("rows {rows:?} are not within a segment of {}", self.rows);
            return Err(Error::new(ErrorKind::InvalidInput, message));
        }
        Ok(())
    }

    pub(super) fn select(&self, selection: &Selection) -> Result<ArrayRef> {
        let Selection { rows, keep, .. } = selection;
        match (&self.content, keep) {
            (Content::Plain(array), None) if rows.len() == self.rows => Ok(array.clone()),
            (Content::Plain(array), None) => Ok(array.slice(rows.start, rows.len())),
            (Content::Plain(array), Some(keep)) => {
                let keep = BooleanArray::new(keep.clone(), None);
                filter(&array.slice(rows.start, rows.len()), &keep).map_err(|cause| {
                    Error::new(ErrorKind::InvalidInput, format!("could not filter rows: {cause}"))
                })
            }
            (Content::Encoded(encoded), _) => encoded.read(selection),
        }
    }
}

impl Content {
    fn open(
        data_type: &DataType,
        rows: usize,
        context: ReadContext,
        cursor: &mut Cursor,
    ) -> Result<Self> {
        let domain = ValueKind::read(cursor)?;
        if domain == ValueKind::Plain {
            cursor.count_heap(plain::array_handle_bytes(data_type))?;
            return Ok(Self::Plain(make_array(plain::read(data_type, rows, cursor)?)));
        }
        cursor.count_heap(
            size_of::<Encoded>() + size_of::<nested::Reader>() + 4 * size_of::<DataType>(),
        )?;
        cursor.count_decoded(rows.saturating_mul(bits_per_row(data_type)) / 8)?;
        let valid = validity::open(rows, cursor)?;
        let (context, start) =
            (ReadContext { valid: valid.as_ref(), ..context }, cursor.position());
        let values = match (domain, StringRules::of(data_type)) {
            (ValueKind::Numbers, _) if numbers::covers(data_type) => {
                Values::Numbers(ints::open(rows, context, cursor)?)
            }
            (ValueKind::Strings, Some(rules)) => Values::Strings(
                text::StringReader::open(rules, rows, context, cursor)?,
                rules.layout,
            ),
            (ValueKind::Nested, _) => {
                Values::Nested(nested::Reader::open(data_type, rows, context, cursor)?.into())
            }
            _ => return Err(corrupt("its encoding does not suit its type")),
        };
        let encoding = Encoding::of(cursor.since(start));
        let (data_type, verdicts) = (data_type.clone(), Verdicts::default());
        let encoded = Encoded { data_type, encoding, valid, values, verdicts };
        if cursor.is_validating() && domain == ValueKind::Nested {
            // The children are valid. Arrow checks that they fit their parent.
            let whole = encoded.parts(&Selection::all(0..rows))?;
            whole.build().map_err(|why| corrupt(&why.to_string()))?;
        }
        Ok(Self::Encoded(Box::new(encoded)))
    }
}

/// What a row takes in the type's own buffers, leaving out text and children.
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

impl Encoded {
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

    pub(super) fn read(&self, selection: &Selection) -> Result<ArrayRef> {
        Ok(make_array(unchecked::assemble(self.parts(selection)?)))
    }

    /// An array of this type with no nulls, from buffers that its reader made.
    pub(super) fn array_of(&self, len: usize, buffers: Vec<Buffer>) -> ArrayRef {
        make_array(unchecked::assemble(self.builder(len).buffers(buffers)))
    }

    fn builder(&self, len: usize) -> ArrayDataBuilder {
        ArrayData::builder(self.data_type.clone()).len(len).align_buffers(true)
    }

    fn parts(&self, selection: &Selection) -> Result<ArrayDataBuilder> {
        let (parts, nulls) = (self.builder(selection.count), self.nulls(selection));
        let parts = match &self.values {
            Values::Numbers(ints) => {
                parts.add_buffer(numbers::narrow(&self.data_type, Wide::Stored(ints, selection)))
            }
            Values::Strings(text::StringReader::Flat(flat), form) => {
                parts.buffers(match selection.dense() {
                    Some(keep) => {
                        flat.read(&Selection::all(selection.rows.clone())).into_kept(keep, *form)
                    }
                    None => flat.read(selection).into_buffers(*form),
                })
            }
            Values::Strings(text::StringReader::Dictionary(coded), _) => {
                parts.buffers(coded.read(selection, nulls.as_ref()))
            }
            Values::Nested(nested) => nested.read(&self.data_type, selection, parts)?,
        };
        Ok(parts.nulls(nulls))
    }
}
