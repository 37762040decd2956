//! Bounding the freed heap that glibc keeps.
//!
//! glibc gives a large block a mapping of its own, and unmaps it when it is freed. But each time that it frees
//! one, it raises the size that counts as large, up to 32 MiB. It then keeps twice that size free at the end of
//! every thread's arena, where `malloc_trim` does not look. Setting the size stops it from rising.

use crate::os::SYSTEM;
use std::sync::{LazyLock, Mutex, PoisonError};
use std::{env, num::NonZero, thread};

/// A block counts as large from the budget divided by this, within glibc's own range.
const THRESHOLD_DIVISOR: usize = 512;
const MIN_THRESHOLD: usize = 128 << 10;
const MAX_THRESHOLD: usize = 32 << 20;
/// Few processors use few arenas, each of which may then keep more: the budget divided by this for each processor.
const DIVISOR_PER_PROCESSOR: usize = 48;
/// That is of use up to a segment's column of 16-byte values. Encoders make and free several of those for each segment.
const SEGMENT_COLUMN_THRESHOLD: usize = (1 << 20) + (64 << 10);

static THRESHOLD: Mutex<usize> = Mutex::new(MAX_THRESHOLD);

/// Whether glibc keeps as little as [`limit_kept_heap`] would have it keep for this `budget`.
pub(super) fn is_kept_heap_limited(budget: usize) -> bool {
    let threshold = *THRESHOLD.lock().unwrap_or_else(PoisonError::into_inner);
    threshold < MAX_THRESHOLD && threshold <= threshold_for(budget)
}

fn threshold_for(budget: usize) -> usize {
    static PROCESSORS: LazyLock<usize> =
        LazyLock::new(|| thread::available_parallelism().map_or(usize::MAX, NonZero::get));
    let for_encoders = (budget / DIVISOR_PER_PROCESSOR / *PROCESSORS).min(SEGMENT_COLUMN_THRESHOLD);
    (budget / THRESHOLD_DIVISOR).max(for_encoders).max(MIN_THRESHOLD)
}

/// Lowers the thresholds to suit a `budget`, unless they are lower already or the user has set them.
pub(crate) fn limit_kept_heap(budget: usize) {
    let wanted = threshold_for(budget);
    let mut threshold = THRESHOLD.lock().unwrap_or_else(PoisonError::into_inner);
    if wanted < *threshold && !are_thresholds_set_by_user() {
        *threshold = wanted;
        SYSTEM.set_heap_thresholds(wanted);
    }
}

fn are_thresholds_set_by_user() -> bool {
    ["MALLOC_MMAP_THRESHOLD_", "MALLOC_TRIM_THRESHOLD_"]
        .iter()
        .any(|name| env::var_os(name).is_some())
        || env::var("GLIBC_TUNABLES").is_ok_and(|tunables| tunables.contains("_threshold"))
}
