//! The fields that every format is made of, and bounds-checked reading of them.
//!
//! A *count* is an unsigned LEB128 number. Padding is zeros.

use bytes::Bytes;

use crate::error::{Error, ErrorKind, Result};

/// The most bytes that a count takes.
pub(super) const MAX_COUNT_BYTES: usize = 10;

pub(super) fn put_count(out: &mut Vec<u8>, mut count: usize) {
    while count >= 0x80 {
        out.push(count as u8 | 0x80);
        count >>= 7;
    }
    out.push(count as u8);
}

/// The bytes that [`put_count`] writes.
pub(super) fn count_bytes(count: usize) -> usize {
    (count | 1).ilog2() as usize / 7 + 1
}

#[cold]
pub(super) fn corrupt(what: &str) -> Error {
    Error::new(ErrorKind::Corrupt, format!("a stored column is damaged: {what}"))
}

pub(super) fn ensure(holds: bool, otherwise: &str) -> Result<()> {
    if holds { Ok(()) } else { Err(corrupt(otherwise)) }
}

/// A position in a piece.
#[derive(Clone)]
pub(super) struct Cursor<'a> {
    piece: &'a Bytes,
    at: usize,
}

impl<'a> Cursor<'a> {
    pub(super) fn new(piece: &'a Bytes) -> Self {
        Self { piece, at: 0 }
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

    pub(super) fn count(&mut self) -> Result<usize> {
        let mut count = 0u128;
        for index in 0..MAX_COUNT_BYTES {
            let byte = self.byte()?;
            count |= u128::from(byte & 0x7f) << (7 * index);
            if byte < 0x80 {
                return usize::try_from(count).map_err(|_| corrupt("a count is too large"));
            }
        }
        Err(corrupt("a count does not end"))
    }

    /// Skips the padding up to a multiple of `alignment`.
    pub(super) fn align(&mut self, alignment: usize) -> Result<()> {
        self.slice(self.at.next_multiple_of(alignment) - self.at).map(drop)
    }

    /// Checks that the whole piece has been read.
    pub(super) fn finish(self) -> Result<()> {
        if self.at == self.piece.len() { Ok(()) } else { Err(corrupt("bytes follow its end")) }
    }
}
