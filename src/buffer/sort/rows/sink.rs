//! A buffer that never grows.

/// Writes while there is room, and counts regardless, so that its owner learns what a row needs.
pub(crate) struct Sink<'a> {
    buffer: &'a mut [u8],
    len: usize,
    most: usize,
}

impl<'a> Sink<'a> {
    pub(crate) fn new(buffer: &'a mut [u8], most: usize) -> Self {
        Self { buffer, len: 0, most }
    }

    /// How far [`put_start`](Self::put_start) may write past the end.
    pub(crate) const SLACK: usize = 16;

    /// The bytes put so far. They are all there if the buffer has [`Self::SLACK`] more.
    pub(crate) fn len(&self) -> usize {
        self.len
    }

    /// All that has been put, if it fitted.
    pub(crate) fn bytes(&self) -> Option<&[u8]> {
        self.buffer.get(..self.len)
    }

    /// Whether the row is past the `most` that is worth counting. Views can make a list of any
    /// size out of a small array.
    pub(super) fn has_given_up(&self) -> bool {
        self.len > self.most
    }

    #[inline]
    pub(super) fn put(&mut self, bytes: &[u8]) {
        self.put_start(bytes, bytes.len());
    }

    /// Puts the first `len` of a few bytes. Copying a constant number is faster.
    #[inline]
    pub(super) fn put_start(&mut self, bytes: &[u8], len: usize) {
        if let Some(room) = self.buffer.get_mut(self.len..self.len + bytes.len()) {
            room.copy_from_slice(bytes);
        }
        self.len += len;
    }

    /// Seven bits a byte, lowest first.
    #[inline]
    pub(super) fn put_count(&mut self, mut count: usize) {
        while count >= 0x80 {
            self.put(&[count as u8 | 0x80]);
            count >>= 7;
        }
        self.put(&[count as u8]);
    }

    /// What has been put from `start` on, or nothing if it did not fit.
    #[inline]
    pub(super) fn since(&mut self, start: usize) -> &mut [u8] {
        self.buffer.get_mut(start..self.len).unwrap_or_default()
    }
}
