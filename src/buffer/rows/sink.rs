//! Where a row is written: a buffer that never grows, since its size is what was charged.
//!
//! Nobody knows a row's length before writing it. So the sink drops the bytes that do not fit and
//! goes on counting. Its owner then compares the count with the buffer's length, and either uses
//! the bytes, or knows how much memory to ask for before it writes the row again.

/// Writes into a fixed buffer while there is room, and counts all bytes regardless.
pub(crate) struct RowSink<'a> {
    buffer: &'a mut [u8],
    /// The bytes that have been put, which may be more than the buffer holds.
    len: usize,
    /// The length past which the owner will refuse the row anyway.
    max_len: usize,
}

impl<'a> RowSink<'a> {
    /// How much longer than a row the buffer must be, since [`put_prefix`](Self::put_prefix) may
    /// write this far past the row's end.
    pub const SLACK: usize = 16;

    pub fn new(buffer: &'a mut [u8], max_len: usize) -> Self {
        Self { buffer, len: 0, max_len }
    }

    /// The bytes put so far. They are all in the buffer if it has [`Self::SLACK`] more.
    pub fn len(&self) -> usize {
        self.len
    }

    /// All that has been put, or `None` if that is longer than the buffer.
    pub fn bytes(&self) -> Option<&[u8]> {
        self.buffer.get(..self.len)
    }

    /// Whether the row is too long to be worth counting further. Writers of lists stop then, since
    /// nested list views can make a row of any size out of a small array.
    pub(super) fn is_past_max_len(&self) -> bool {
        self.len > self.max_len
    }

    #[inline]
    pub(super) fn put(&mut self, bytes: &[u8]) {
        self.put_prefix(bytes, bytes.len());
    }

    /// Puts the first `len` of at most [`Self::SLACK`] bytes.
    ///
    /// It copies all of them, since a copy of constant length is faster, and the next call
    /// overwrites the excess.
    #[inline]
    pub(super) fn put_prefix(&mut self, bytes: &[u8], len: usize) {
        if let Some(target) = self.buffer.get_mut(self.len..self.len + bytes.len()) {
            target.copy_from_slice(bytes);
        }
        self.len += len;
    }

    /// Puts a number as seven bits a byte, lowest first. The top bit says that more bytes follow.
    #[inline]
    pub(super) fn put_varint(&mut self, mut number: usize) {
        while number >= 0x80 {
            self.put(&[number as u8 | 0x80]);
            number >>= 7;
        }
        self.put(&[number as u8]);
    }

    /// What has been put from `start` on, to be changed in place. Empty if it did not fit.
    #[inline]
    pub(super) fn written_since(&mut self, start: usize) -> &mut [u8] {
        self.buffer.get_mut(start..self.len).unwrap_or_default()
    }

    /// Leaves room for a `u32` length, and returns its position for [`end_sized`](Self::end_sized).
    pub(super) fn begin_sized(&mut self) -> usize {
        let start = self.len;
        self.put(&0_u32.to_le_bytes());
        start
    }

    /// Fills in the length at `start` with the number of bytes that have been put after it.
    pub(super) fn end_sized(&mut self, start: usize) {
        if let Some((length, value)) = self.written_since(start).split_first_chunk_mut() {
            *length = (value.len() as u32).to_le_bytes();
        }
    }
}
