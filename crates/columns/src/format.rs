//! One column of one segment, as bytes.
//!
//! The first byte is the [`ValueKind`]. A plain piece goes on as `encodings::plain` describes, and must
//! be 64-byte aligned when it is read. Any other goes on with its validity and its values.

use arrow_array::Array;
use arrow_buffer::{Buffer, MutableBuffer};
use arrow_schema::DataType;
use bytes::Bytes;

use super::encodings::{Encoding, plain};
use super::wire::{Cursor, corrupt};
use crate::error::Result;

/// What the values of a piece are. The ids are part of the format.
#[derive(Clone, Copy, PartialEq)]
#[repr(u8)]
pub(super) enum ValueKind {
    Plain = 0,
    Numbers = 1,
    Strings = 2,
    Nested = 3,
}

impl ValueKind {
    pub(super) fn read(cursor: &mut Cursor) -> Result<Self> {
        let all = [Self::Plain, Self::Numbers, Self::Strings, Self::Nested];
        all.get(usize::from(cursor.byte()?)).copied().ok_or_else(|| corrupt("its kind is unknown"))
    }
}

/// Whether arrays read from `piece` keep it alive.
#[inline]
pub fn is_plain(piece: &[u8]) -> bool {
    piece.first() == Some(&(ValueKind::Plain as u8))
}

/// A piece to be read, with all that it refers to.
#[derive(Clone)]
pub struct StoredColumn {
    pub bytes: Bytes,
    /// The entries or tokens that it shares with other segments.
    pub table: Option<Bytes>,
    /// The column of the same segment that it is stored against. That one has no base.
    pub base: Option<Box<(DataType, StoredColumn)>>,
}

impl From<Bytes> for StoredColumn {
    fn from(bytes: Bytes) -> Self {
        Self { bytes, table: None, base: None }
    }
}

/// A heap copy, aligned as a chunk is.
pub fn aligned_copy(bytes: &[u8]) -> Bytes {
    struct Aligned(MutableBuffer);

    impl AsRef<[u8]> for Aligned {
        fn as_ref(&self) -> &[u8] {
            &self.0
        }
    }

    let mut buffer = MutableBuffer::with_capacity(bytes.len());
    buffer.extend_from_slice(bytes);
    Bytes::from_owner(Aligned(buffer))
}

/// An encoded column, as parts to be laid end to end.
pub struct EncodedColumn {
    /// The encoding that says most about it.
    pub encoding: Encoding,
    /// A table is new unless the column's last piece had the very same bytes, by their address.
    pub table: Option<Bytes>,
    /// The position of the column that it is stored against.
    pub base: Option<usize>,
    pub(super) own: Bytes,
    /// Arrow's buffers, each with the position in `own` where it belongs.
    pub(super) shared: Vec<(usize, Buffer)>,
}

impl EncodedColumn {
    /// Holds all of the array's buffers without copying them: it is staging that trims a slice.
    pub fn plain(array: &dyn Array) -> Self {
        plain::write(&array.to_data())
    }

    pub(super) fn new(encoding: Encoding, own: Vec<u8>) -> Self {
        let own = own.into_boxed_slice().into();
        Self { encoding, table: None, base: None, own, shared: Vec::new() }
    }

    pub fn len(&self) -> usize {
        self.own.len() + self.shared.iter().map(|(_, buffer)| buffer.len()).sum::<usize>()
    }

    pub fn parts(&self) -> impl Iterator<Item = &[u8]> {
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
