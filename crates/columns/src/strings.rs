//! Columns whose values the encodings see as byte strings: text and binary in all their layouts,
//! and fixed-width values that are too wide to be integers.
//!
//! [`StringRows`] gives the bytes of each row whatever the layout, so each string encoding is
//! written once. [`StringLayout`] tells a decoder which layout to build again.

use std::ops::Range;

use arrow_array::Array;
use arrow_array::cast::AsArray;
use arrow_buffer::{Buffer, NullBuffer};
use arrow_data::{ByteView, MAX_INLINE_VIEW_LEN};
use arrow_schema::DataType;

use super::numbers::fixed_width_bytes;

/// The longest string that [`StringRows::as_word`] takes.
pub(super) const MAX_WORD_STRING_BYTES: i64 = 7;

/// How Arrow lays out the strings of a type.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum StringLayout {
    /// Bytes end to end, with 32-bit offsets.
    Offsets,
    /// Bytes end to end, with 64-bit offsets.
    LargeOffsets,
    /// A 16-byte view for each row, which holds a short string or points at a long one.
    Views,
    /// Bytes end to end, with this many for every row.
    Fixed(usize),
}

impl StringLayout {
    /// `None` for booleans, the null type and types with children.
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
pub(super) struct StringRows<'a> {
    buffers: StringBuffers<'a>,
    /// The rows to read as empty. `None` for a fixed width, where every row must keep its length.
    nulls: Option<&'a NullBuffer>,
    len: usize,
}

/// The array's buffers, for each [`StringLayout`].
enum StringBuffers<'a> {
    Offsets(&'a [i32], &'a [u8]),
    LargeOffsets(&'a [i64], &'a [u8]),
    Views(&'a [u128], &'a [Buffer]),
    Fixed(usize, &'a [u8]),
}

impl<'a> StringRows<'a> {
    /// `None` unless the array's type has a [`StringLayout`].
    pub(super) fn of(array: &'a dyn Array) -> Option<Self> {
        macro_rules! source {
            ($variant:ident, $array:expr, $index:ident, $bytes:ident) => {{
                let array = $array;
                StringBuffers::$variant(array.$index(), array.$bytes())
            }};
        }
        let buffers = match array.data_type() {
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
                let StringLayout::Fixed(width) = StringLayout::of(other)? else { return None };
                let buffers = StringBuffers::Fixed(width, fixed_width_bytes(array));
                return Some(Self { buffers, nulls: None, len: array.len() });
            }
        };
        Some(Self { buffers, nulls: array.nulls(), len: array.len() })
    }

    /// Strings that lie end to end. `offsets` has where each starts, and where the last ends.
    pub(super) fn end_to_end(offsets: &'a [i32], bytes: &'a [u8]) -> Self {
        Self {
            buffers: StringBuffers::Offsets(offsets, bytes),
            nulls: None,
            len: offsets.len() - 1,
        }
    }

    pub(super) fn len(&self) -> usize {
        self.len
    }

    /// The views, if the array has that layout.
    pub(super) fn views(&self) -> Option<&'a [u128]> {
        if let StringBuffers::Views(views, _) = self.buffers { Some(views) } else { None }
    }

    /// Whether null rows are empty.
    pub(super) fn skips_nulls(&self) -> bool {
        !matches!(self.buffers, StringBuffers::Fixed(..))
    }

    /// The bytes of one row. A null is empty, unless the width is fixed.
    #[inline(always)]
    pub(super) fn get(&self, row: usize) -> &'a [u8] {
        if self.nulls.is_some_and(|nulls| nulls.is_null(row)) {
            return &[];
        }
        match self.buffers {
            StringBuffers::Offsets(at, bytes) => &bytes[at[row] as usize..at[row + 1] as usize],
            StringBuffers::LargeOffsets(at, bytes) => {
                &bytes[at[row] as usize..at[row + 1] as usize]
            }
            StringBuffers::Fixed(width, bytes) => &bytes[row * width..][..width],
            StringBuffers::Views(views, buffers) => {
                let view = ByteView::from(views[row]);
                let from = if view.length <= MAX_INLINE_VIEW_LEN {
                    // A short string follows the four bytes of its length, within the view.
                    &bytemuck::bytes_of(&views[row])[4..]
                } else {
                    &buffers[view.buffer_index as usize][view.offset as usize..]
                };
                &from[..view.length as usize]
            }
        }
    }

    /// A row of at most [`MAX_WORD_STRING_BYTES`] with its length, as one number that is hashed and compared with no call.
    #[inline(always)]
    pub(super) fn as_word(&self, row: usize) -> u64 {
        let string = self.get(row);
        // One load of the buffer is faster than a loop over the string, whose length is hard to predict.
        let loaded = match self.buffers {
            StringBuffers::Offsets(at, bytes) => bytes[at[row] as usize..].first_chunk(),
            _ => None,
        };
        let bytes = match loaded {
            Some(&eight) => u64::from_le_bytes(eight) & ((1 << (8 * string.len())) - 1),
            None => string.iter().rfold(0, |word, &byte| word << 8 | u64::from(byte)),
        };
        bytes << 8 | string.len() as u64
    }

    /// The length of each row.
    pub(super) fn lengths(&self) -> Vec<i64> {
        let mut lengths: Vec<i64> = match self.buffers {
            StringBuffers::Views(views, _) => {
                views.iter().map(|&view| (view as u32).into()).collect()
            }
            StringBuffers::Offsets(at, _) => {
                at.array_windows().map(|[start, end]| (end - start).into()).collect()
            }
            StringBuffers::LargeOffsets(at, _) => {
                at.array_windows().map(|[start, end]| end - start).collect()
            }
            StringBuffers::Fixed(width, _) => vec![width as i64; self.len],
        };
        if let Some(nulls) = self.nulls {
            (!nulls.inner()).set_indices().for_each(|row| lengths[row] = 0);
        }
        lengths
    }
}

/// Some rows of [`StringRows`], or all.
#[derive(Clone, Copy)]
pub(super) struct PickedStrings<'a> {
    pub(super) strings: &'a StringRows<'a>,
    /// The rows that are picked, or `None` for all of them.
    pub(super) rows: Option<&'a [u32]>,
}

impl<'a> PickedStrings<'a> {
    pub(super) fn iter(self) -> impl ExactSizeIterator<Item = &'a [u8]> + Clone {
        self.range(0..self.len())
    }

    pub(super) fn len(self) -> usize {
        self.rows.map_or(self.strings.len, <[u32]>::len)
    }

    /// The picked string with this index among them.
    #[inline(always)]
    pub(super) fn get(self, index: usize) -> &'a [u8] {
        self.strings.get(self.rows.map_or(index, |rows| rows[index] as usize))
    }

    pub(super) fn range(
        self,
        indexes: Range<usize>,
    ) -> impl ExactSizeIterator<Item = &'a [u8]> + Clone {
        indexes.map(move |index| self.get(index))
    }

    pub(super) fn lengths(self) -> Vec<i64> {
        match self.rows {
            None => self.strings.lengths(),
            Some(_) => self.iter().map(|string| string.len() as i64).collect(),
        }
    }
}

/// Hashes a view to a slot in a cache of 64 recent views.
#[inline]
pub(super) fn slot_of(view: u128) -> usize {
    ((view as u64 ^ (view >> 64) as u64).wrapping_mul(0x9e37_79b9_7f4a_7c15) >> 58) as usize
}
