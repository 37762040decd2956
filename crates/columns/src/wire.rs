//! The fields that every format is made of, and bounds-checked reading of them.
//!
//! A *count* is an unsigned LEB128 number, and a *signed* is a count in zigzag order. A *run* is a
//! count and that many bytes. Padding is zeros.

use bytes::Bytes;

use crate::error::{Error, ErrorKind, Result};

/// The most bytes that a count takes.
const MAX_COUNT_BYTES: usize = 10;

/// The most that a piece may decode to, unless the piece is itself larger. A writer's segments are
/// a quarter of this, or a single row.
pub(super) const MAX_DECODED: usize = 64 << 20;

/// The most encodings within each other in one array.
const MAX_DEPTH: usize = 40;

fn put_unsigned(out: &mut Vec<u8>, mut number: u64) {
    while number >= 0x80 {
        out.push(number as u8 | 0x80);
        number >>= 7;
    }
    out.push(number as u8);
}

fn zigzag(number: i64) -> u64 {
    (number << 1 ^ number >> 63) as u64
}

pub(super) fn put_count(out: &mut Vec<u8>, count: usize) {
    put_unsigned(out, count as u64);
}

pub(super) fn put_signed(out: &mut Vec<u8>, number: i64) {
    put_unsigned(out, zigzag(number));
}

/// The bytes that [`put_signed`] writes.
pub(super) fn signed_bytes(number: i64) -> usize {
    (zigzag(number) | 1).ilog2() as usize / 7 + 1
}

pub(super) fn put_length_prefixed(out: &mut Vec<u8>, bytes: &[u8]) {
    put_count(out, bytes.len());
    put_bytes(out, bytes);
}

/// Appends `bytes` and leaves no spare room, which would be charged.
pub(super) fn put_bytes(out: &mut Vec<u8>, bytes: &[u8]) {
    out.reserve_exact(bytes.len());
    out.extend_from_slice(bytes);
}

#[cold]
pub(super) fn corrupt(what: &str) -> Error {
    Error::new(ErrorKind::Corrupt, format!("a stored column is damaged: {what}"))
}

pub(super) fn ensure(holds: bool, otherwise: &str) -> Result<()> {
    if holds { Ok(()) } else { Err(corrupt(otherwise)) }
}

/// Whether a piece is known to be valid (S7).
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Trust {
    Known,
    /// Opening it must check all that reading takes on trust.
    Unknown,
}

/// A position in a piece, and what the readers opened from it have cost so far.
pub(super) struct Cursor<'a> {
    piece: &'a Bytes,
    at: usize,
    depth: usize,
    costs: Costs,
}

#[derive(Clone, Copy)]
struct Costs {
    trust: Trust,
    heap: usize,
    decoded: usize,
    limit: usize,
}

impl<'a> Cursor<'a> {
    pub(super) fn new(piece: &'a Bytes, trust: Trust) -> Self {
        let limit = piece.len().clamp(MAX_DECODED, i32::MAX as usize);
        Self { piece, at: 0, depth: 0, costs: Costs { trust, heap: 0, decoded: 0, limit } }
    }

    pub(super) fn position(&self) -> usize {
        self.at
    }

    /// The bytes that have been read from `start` on.
    pub(super) fn since(&self, start: usize) -> &'a [u8] {
        &self.piece[start..self.at]
    }

    pub(super) fn is_validating(&self) -> bool {
        self.costs.trust == Trust::Unknown
    }

    /// The sum of what [`count_heap`](Self::count_heap) was told.
    pub(super) fn heap_bytes(&self) -> usize {
        self.costs.heap
    }

    /// Counts heap that a reader is about to take and keep.
    pub(super) fn count_heap(&mut self, bytes: usize) -> Result<()> {
        self.costs.heap = self.costs.heap.saturating_add(bytes);
        let fits = !self.is_validating() || self.costs.heap / 2 <= self.costs.limit;
        ensure(fits, "its tables are larger than a segment may hold")
    }

    /// Counts bytes that a read of every row would make.
    pub(super) fn count_decoded(&mut self, bytes: usize) -> Result<()> {
        self.costs.decoded = self.costs.decoded.saturating_add(bytes);
        let fits = !self.is_validating() || self.costs.decoded <= self.costs.limit;
        ensure(fits, "it decodes to more than a segment may hold")
    }

    /// Reads an encoding that lies within another.
    pub(super) fn read_nested<T>(
        &mut self,
        read: impl FnOnce(&mut Self) -> Result<T>,
    ) -> Result<T> {
        ensure(self.depth < MAX_DEPTH, "its encodings nest too deeply")?;
        self.depth += 1;
        let found = read(self);
        self.depth -= 1;
        found
    }

    /// Reads all of `other`, at this piece's cost.
    pub(super) fn read_other<T>(
        &mut self,
        other: &Bytes,
        read: impl FnOnce(&mut Cursor) -> Result<T>,
    ) -> Result<T> {
        let mut cursor = Cursor { piece: other, at: 0, depth: self.depth, costs: self.costs };
        let found = read(&mut cursor)?;
        self.costs = cursor.costs;
        cursor.finish().map(|()| found)
    }

    /// The next `len` bytes, borrowed.
    pub(super) fn slice(&mut self, len: usize) -> Result<&'a [u8]> {
        let bytes = self.piece[self.at..].get(..len).ok_or_else(|| corrupt("it ends early"))?;
        self.at += len;
        Ok(bytes)
    }

    /// The next `len` bytes, as a handle that keeps the piece alive.
    pub(super) fn bytes(&mut self, len: usize) -> Result<Bytes> {
        self.slice(len)?;
        Ok(self.piece.slice(self.at - len..self.at))
    }

    pub(super) fn byte(&mut self) -> Result<u8> {
        Ok(self.slice(1)?[0])
    }

    fn unsigned(&mut self) -> Result<u64> {
        let mut number = 0u128;
        for index in 0..MAX_COUNT_BYTES {
            let byte = self.byte()?;
            number |= u128::from(byte & 0x7f) << (7 * index);
            if byte < 0x80 {
                return u64::try_from(number).map_err(|_| corrupt("a count is too large"));
            }
        }
        Err(corrupt("a count does not end"))
    }

    pub(super) fn count(&mut self) -> Result<usize> {
        usize::try_from(self.unsigned()?).map_err(|_| corrupt("a count is too large"))
    }

    pub(super) fn signed(&mut self) -> Result<i64> {
        self.unsigned().map(|zigzag| (zigzag >> 1) as i64 ^ -((zigzag & 1) as i64))
    }

    pub(super) fn length_prefixed(&mut self) -> Result<Bytes> {
        let len = self.count()?;
        self.bytes(len)
    }

    /// Skips the padding up to a multiple of `alignment`.
    pub(super) fn align(&mut self, alignment: usize) -> Result<()> {
        self.slice(self.at.next_multiple_of(alignment) - self.at).map(drop)
    }

    /// Checks that the whole piece has been read.
    pub(super) fn finish(&self) -> Result<()> {
        if self.at == self.piece.len() { Ok(()) } else { Err(corrupt("bytes follow its end")) }
    }
}
