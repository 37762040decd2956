//! Columns whose values the encodings see as byte strings: text and binary in all their forms, and
//! fixed-width values that are too wide to be numbers.

use std::ops::Range;

use super::encodings::{constant, dictionary, onpair, packed_lengths};
use super::numbers::fixed_width_bytes;
use super::piece::Encoding;
use super::wire::{Cursor, corrupt, ensure};
use crate::arrow::array::Array;
use crate::arrow::array::builder::make_view;
use crate::arrow::array::cast::AsArray;
use crate::arrow::buffer::{Buffer, NullBuffer};
use crate::arrow::data::{ByteView, MAX_INLINE_VIEW_LEN};
use crate::arrow::schema::DataType;
use crate::error::Result;

/// The most bytes of text in an encoded piece, so that every offset fits 32 bits.
pub(super) const MAX_TEXT: usize = i32::MAX as usize;

/// The most text that a piece may decode to, unless the piece is itself larger. A writer's segments
/// are a quarter of this, or a single row.
const MAX_EXPANSION: usize = 64 << 20;

/// How Arrow lays out the strings of a type.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Form {
    Offsets,
    LargeOffsets,
    Views,
    Fixed(usize),
}

impl Form {
    pub(super) fn of(data_type: &DataType) -> Option<Self> {
        match data_type {
            DataType::Utf8 | DataType::Binary => Some(Self::Offsets),
            DataType::LargeUtf8 | DataType::LargeBinary => Some(Self::LargeOffsets),
            DataType::Utf8View | DataType::BinaryView => Some(Self::Views),
            DataType::FixedSizeBinary(width) => usize::try_from(*width).ok().map(Self::Fixed),
            other => other.primitive_width().map(Self::Fixed),
        }
    }
}

/// The bytes of each row of an array.
pub(super) struct Strings<'a> {
    source: Source<'a>,
    nulls: Option<&'a NullBuffer>,
    len: usize,
}

enum Source<'a> {
    Offsets(&'a [i32], &'a [u8]),
    LargeOffsets(&'a [i64], &'a [u8]),
    Views(&'a [u128], &'a [Buffer]),
    Fixed(usize, &'a [u8]),
}

impl<'a> Strings<'a> {
    /// `None` unless the array's type has a [`Form`].
    pub(super) fn of(array: &'a dyn Array) -> Option<Self> {
        macro_rules! source {
            ($variant:ident, $array:expr, $index:ident, $bytes:ident) => {{
                let array = $array;
                Source::$variant(array.$index(), array.$bytes())
            }};
        }
        let source = match array.data_type() {
            DataType::Utf8 => source!(Offsets, array.as_string(), value_offsets, value_data),
            DataType::Binary => source!(Offsets, array.as_binary(), value_offsets, value_data),
            DataType::LargeUtf8 => {
                source!(LargeOffsets, array.as_string(), value_offsets, value_data)
            }
            DataType::LargeBinary => {
                source!(LargeOffsets, array.as_binary(), value_offsets, value_data)
            }
            DataType::Utf8View => source!(Views, array.as_string_view(), views, data_buffers),
            DataType::BinaryView => source!(Views, array.as_binary_view(), views, data_buffers),
            other => {
                let Form::Fixed(width) = Form::of(other)? else { return None };
                let source = Source::Fixed(width, fixed_width_bytes(array));
                return Some(Self { source, nulls: None, len: array.len() });
            }
        };
        Some(Self { source, nulls: array.nulls(), len: array.len() })
    }

    pub(super) fn len(&self) -> usize {
        self.len
    }

    /// A null is empty, unless the width is fixed.
    #[inline(always)]
    pub(super) fn get(&self, row: usize) -> &'a [u8] {
        if self.nulls.is_some_and(|nulls| nulls.is_null(row)) {
            return &[];
        }
        match self.source {
            Source::Offsets(at, bytes) => &bytes[at[row] as usize..at[row + 1] as usize],
            Source::LargeOffsets(at, bytes) => &bytes[at[row] as usize..at[row + 1] as usize],
            Source::Fixed(width, bytes) => &bytes[row * width..][..width],
            Source::Views(views, buffers) => {
                let view = ByteView::from(views[row]);
                let from = if view.length <= MAX_INLINE_VIEW_LEN {
                    &bytemuck::bytes_of(&views[row])[4..]
                } else {
                    &buffers[view.buffer_index as usize][view.offset as usize..]
                };
                &from[..view.length as usize]
            }
        }
    }

    pub(super) fn iter(&self) -> impl ExactSizeIterator<Item = &'a [u8]> + Clone {
        (0..self.len).map(|row| self.get(row))
    }

    /// The bytes of all rows together, counting a shared string each time it occurs.
    pub(super) fn text_bytes(&self) -> usize {
        self.iter().map(<[u8]>::len).sum()
    }
}

/// Decoded strings, end to end.
pub(super) struct Text {
    pub(super) lengths: Vec<u32>,
    pub(super) bytes: Vec<u8>,
}

impl Text {
    /// Arrow's buffers for these strings.
    pub(super) fn into_buffers(self, form: Form) -> Vec<Buffer> {
        let index = match form {
            Form::Offsets => self.offsets(|end| end as i32).into(),
            Form::LargeOffsets => self.offsets(|end| end as i64).into(),
            Form::Views => self.views().into(),
            Form::Fixed(_) => return vec![self.bytes.into()],
        };
        vec![index, self.bytes.into()]
    }

