//! The fields that every stored format is made of, and bounds-checked reading of them.
//!
//! | Field | Bytes |
//! |---|---|
//! | count | An unsigned LEB128 number |
//! | signed | A count, in zigzag order: 0, -1, 1, -2 and so on |
//! | length-prefixed | A count, and then that many bytes |
//! | padding | Zeros |
//!
//! The `put_` functions write them, and a [`Cursor`] reads them. The cursor also adds up the memory
//! that the column's readers will need. When the bytes come from outside the process it holds those
//! sums to a limit, so that a few crafted bytes cannot ask for gigabytes.

use bytes::Bytes;

use crate::error::{Error, ErrorKind, Result};

/// The most bytes that a count takes.
const MAX_COUNT_BYTES: usize = 10;

/// The most bytes that a stored column may decode to, unless it is itself larger. A writer's
/// segments are a quarter of this, or a single row.
pub(super) const MAX_DECODED: usize = 64 << 20;

/// How deeply encodings may nest in one array. It keeps damaged input from overflowing the stack.
const MAX_DEPTH: usize = 40;

fn put_unsigned(out: &mut Vec<u8>, mut number: u64) {
    while number >= 0x80 {
        out.push(number as u8 | 0x80);
        number >>= 7;
    }
    out.push(number as u8);
}

/// Maps numbers near zero, of either sign, to small unsigned ones.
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

/// Appends `bytes` and leaves no spare capacity, which would be charged to the budget.
pub(super) fn put_bytes(out: &mut Vec<u8>, bytes: &[u8]) {
    out.reserve_exact(bytes.len());
    out.extend_from_slice(bytes);
}

/// The error for a damaged column. `what` completes "a stored column is damaged: ...".
#[cold]
pub(super) fn corrupt(what: &str) -> Error {
    Error::new(ErrorKind::Corrupt, format!("a stored column is damaged: {what}"))
}

/// Fails with [`corrupt`]`(otherwise)` unless the condition `holds`.
pub(super) fn ensure(holds: bool, otherwise: &str) -> Result<()> {
    if holds { Ok(()) } else { Err(corrupt(otherwise)) }
}

/// Whether a stored column is known to be valid (S7 in `SAFETY.md`).
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Trust {
    /// This process encoded it, or has validated it.
    Known,
    /// It came from outside. Opening it must check everything that reading takes on trust.
    Unknown,
}

/// A position in a stored column, and the memory that the readers opened from it need so far.
///
/// Every read fails with [`ErrorKind::Corrupt`] if the bytes end early.
pub(super) struct Cursor<'a> {
    input: &'a Bytes,
    at: usize,
    /// How many encodings enclose the one being read.
    depth: usize,
    costs: Costs,
    /// Whether the reader of a column's last part may leave that to be opened when it is needed.
    may_defer: bool,
}

/// What the readers of one column need, over all its nested encodings, children and shared tables.
#[derive(Clone, Copy)]
struct Costs {
    trust: Trust,
    /// The bytes that the readers keep on the heap.
    heap: usize,
    /// The bytes that reading every row would produce.
    decoded: usize,
    /// While validating, the most that `decoded` may reach. `heap` may reach twice this.
    limit: usize,
}

impl<'a> Cursor<'a> {
    pub(super) fn new(input: &'a Bytes, trust: Trust) -> Self {
        let limit = input.len().clamp(MAX_DECODED, i32::MAX as usize);
        Self {
            input,
            at: 0,
            depth: 0,
            costs: Costs { trust, heap: 0, decoded: 0, limit },
            may_defer: false,
        }
    }

    /// A cursor on known bytes, whose [rest may be deferred](Self::defer_rest).
    pub(super) fn deferring(input: &'a Bytes) -> Self {
        Self { may_defer: true, ..Self::new(input, Trust::Known) }
    }

    /// Skips all that is left and returns it, if the caller may open that later.
    pub(super) fn defer_rest(&mut self) -> Option<Bytes> {
        self.may_defer
            .then(|| self.input.slice(std::mem::replace(&mut self.at, self.input.len())..))
    }

    pub(super) fn position(&self) -> usize {
        self.at
    }

    /// The bytes that have been read from `start` on.
    pub(super) fn since(&self, start: usize) -> &'a [u8] {
        &self.input[start..self.at]
    }

    /// Whether the bytes are untrusted, so that a reader must check its contents as it opens.
    pub(super) fn is_validating(&self) -> bool {
        self.costs.trust == Trust::Unknown
    }

    /// The sum of all that [`count_heap`](Self::count_heap) was told.
    pub(super) fn heap_bytes(&self) -> usize {
        self.costs.heap
    }

    /// Counts heap that a reader will keep. Call it before allocating: while validating, it fails
    /// if the total passes the limit.
    pub(super) fn count_heap(&mut self, bytes: usize) -> Result<()> {
        self.costs.heap = self.costs.heap.saturating_add(bytes);
        let fits = !self.is_validating() || self.costs.heap / 2 <= self.costs.limit;
        ensure(fits, "its tables are larger than a segment may hold")
    }

    /// Counts bytes that a read of every row would produce. While validating, it fails if the total
    /// passes the limit.
    pub(super) fn count_decoded(&mut self, bytes: usize) -> Result<()> {
        self.costs.decoded = self.costs.decoded.saturating_add(bytes);
        let fits = !self.is_validating() || self.costs.decoded <= self.costs.limit;
        ensure(fits, "it decodes to more than a segment may hold")
    }

    /// Runs `read` on an encoding that lies within another. Fails if they nest too deeply.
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

    /// Runs `read` on other bytes, such as a child or a shared table, which it must read to their
    /// end. What that needs counts toward this column's totals.
    pub(super) fn read_other<T>(
        &mut self,
        other: &Bytes,
        read: impl FnOnce(&mut Cursor) -> Result<T>,
    ) -> Result<T> {
        let mut cursor =
            Cursor { input: other, at: 0, depth: self.depth, costs: self.costs, may_defer: false };
        let found = read(&mut cursor)?;
        self.costs = cursor.costs;
        cursor.finish().map(|()| found)
    }

    /// The next `len` bytes, borrowed.
    pub(super) fn slice(&mut self, len: usize) -> Result<&'a [u8]> {
        let bytes = self.input[self.at..].get(..len).ok_or_else(|| corrupt("it ends early"))?;
        self.at += len;
        Ok(bytes)
    }

    /// The next `len` bytes, of at most 16, as the low bytes of a number whose others are arbitrary.
    #[inline]
    pub(super) fn low_bytes(&mut self, len: usize) -> Result<u128> {
        let window = self.input[self.at..].first_chunk().copied();
        let bytes = self.slice(len)?;
        Ok(u128::from_le_bytes(window.unwrap_or_else(|| {
            let mut padded = [0; 16];
            padded[..len].copy_from_slice(bytes);
            padded
        })))
    }

    /// The next `len` bytes, as a handle that keeps the whole column's bytes alive.
    pub(super) fn bytes(&mut self, len: usize) -> Result<Bytes> {
        self.slice(len)?;
        Ok(self.input.slice(self.at - len..self.at))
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

    /// Checks that every byte has been read.
    pub(super) fn finish(&self) -> Result<()> {
        if self.at == self.input.len() { Ok(()) } else { Err(corrupt("bytes follow its end")) }
    }
}
