//! A lender of pages for the tests' staging.

use crate::{LentBytes, PageLender};
use arrow_buffer::MutableBuffer;
use std::ops::{Deref, DerefMut};

const PAGE_BYTES: usize = 64;

pub(super) struct TinyPages;

impl PageLender for TinyPages {
    fn page_bytes(&self) -> usize {
        PAGE_BYTES
    }

    fn lend(&self) -> Box<dyn LentBytes> {
        Box::new(Lent { bytes: MutableBuffer::new(0), capacity: 0 })
    }
}

struct Lent {
    bytes: MutableBuffer,
    capacity: usize,
}

impl LentBytes for Lent {
    /// It refuses some sizes, so that rows also move back to the heap.
    fn try_grow_to(&mut self, bytes: usize) -> bool {
        assert!(bytes.is_multiple_of(PAGE_BYTES) && bytes > self.capacity);
        let is_granted = !(bytes / PAGE_BYTES).is_multiple_of(7);
        if is_granted {
            self.capacity = bytes;
        }
        is_granted
    }

    fn append(&mut self, bytes: &[u8]) {
        self.bytes.extend_from_slice(bytes);
        assert!(self.bytes.len() <= self.capacity);
    }

    fn append_zeros(&mut self, count: usize) {
        self.append(&vec![0; count]);
    }
}

impl Deref for Lent {
    type Target = [u8];

    fn deref(&self) -> &[u8] {
        &self.bytes
    }
}

impl DerefMut for Lent {
    fn deref_mut(&mut self) -> &mut [u8] {
        &mut self.bytes
    }
}
