//! Text and binary values of every layout, as strings of bytes.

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

/// A string's first seven bytes, and then its length or 8. Strings are in the order of their
/// heads, and equal heads settle the matter unless they are [long](Self::is_long).
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Head(u64);

impl Head {
    #[inline]
    pub(crate) fn of(string: &[u8]) -> Self {
        Self::of_start(string, string.len())
    }

    /// For the first `len` of `bytes`. Any more of them save a loop.
    #[inline]
    fn of_start(bytes: &[u8], len: usize) -> Self {
        let word = match bytes.first_chunk() {
            Some(word) => u64::from_le_bytes(*word),
            None => bytes.iter().rev().fold(0, |word, &byte| word << 8 | u64::from(byte)),
        };
        Self::of_word(word, len)
    }

    #[inline]
    fn of_word(word: u64, len: usize) -> Self {
        Self((word & ((1 << (8 * len.min(7))) - 1)).swap_bytes() | len.min(8) as u64)
    }

    /// The first four bytes, in their order.
    #[inline]
    pub(crate) fn prefix(self) -> u32 {
        (self.0 >> 32) as u32
    }

    #[inline]
    pub(crate) fn is_long(self) -> bool {
        self.0 & 8 != 0
    }
}

/// The rows of an array of strings. A null row has some value too.
pub(crate) trait Strings: Array {
    fn string(&self, row: usize) -> &[u8];

    /// Touches none of the text.
    fn length(&self, row: usize) -> usize;

    fn head(&self, row: usize) -> Head;

    fn all_views(&self) -> Option<&[u128]> {
        None
    }

    /// All the rows' bytes, if they lie end to end.
    fn text(&self) -> Option<&[u8]> {
        None
    }
}

impl<T: ByteArrayType> Strings for GenericByteArray<T> {
    #[inline]
    fn string(&self, row: usize) -> &[u8] {
        self.value(row).as_ref()
    }

    #[inline]
    fn length(&self, row: usize) -> usize {
        self.value_length(row).as_usize()
    }

    #[inline]
    fn head(&self, row: usize) -> Head {
        Head::of_start(&self.value_data()[self.value_offsets()[row].as_usize()..], self.length(row))
    }

    fn text(&self) -> Option<&[u8]> {
        let offsets = self.value_offsets();
        self.value_data().get(offsets.first()?.as_usize()..offsets.last()?.as_usize())
    }
}

impl<T: ByteViewType> Strings for GenericByteViewArray<T> {
    #[inline]
    fn string(&self, row: usize) -> &[u8] {
        self.value(row).as_ref()
    }

    #[inline]
    fn length(&self, row: usize) -> usize {
        self.views()[row] as u32 as usize
    }

    #[inline]
    fn head(&self, row: usize) -> Head {
        match self.length(row) {
            inline @ ..=12 => Head::of_word((self.views()[row] >> 32) as u64, inline),
            _ => Head::of(self.string(row)),
        }
    }

    fn all_views(&self) -> Option<&[u128]> {
        Some(self.views())
    }
}

impl Strings for FixedSizeBinaryArray {
    #[inline]
    fn string(&self, row: usize) -> &[u8] {
        self.value(row)
    }

    #[inline]
    fn length(&self, _row: usize) -> usize {
        self.value_length() as usize
    }

    #[inline]
    fn head(&self, row: usize) -> Head {
        Head::of(self.value(row))
    }
}

/// Work on an array's strings, compiled for each layout.
pub(crate) trait VisitStrings<'a> {
    type Output;

    fn visit(self, strings: &'a impl Strings) -> Self::Output;
}

/// `None` unless the array is text or binary.
pub(crate) fn visit_strings<'a, V: VisitStrings<'a>>(
    array: &'a dyn Array,
    to: V,
) -> Option<V::Output> {
    Some(match array.data_type() {
        DataType::Utf8 => to.visit(array.as_bytes::<Utf8Type>()),
        DataType::LargeUtf8 => to.visit(array.as_bytes::<LargeUtf8Type>()),
        DataType::Binary => to.visit(array.as_bytes::<BinaryType>()),
        DataType::LargeBinary => to.visit(array.as_bytes::<LargeBinaryType>()),
        DataType::Utf8View => to.visit(array.as_string_view()),
        DataType::BinaryView => to.visit(array.as_binary_view()),
        DataType::FixedSizeBinary(_) => to.visit(array.as_fixed_size_binary()),
        _ => return None,
    })
}

/// The bytes of one row. `None` unless the array is text or binary.
pub fn string_at(array: &dyn Array, row: usize) -> Option<&[u8]> {
    struct At(usize);

    impl<'a> VisitStrings<'a> for At {
        type Output = &'a [u8];

        fn visit(self, strings: &'a impl Strings) -> &'a [u8] {
            strings.string(self.0)
        }
    }

    visit_strings(array, At(row))
}
