//! Reads text and binary values of every layout as strings of bytes, in order to compare them.
//!
//! Comparing two slices takes a call and a branch that is hard to predict. So each string also has
//! a [`StringHead`], which is one integer and settles most comparisons. Loops over an array go
//! through [`visit_strings`], which compiles them for each layout.

use arrow_array::cast::AsArray;
use arrow_array::types::{
    BinaryType, ByteArrayType, ByteViewType, LargeBinaryType, LargeUtf8Type, Utf8Type,
};
use arrow_array::{Array, FixedSizeBinaryArray, GenericByteArray, GenericByteViewArray};
use arrow_buffer::ArrowNativeType;
use arrow_schema::DataType;

/// Whether values of this type are text or binary.
#[inline]
pub fn is_string(data_type: &DataType) -> bool {
    use DataType::*;
    matches!(
        data_type,
        Utf8 | LargeUtf8 | Utf8View | Binary | LargeBinary | BinaryView | FixedSizeBinary(_)
    )
}

/// The start of a string as one integer: its first seven bytes, big-endian and padded with zeros,
/// and then a byte with its length, or 8 if it is longer than that.
///
/// If two heads differ, their strings are in the same order as they are. If they are equal, so are
/// the strings, unless the heads are [long](Self::is_long).
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct StringHead(u64);

impl StringHead {
    #[inline]
    pub(crate) fn of(string: &[u8]) -> Self {
        Self::of_start(string, string.len())
    }

    /// The head of the string that is the first `len` of `bytes`. If `bytes` goes on past the
    /// string, even a short one can be read in a single load.
    #[inline]
    fn of_start(bytes: &[u8], len: usize) -> Self {
        let word = match bytes.first_chunk() {
            Some(word) => u64::from_le_bytes(*word),
            None => bytes.iter().rev().fold(0, |word, &byte| word << 8 | u64::from(byte)),
        };
        Self::of_word(word, len)
    }

    /// The head of a string of `len` bytes that starts with the little-endian bytes of `word`.
    #[inline]
    fn of_word(word: u64, len: usize) -> Self {
        Self((word & ((1 << (8 * len.min(7))) - 1)).swap_bytes() | len.min(8) as u64)
    }

    /// The first four bytes as a big-endian number. They are what a view holds of a long string.
    #[inline]
    pub(crate) fn prefix(self) -> u32 {
        (self.0 >> 32) as u32
    }

    /// Whether the string has more bytes than its head holds.
    #[inline]
    pub(crate) fn is_long(self) -> bool {
        self.0 & 8 != 0
    }
}

/// An array of text or binary, in any layout. A null row has some arbitrary value.
pub(crate) trait StringArrayRows: Array {
    fn string(&self, row: usize) -> &[u8];

    /// The length of a row's string, found without touching its bytes.
    fn length(&self, row: usize) -> usize;

    fn head(&self, row: usize) -> StringHead;

    /// The views, if the array has that layout.
    fn all_views(&self) -> Option<&[u128]> {
        None
    }

    /// All the rows' bytes, if they lie end to end.
    fn text(&self) -> Option<&[u8]> {
        None
    }
}

impl<T: ByteArrayType> StringArrayRows for GenericByteArray<T> {
    #[inline]
    fn string(&self, row: usize) -> &[u8] {
        self.value(row).as_ref()
    }

    #[inline]
    fn length(&self, row: usize) -> usize {
        self.value_length(row).as_usize()
    }

    #[inline]
    fn head(&self, row: usize) -> StringHead {
        StringHead::of_start(
            &self.value_data()[self.value_offsets()[row].as_usize()..],
            self.length(row),
        )
    }

    fn text(&self) -> Option<&[u8]> {
        let offsets = self.value_offsets();
        self.value_data().get(offsets.first()?.as_usize()..offsets.last()?.as_usize())
    }
}

impl<T: ByteViewType> StringArrayRows for GenericByteViewArray<T> {
    #[inline]
    fn string(&self, row: usize) -> &[u8] {
        self.value(row).as_ref()
    }

    #[inline]
    fn length(&self, row: usize) -> usize {
        self.views()[row] as u32 as usize
    }

    #[inline]
    fn head(&self, row: usize) -> StringHead {
        match self.length(row) {
            // A view holds a string of up to 12 bytes itself, after the four bytes of its length.
            inline @ ..=12 => StringHead::of_word((self.views()[row] >> 32) as u64, inline),
            _ => StringHead::of(self.string(row)),
        }
    }

    fn all_views(&self) -> Option<&[u128]> {
        Some(self.views())
    }
}

impl StringArrayRows for FixedSizeBinaryArray {
    #[inline]
    fn string(&self, row: usize) -> &[u8] {
        self.value(row)
    }

    #[inline]
    fn length(&self, _row: usize) -> usize {
        self.value_length() as usize
    }

    #[inline]
    fn head(&self, row: usize) -> StringHead {
        StringHead::of(self.value(row))
    }
}

/// A loop over an array's strings. It is a trait because a closure cannot be generic over layouts.
pub(crate) trait VisitStrings<'a> {
    type Output;

    fn visit(self, strings: &'a impl StringArrayRows) -> Self::Output;
}

/// Runs a visitor on the array's strings. `None` unless the array is text or binary.
pub(crate) fn visit_strings<'a, V: VisitStrings<'a>>(
    array: &'a dyn Array,
    visitor: V,
) -> Option<V::Output> {
    Some(match array.data_type() {
        DataType::Utf8 => visitor.visit(array.as_bytes::<Utf8Type>()),
        DataType::LargeUtf8 => visitor.visit(array.as_bytes::<LargeUtf8Type>()),
        DataType::Binary => visitor.visit(array.as_bytes::<BinaryType>()),
        DataType::LargeBinary => visitor.visit(array.as_bytes::<LargeBinaryType>()),
        DataType::Utf8View => visitor.visit(array.as_string_view()),
        DataType::BinaryView => visitor.visit(array.as_binary_view()),
        DataType::FixedSizeBinary(_) => visitor.visit(array.as_fixed_size_binary()),
        _ => return None,
    })
}

/// The bytes of one row, null or not. `None` unless the array is text or binary.
///
/// # Panics
///
/// If the array has no such row.
pub fn string_at(array: &dyn Array, row: usize) -> Option<&[u8]> {
    struct At(usize);

    impl<'a> VisitStrings<'a> for At {
        type Output = &'a [u8];

        fn visit(self, strings: &'a impl StringArrayRows) -> &'a [u8] {
            strings.string(self.0)
        }
    }

    visit_strings(array, At(row))
}