    /// Where each string starts, and then where the last one ends.
    pub(super) fn offsets<T>(&self, narrow: impl Fn(usize) -> T) -> Vec<T> {
        let mut offsets = Vec::with_capacity(self.lengths.len() + 1);
        let mut end = 0;
        offsets.push(narrow(end));
        offsets.extend(self.lengths.iter().map(|&length| {
            end += length as usize;
            narrow(end)
        }));
        offsets
    }

    /// A view of each string, with `bytes` as buffer 0.
    pub(super) fn views(&self) -> Vec<u128> {
        let mut end = 0;
        let view = |&length: &u32| {
            let start = end;
            end += length as usize;
            view_of(&self.bytes[start..end], start as u32)
        };
        self.lengths.iter().map(view).collect()
    }
}

/// The view of a string that, unless it is short, lies at `offset` in buffer 0.
#[inline]
pub(super) fn view_of(string: &[u8], offset: u32) -> u128 {
    match string.first_chunk() {
        Some(prefix) if string.len() > MAX_INLINE_VIEW_LEN as usize => {
            let prefix = u32::from_le_bytes(*prefix);
            ByteView { length: string.len() as u32, prefix, buffer_index: 0, offset }.as_u128()
        }
        _ => make_view(string, 0, 0),
    }
}

/// Reads strings in any of their encodings.
pub(super) enum Reader {
    Constant(dictionary::Entries),
    Dictionary(dictionary::StringReader),
    PackedLengths(packed_lengths::Reader),
    OnPair(onpair::Reader),
}

impl Reader {
    pub(super) fn open(
        encoding: Encoding,
        form: Form,
        rows: usize,
        cursor: &mut Cursor,
    ) -> Result<Self> {
        Ok(match encoding {
            Encoding::Constant => {
                Self::Constant(dictionary::Entries::new(constant::read_string(cursor)?, form))
            }
            Encoding::Dictionary => {
                Self::Dictionary(dictionary::StringReader::open(form, rows, cursor)?)
            }
            Encoding::PackedLengths => {
                Self::PackedLengths(packed_lengths::Reader::open(rows, cursor)?)
            }
            Encoding::OnPair => Self::OnPair(onpair::Reader::open(rows, cursor)?),
            _ => return Err(corrupt("its encoding is not one for strings")),
        })
    }

    /// Arrow's buffers for `rows`.
    pub(super) fn read(&mut self, form: Form, rows: Range<usize>) -> Result<Vec<Buffer>> {
        Ok(match self {
            Self::Constant(entry) => entry.gather(&vec![0; rows.len()]),
            Self::Dictionary(reader) => reader.read(rows),
            Self::PackedLengths(reader) => reader.read(rows)?.into_buffers(form),
            Self::OnPair(reader) => reader.read(rows)?.into_buffers(form),
        })
    }

    pub(super) fn heap_bytes(&self) -> usize {
        match self {
            Self::Constant(entry) => entry.heap_bytes(),
            Self::Dictionary(reader) => reader.heap_bytes(),
            Self::PackedLengths(reader) => reader.heap_bytes(),
            Self::OnPair(reader) => reader.heap_bytes(),
        }
    }
}

/// What the strings of a piece must keep to, to be valid for its type.
#[derive(Clone, Copy)]
pub(super) struct Rules {
    pub(super) form: Form,
    pub(super) utf8: bool,
    most_text: usize,
}

impl Rules {
    pub(super) fn new(data_type: &DataType, form: Form, piece_len: usize) -> Self {
        let utf8 = matches!(data_type, DataType::Utf8 | DataType::LargeUtf8 | DataType::Utf8View);
        Self { form, utf8, most_text: piece_len.clamp(MAX_EXPANSION, MAX_TEXT) }
    }

    /// Checks the bytes that a read of every row would make.
    pub(super) fn check_size(self, text: usize) -> Result<()> {
        ensure(text <= self.most_text, "it decodes to more text than a segment may hold")
    }

    /// Checks the lengths of strings, and returns their sum.
    pub(super) fn check_lengths(self, lengths: &[u32]) -> Result<usize> {
        if let Form::Fixed(width) = self.form {
            let exact = lengths.iter().all(|&length| length as usize == width);
            ensure(exact, "a value does not have the width of its type")?;
        }
        let text = packed_lengths::total(lengths);
        self.check_size(text).map(|()| text)
    }

    /// Checks strings that lie end to end in `bytes`, and fill them.
    pub(super) fn check_text(self, lengths: &[u32], bytes: &[u8]) -> Result<()> {
        if !self.utf8 || bytes.is_ascii() {
            return Ok(());
        }
        let mut end = 0;
        let whole = str::from_utf8(bytes).is_ok_and(|text| {
            lengths.iter().all(|&length| {
                end += length as usize;
                text.is_char_boundary(end)
            })
        });
        ensure(whole, "its text is not UTF-8")
    }
}

/// Moves past the values of a piece, and checks all that [`Reader`] takes on trust.
pub(super) fn validate(
    encoding: Encoding,
    rules: Rules,
    rows: usize,
    cursor: &mut Cursor,
) -> Result<()> {
    match encoding {
        Encoding::Constant => constant::validate_string(rules, rows, cursor),
        Encoding::Dictionary => dictionary::validate_strings(rules, rows, cursor),
        Encoding::PackedLengths => {
            packed_lengths::Reader::open(rows, cursor)?.validate(rules).map(drop)
        }
        Encoding::OnPair => onpair::Reader::open(rows, cursor)?.validate(rules),
        _ => Err(corrupt("its encoding is not one for strings")),
    }
}
