//! Letting loom see races on memory that it does not know of.

/// Stands in for a chunk's off-heap bytes. The pool tells it of each read and write of those bytes,
/// and loom then reports any two that are not ordered. Outside loom it has no size and does nothing.
#[derive(Default)]
pub(crate) struct Witness(#[cfg(forebay_loom)] loom::cell::UnsafeCell<()>);

// SAFETY: the cell holds nothing, and its pointer is never dereferenced.
#[cfg(forebay_loom)]
#[allow(unsafe_code)]
unsafe impl Sync for Witness {}

impl Witness {
    #[inline]
    pub fn read(&self) {
        #[cfg(forebay_loom)]
        self.0.with(|_| ());
    }

    #[inline]
    pub fn write(&self) {
        #[cfg(forebay_loom)]
        self.0.with_mut(|_| ());
    }
}
