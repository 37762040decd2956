//! Bytes in the pool's pages, which their owner has charged.

use super::{PageBlock, PageSource};
use crate::error::Result;
use std::ops::{Deref, DerefMut};

/// Bytes that grow as they are written, within a capacity that grows only in
/// [`grow_to`](Self::grow_to). They dereference to what has been written, and start on a page.
pub(crate) struct PageBuffer {
    /// Past `len` it holds a previous owner's bytes, which nobody may see (S5).
    block: Option<PageBlock>,
    len: usize,
    source: PageSource,
}

impl PageBuffer {
    pub(super) fn new(source: PageSource) -> Self {
        Self { block: None, len: 0, source }
    }

    pub fn source(&self) -> &PageSource {
        &self.source
    }

    /// The bytes of its pages, all of which must be charged.
    #[inline]
    pub fn capacity(&self) -> usize {
        self.pages().len()
    }

    /// Raises the capacity to at least `capacity`, [rounded](PageSource::rounded) up. The bytes may
    /// have to move, so the charge must cover the old capacity and the new one until this returns.
    ///
    /// Fails if the process is out of address space, and is then unchanged.
    pub fn grow_to(&mut self, capacity: usize) -> Result<()> {
        if capacity <= self.capacity()
            || self.block.as_mut().is_some_and(|block| self.source.try_extend(block, capacity))
        {
            return Ok(());
        }
        let mut larger = self.source.take(capacity)?;
        larger[..self.len].copy_from_slice(self);
        if let Some(old) = self.block.replace(larger) {
            self.source.give_back(old);
        }
        Ok(())
    }

    /// Appends bytes. Panics if they are beyond the capacity.
    #[inline]
    pub fn extend_from_slice(&mut self, bytes: &[u8]) {
        let added = self.len..self.len + bytes.len();
        self.pages_mut()[added].copy_from_slice(bytes);
        self.len += bytes.len();
    }

    /// Shortens to `len`, or appends zeros up to it. Panics if that is beyond the capacity.
    pub fn resize(&mut self, len: usize) {
        if len > self.len {
            let added = self.len..len;
            self.pages_mut()[added].fill(0);
        }
        self.len = len;
    }

    /// Forgets the bytes, and keeps the pages.
    pub fn clear(&mut self) {
        self.len = 0;
    }

    #[inline]
    fn pages(&self) -> &[u8] {
        self.block.as_deref().unwrap_or_default()
    }

    #[inline]
    fn pages_mut(&mut self) -> &mut [u8] {
        self.block.as_deref_mut().unwrap_or_default()
    }
}

impl Drop for PageBuffer {
    fn drop(&mut self) {
        if let Some(block) = self.block.take() {
            self.source.give_back(block);
        }
    }
}

impl Deref for PageBuffer {
    type Target = [u8];

    #[inline]
    fn deref(&self) -> &[u8] {
        &self.pages()[..self.len]
    }
}

impl DerefMut for PageBuffer {
    #[inline]
    fn deref_mut(&mut self) -> &mut [u8] {
        let len = self.len;
        &mut self.pages_mut()[..len]
    }
}
