//! One column of one segment, as bytes.
//!
//! The first byte is the [`Encoding`]'s id. A plain piece goes on as `encodings::plain` describes,
//! and any other with a byte for its `Domain`, its validity and its values. Padding is counted
//! from the start of the piece, which must be 64-byte aligned when it is read.

use crate::arrow::buffer::{Buffer, MutableBuffer};
use bytes::Bytes;

/// How the values of a piece are stored. The ids are part of the format.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[repr(u8)]
pub(crate) enum Encoding {
    Plain = 0,
    Constant = 1,
    BitPacked = 2,
    Dictionary = 3,
    Alp = 4,
    OnPair = 5,
    PackedLengths = 6,
}

impl Encoding {
    /// Every encoding, in the order of their ids.
    pub(crate) const ALL: [Self; 7] = [
        Self::Plain,
        Self::Constant,
        Self::BitPacked,
        Self::Dictionary,
        Self::Alp,
        Self::OnPair,
        Self::PackedLengths,
    ];

    pub(crate) fn name(self) -> &'static str {
        match self {
            Self::Plain => "plain",
            Self::Constant => "constant",
            Self::BitPacked => "bit-packed",
            Self::Dictionary => "dictionary",
            Self::Alp => "alp",
            Self::OnPair => "onpair",
            Self::PackedLengths => "packed-lengths",
        }
    }

    pub(super) fn from_id(id: u8) -> Option<Self> {
        Self::ALL.get(usize::from(id)).copied()
    }
}

/// Whether arrays read from `piece` keep it alive.
pub(crate) fn borrows(piece: &[u8]) -> bool {
    piece.first() == Some(&(Encoding::Plain as u8))
}

/// A heap copy, aligned as a chunk is.
pub(crate) fn aligned_copy(bytes: &[u8]) -> Bytes {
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
pub(crate) struct Piece {
    encoding: Encoding,
    own: Vec<u8>,
    /// Arrow's buffers, each with the position in `own` where it belongs.
    shared: Vec<(usize, Buffer)>,
    shared_len: usize,
}

impl Piece {
    /// A piece that holds its encoding's id, with room for `capacity` bytes more.
    pub(super) fn new(encoding: Encoding, capacity: usize) -> Self {
        let mut own = Vec::with_capacity(1 + capacity);
        own.push(encoding as u8);
        Self { encoding, own, shared: Vec::new(), shared_len: 0 }
    }

    /// The bytes written so far, to append to. Shared buffers are not among them.
    pub(super) fn out(&mut self) -> &mut Vec<u8> {
        &mut self.own
    }

    /// Appends `buffer` without copying it.
    pub(super) fn share(&mut self, buffer: &Buffer) {
        self.shared.push((self.own.len(), buffer.clone()));
        self.shared_len += buffer.len();
    }

    pub(crate) fn len(&self) -> usize {
        self.own.len() + self.shared_len
    }

    pub(crate) fn encoding(&self) -> Encoding {
        self.encoding
    }

    pub(crate) fn parts(&self) -> impl Iterator<Item = &[u8]> {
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
