//! One column of one segment, as bytes.
//!
//! ```text
//! u8          the ValueKind
//! plain:      Arrow's own buffers, as `encodings::plain` describes
//! any other:  the validity, as `encodings::validity` describes
//!             the values, starting with the id of their outermost encoding
//! ```
//!
//! Numbers are little-endian, and each encoding's format is in the file that writes it. A plain
//! column is read without a copy, so it must be 64-byte aligned.
//!
//! A column may refer to two things outside its own bytes, which the caller stores and gives back.
//! A *shared table* holds dictionary entries or tokens that several segments of the column use. A
//! *base* is another column of the same segment, which this one is [stored
//! against](crate::relations).

use arrow_array::Array;
use arrow_buffer::{Buffer, MutableBuffer};
use arrow_schema::DataType;
use bytes::Bytes;

use super::encodings::{Encoding, plain};
use super::wire::{Cursor, corrupt};
use crate::error::Result;

/// How a table's columns are stored.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Layout {
    /// Each column of each segment takes the encoding that makes it smallest, and a scan decodes
    /// it. Types without an encoding, and data that will not compress, stay plain.
    #[default]
    Compact,
    /// Arrow's own buffers, which a scan hands out without a copy.
    Plain,
}

impl Layout {
    /// The word for this layout in an export stream's description of its table.
    #[doc(hidden)]
    pub fn name(self) -> &'static str {
        match self {
            Self::Compact => "compact",
            Self::Plain => "plain",
        }
    }
}

/// What a stored column's values are, which decides the family of encodings that follows. The ids
/// are part of the format.
#[derive(Clone, Copy, PartialEq)]
#[repr(u8)]
pub(super) enum ValueKind {
    /// Arrow's buffers, not encoded.
    Plain = 0,
    /// A list of integers; see [`numbers`](crate::numbers).
    Numbers = 1,
    /// Strings of bytes; see [`strings`](crate::strings).
    Strings = 2,
    /// Children that are columns of their own; see [`nested`](crate::nested).
    Nested = 3,
}

impl ValueKind {
    pub(super) fn read(cursor: &mut Cursor) -> Result<Self> {
        let all = [Self::Plain, Self::Numbers, Self::Strings, Self::Nested];
        all.get(usize::from(cursor.byte()?)).copied().ok_or_else(|| corrupt("its kind is unknown"))
    }
}

/// Whether a stored column holds Arrow's own buffers. If so, its bytes must be
/// [aligned](plain::ALIGNMENT), and the arrays that are read from them keep them alive.
#[inline]
pub fn is_plain(bytes: &[u8]) -> bool {
    bytes.first() == Some(&(ValueKind::Plain as u8))
}

/// A column's bytes with all that they refer to. They may be any bytes: to be decoded, they must
/// become a [`TrustedColumn`](crate::TrustedColumn).
#[derive(Clone)]
pub struct StoredColumn {
    /// The [parts](EncodedColumn::parts) of the encoded column, end to end.
    pub bytes: Bytes,
    /// Its [shared table](EncodedColumn::table), if it has one.
    pub table: Option<Bytes>,
    /// The type and the bytes of its [base](EncodedColumn::base), if it has one. A base has no base
    /// of its own.
    pub base: Option<Box<(DataType, StoredColumn)>>,
}

impl From<Bytes> for StoredColumn {
    fn from(bytes: Bytes) -> Self {
        Self { bytes, table: None, base: None }
    }
}

/// Copies bytes to the heap, with the alignment that a plain column needs.
pub fn aligned_copy(bytes: &[u8]) -> Bytes {
    aligned_concat([bytes], bytes.len())
}

/// `len` is that of all the parts together.
fn aligned_concat<'a>(parts: impl IntoIterator<Item = &'a [u8]>, len: usize) -> Bytes {
    struct Aligned(MutableBuffer);

    impl AsRef<[u8]> for Aligned {
        fn as_ref(&self) -> &[u8] {
            &self.0
        }
    }

    let mut buffer = MutableBuffer::with_capacity(len);
    parts.into_iter().for_each(|part| buffer.extend_from_slice(part));
    Bytes::from_owner(Aligned(buffer))
}

/// One column of one segment, encoded and ready to be stored.
///
/// Its bytes come as [parts](Self::parts), so that a plain column's buffers are copied only once,
/// straight to where they are stored.
pub struct EncodedColumn {
    /// The encoding to report for it: the outermost, or the one that relates it to its base.
    pub encoding: Encoding,
    /// The dictionary entries or tokens that it shares with other segments, and needs in order to
    /// be read. If the column's previous segment gave bytes at the same address, this is the same
    /// table, and need not be stored again.
    pub table: Option<Bytes>,
    /// The position of the column that it is stored against, and needs in order to be read. Only a
    /// [`CrossColumnEncoder`](crate::CrossColumnEncoder) sets this.
    pub base: Option<usize>,
    /// The bytes that the encoder wrote. Unless the column is plain, that is all of them.
    pub(super) own: Bytes,
    /// The buffers of a plain column's array, each with the position in `own` where it belongs.
    pub(super) shared: Vec<(usize, Buffer)>,
}

impl EncodedColumn {
    /// An upper bound on the heap that [`plain`](Self::plain) takes for this array.
    pub fn plain_scratch_bound(array: &dyn Array) -> usize {
        plain::scratch_bound(&array.to_data())
    }

    /// The array in the [plain](Layout::Plain) layout. It holds the array's buffers without copying
    /// them, including what a slice does not use: only [`Staging`](crate::Staging) trims that.
    pub fn plain(array: &dyn Array) -> Self {
        plain::write(&array.to_data())
    }

    pub(super) fn new(encoding: Encoding, own: Vec<u8>) -> Self {
        let own = own.into_boxed_slice().into();
        Self { encoding, table: None, base: None, own, shared: Vec::new() }
    }

    /// The number of bytes in all of its [parts](Self::parts).
    #[expect(clippy::len_without_is_empty, reason = "even a column of no rows has bytes")]
    pub fn len(&self) -> usize {
        self.own.len() + self.shared.iter().map(|(_, buffer)| buffer.len()).sum::<usize>()
    }

    /// Copies its bytes to the heap, as [`aligned_copy`] does.
    pub fn to_aligned_bytes(&self) -> Bytes {
        aligned_concat(self.parts(), self.len())
    }

    /// Its bytes, as slices to be stored end to end.
    pub fn parts(&self) -> impl Iterator<Item = &[u8]> {
        // Stretches of `own` alternate with the array's buffers.
        let rest = &self.own[self.shared.last().map_or(0, |(at, _)| *at)..];
        let mut from = 0;
        self.shared
            .iter()
            .flat_map(move |(at, buffer)| {
                [&self.own[std::mem::replace(&mut from, *at)..*at], buffer.as_slice()]
            })
            .chain([rest])
            .filter(|part| !part.is_empty())
    }
}
