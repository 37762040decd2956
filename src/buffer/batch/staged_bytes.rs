//! Bytes on their way into a block, which say beforehand how much they will grow.

use crate::error::Result;
use crate::pool::{PageBuffer, PageSource};
use std::ops::Deref;

/// Up to so many pages' worth stay on the heap. A buffer may have a thousand open blocks of a few rows. Beyond
/// this, the quarter that is to spare holds a page.
const MAX_HEAP_PAGES: usize = 4;

/// Bytes that move to the pool's pages once they fill a few. Their owner charges
/// [`capacity`](Self::capacity).
pub(crate) struct StagedBytes {
    /// Empty once they are in `pages`.
    heap: Vec<u8>,
    pages: PageBuffer,
}

impl StagedBytes {
    pub fn new(source: &PageSource) -> Self {
        Self { heap: Vec::new(), pages: source.buffer() }
    }

    pub fn capacity(&self) -> usize {
        self.heap.capacity() + self.pages.capacity()
    }

    /// What [`reserve`](Self::reserve) adds to the capacity.
    pub fn growth(&self, more: usize) -> usize {
        let needed = self.len() + more;
        if needed <= self.capacity() {
            return 0;
        }
        // It gets a quarter to spare and does not double, since spare room is charged.
        let wanted = needed + needed / 4;
        let unit = if self.belong_in_pages(needed) { self.page_bytes() } else { 1 };
        wanted / unit * unit - self.capacity()
    }

    fn page_bytes(&self) -> usize {
        self.pages.source().rounded(1)
    }

    fn belong_in_pages(&self, len: usize) -> bool {
        len > MAX_HEAP_PAGES * self.page_bytes()
    }

    /// Makes room for `more` bytes. Fails if the process is out of address space, and is then unchanged.
    pub fn reserve(&mut self, more: usize) -> Result<()> {
        let growth = self.growth(more);
        if growth == 0 {
            return Ok(());
        }
        let capacity = self.capacity() + growth;
        if self.belong_in_pages(self.len() + more) {
            self.pages.grow_to(capacity)?;
            self.pages.extend_from_slice(&std::mem::take(&mut self.heap));
        } else {
            self.heap.reserve_exact(capacity - self.heap.len());
        }
        Ok(())
    }

    /// Appends bytes that there is room for.
    #[inline]
    pub fn extend_from_slice(&mut self, bytes: &[u8]) {
        match self.pages.capacity() {
            0 => self.heap.extend_from_slice(bytes),
            _ => self.pages.extend_from_slice(bytes),
        }
    }
}

impl Deref for StagedBytes {
    type Target = [u8];

    #[inline]
    fn deref(&self) -> &[u8] {
        if self.pages.capacity() == 0 { &self.heap } else { &self.pages }
    }
}
