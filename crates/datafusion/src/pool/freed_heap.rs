//! Gives the heap that DataFusion's operators have freed back to the system.

use datafusion::arrow::array::RecordBatch;
use forebay::{Account, MIB, without_blocking};
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::{sync::Arc, thread, time::Duration};

/// How long an operator may take to free the memory that it has stopped paying for.
const FREEING_TIME: Duration = Duration::from_millis(20);

/// A batch is large from this size, or from the limit divided by `LARGE_BATCH_DIVISOR` if that is more.
const LARGE_BATCH_BYTES: usize = 2 * MIB;
const LARGE_BATCH_DIVISOR: usize = 64;

/// Takes a scan's large `batch` for a sign that an earlier one has been freed. No reservation shows that, and each
/// thread that has had a turn at the scan would keep the heap of several.
pub fn note_large_batch(account: &Account, batch: &RecordBatch) {
    let bytes = batch.get_array_memory_size();
    if bytes >= LARGE_BATCH_BYTES && bytes >= account.limit() / LARGE_BATCH_DIVISOR {
        without_blocking(|| account.note_freed_heap(bytes));
    }
}

/// Tells the store of freed heap twice: at once, and again a moment later.
///
/// Some operators free their memory and then shrink their reservation. Others, such as an aggregate that
/// spills, shrink first, so that a trim at that point finds nothing to give back.
#[derive(Debug)]
pub struct FreedHeap {
    account: Account,
    /// What the store has been told of once. While it is not zero, a thread waits to tell it again.
    bytes_to_repeat: AtomicUsize,
}

impl FreedHeap {
    pub fn new(account: &Account) -> Arc<Self> {
        Arc::new(Self { account: account.clone(), bytes_to_repeat: AtomicUsize::new(0) })
    }

    pub fn note(self: &Arc<Self>, bytes: usize) {
        self.account.note_freed_heap(bytes);
        if bytes == 0 || self.bytes_to_repeat.fetch_add(bytes, Relaxed) > 0 {
            return;
        }
        // Weak, so that the thread does not keep a store open.
        let freed = Arc::downgrade(self);
        // A thread, since the runtime may have no timers, and a trim blocks.
        let repeat = thread::Builder::new().name("forebay-trim".into()).spawn(move || {
            thread::sleep(FREEING_TIME);
            if let Some(freed) = freed.upgrade() {
                freed.account.note_freed_heap(freed.bytes_to_repeat.swap(0, Relaxed));
            }
        });
        if repeat.is_err() {
            self.bytes_to_repeat.store(0, Relaxed);
        }
    }
}
