//! Store-wide counts of writers and of lent pins, which the layers above size their work by.
//!
//! They are relaxed atomics: each only steers a size or a quota, and guards no memory.

use super::pin::Pin;
use super::shared::Pool;
use std::sync::{Arc, atomic::Ordering::Relaxed};

/// Counts one partition that is being written, until this drops.
pub(crate) struct ActiveWriter(Arc<Pool>);

impl ActiveWriter {
    pub fn begin(pool: &Arc<Pool>) -> Self {
        pool.writers.fetch_add(1, Relaxed);
        Self(pool.clone())
    }

    /// How many partitions of the store are being written, this one included.
    pub fn count(&self) -> usize {
        self.0.writers.load(Relaxed)
    }
}

impl Drop for ActiveWriter {
    fn drop(&mut self) {
        self.0.writers.fetch_sub(1, Relaxed);
    }
}

/// The bytes of the pins that a store has lent to callers inside Arrow batches.
pub(crate) struct StoreLoans(Arc<Pool>);

impl StoreLoans {
    pub fn of(pool: &Arc<Pool>) -> Self {
        Self(pool.clone())
    }

    /// The memory that lending this pin keeps resident.
    pub fn cost_of(&self, pin: &Pin) -> usize {
        self.0.page_size.round_up(pin.len())
    }

    /// Counts `bytes` more, and says whether the store is still within its quota. They are counted
    /// either way, until [`remove`](Self::remove).
    pub fn add(&self, bytes: usize) -> bool {
        self.0.loaned_bytes.fetch_add(bytes, Relaxed) + bytes <= self.0.sizing().loan_quota()
    }

    #[cfg(test)]
    pub fn bytes(&self) -> usize {
        self.0.loaned_bytes.load(Relaxed)
    }

    pub fn remove(&self, bytes: usize) {
        self.0.loaned_bytes.fetch_sub(bytes, Relaxed);
    }
}
