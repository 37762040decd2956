//! Footprints, held against a counting allocator.

#[cfg(feature = "arrow")]
mod arrays;
mod generated;
mod graphs;
mod handles;
mod tracker;

use forebay::{Footprint, footprint};

/// Builds a value, and returns it with its footprint's error as a share of the heap that it kept.
fn error_of<T: Footprint>(build: impl FnOnce() -> T) -> (T, f64) {
    let (value, usage) = crate::allocator::measure(build);
    let kept = usage.kept as usize;
    let error = footprint(&value).heap.abs_diff(kept) as f64 / kept.max(1) as f64;
    (value, error)
}

#[track_caller]
fn assert_true_to_the_allocator<T: Footprint>(build: impl FnOnce() -> T) -> T {
    let (value, error) = error_of(build);
    assert!(error <= 0.02, "off by {:.1}%", error * 100.0);
    value
}
