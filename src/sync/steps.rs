//! Counting the work that is done under a lock, so that tests can bound it with no clock.
//!
//! A loop over chunks, accounts, holders or partitions calls [`count_step`] for each one that it
//! visits or moves. Outside the unit tests that compiles to nothing.

#[cfg(test)]
thread_local! {
    static STEPS_TAKEN: std::cell::Cell<usize> = const { std::cell::Cell::new(0) };
}

#[inline(always)]
pub(crate) fn count_step() {
    #[cfg(test)]
    STEPS_TAKEN.set(STEPS_TAKEN.get() + 1);
}

/// Runs `work`, and gives how many steps this thread took meanwhile.
#[cfg(test)]
pub(crate) fn count_steps(work: impl FnOnce()) -> usize {
    let before = STEPS_TAKEN.get();
    work();
    STEPS_TAKEN.get() - before
}

/// Checks that `steps_at(scale)` grows by at most `most` times from a scale of 1 to one of `scale`.
#[cfg(test)]
#[track_caller]
pub(crate) fn assert_growth(scale: usize, most: f64, steps_at: impl Fn(usize) -> usize) {
    let small = steps_at(1);
    let large = steps_at(scale);
    let outcome = format!("{small} steps became {large} at {scale} times the size");
    println!("{outcome}");
    assert!(small > 0 && large as f64 <= most * small as f64, "{outcome}");
}
