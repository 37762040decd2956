//! Where staged rows are kept: on the heap, or in pages that the caller lends.
//!
//! An allocator keeps what a thread frees for that thread, so rows that were staged on the heap stay
//! resident after they have gone. Pages go back to their lender at once. A vector moves to them when it
//! outgrows [`MAX_HEAP_PAGES`], since a page for each short one would cost a wide table many times its rows.

use std::ops::DerefMut;
use std::sync::Arc;

/// A vector of up to so many pages stays on the heap. Rounding a longer one up to whole pages adds at most the
/// quarter that it may have to spare anyway.
const MAX_HEAP_PAGES: usize = 4;

/// Lends whole pages to a [`Staging`](super::Staging), which counts them in its size.
pub trait PageLender: Send + Sync {
    /// The size of a page, which is a power of two of at least 64 bytes.
    fn page_bytes(&self) -> usize;

    /// An empty buffer, which has no pages yet.
    fn lend(&self) -> Box<dyn LentBytes>;
}

/// Bytes in lent pages, which go back when this drops. They start on a page, and dereference to what has
/// been written.
pub trait LentBytes: DerefMut<Target = [u8]> + Send + Sync {
    /// Raises the capacity to `bytes`, which are whole pages. Returns `false`, and changes nothing, if
    /// there are none to be had.
    fn try_grow_to(&mut self, bytes: usize) -> bool;

    /// Appends bytes, which must be within the capacity.
    fn append(&mut self, bytes: &[u8]);

    /// Appends so many zeros, which must be within the capacity.
    fn append_zeros(&mut self, count: usize);
}

/// What the vectors of one staging grow into. The default is the heap alone.
///
/// Each of them has a clone, so the lender is boxed to keep that one word long.
#[derive(Clone, Default)]
pub(super) struct StagingMemory(Option<Arc<Box<dyn PageLender>>>);

impl StagingMemory {
    pub(super) const HEAP: &Self = &Self(None);

    pub(super) fn lent_by(lender: impl PageLender + 'static) -> Self {
        Self(Some(Arc::new(Box::new(lender))))
    }

    /// The lender, if a vector of so many bytes belongs in pages.
    pub(super) fn lender_for(&self, bytes: usize) -> Option<&dyn PageLender> {
        let lender = self.0.as_deref()?.as_ref();
        (bytes > MAX_HEAP_PAGES * lender.page_bytes()).then_some(lender)
    }
}
