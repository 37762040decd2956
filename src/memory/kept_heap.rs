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
/// Just over a segment's column of 16-byte values. Encoders make and free several such vectors for each segment, and are
/// much faster if they can reuse them.
const THRESHOLD_FOR_ENCODERS: usize = (1 << 20) + (64 << 10);
/// Each processor's arena then keeps more, so that threshold needs this much of the budget for each.
const BUDGET_PER_PROCESSOR: usize = 64 << 20;

static THRESHOLD: Mutex<usize> = Mutex::new(MAX_THRESHOLD);

/// Whether glibc keeps as little as [`limit_kept_heap`] would have it keep for this `budget`.
pub(super) fn is_kept_heap_limited(budget: usize) -> bool {
    let threshold = *THRESHOLD.lock().unwrap_or_else(PoisonError::into_inner);
    threshold < MAX_THRESHOLD && threshold <= threshold_for(budget)
}

fn threshold_for(budget: usize) -> usize {
    static PROCESSORS: LazyLock<usize> =
        LazyLock::new(|| thread::available_parallelism().map_or(usize::MAX, NonZero::get));
    let has_room = budget / *PROCESSORS >= BUDGET_PER_PROCESSOR;
    (budget / THRESHOLD_DIVISOR).max(if has_room { THRESHOLD_FOR_ENCODERS } else { MIN_THRESHOLD })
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
