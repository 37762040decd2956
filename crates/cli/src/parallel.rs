//! Runs numbered tasks on a few threads.
//!
//! Each thread takes the next number from one atomic counter until none is left, so a slow task
//! holds up no other. Nothing is locked, and the only wait is the caller's, for the threads to end.

use std::{
    iter, panic,
    sync::atomic::{AtomicUsize, Ordering::Relaxed},
    thread,
};

use anyhow::{Context, Result};

/// Runs `task` for each of `0..count` on `threads` threads, of which the caller's is one, and
/// returns the results in order.
///
/// After a failure no more tasks start, but those under way finish. The error returned is that of
/// the lowest number that failed.
pub fn map<T: Send>(
    threads: usize,
    count: usize,
    task: impl Fn(usize) -> Result<T> + Sync,
) -> Result<Vec<T>> {
    // Relaxed: the counter only hands out numbers. The results reach the caller through `join`.
    let next = AtomicUsize::new(0);
    let work = || {
        let numbers = iter::repeat_with(|| next.fetch_add(1, Relaxed)).take_while(|&it| it < count);
        // Moving the counter to the end stops every thread from starting another task.
        let run = |number| (number, task(number).inspect_err(|_| next.store(count, Relaxed)));
        numbers.map(run).collect::<Vec<_>>()
    };
    thread::scope(|scope| {
        let others = (1..threads).map(|_| thread::Builder::new().spawn_scoped(scope, work));
        let others = others.collect::<Result<Vec<_>, _>>().context("could not start a thread")?;
        let mut results = work();
        for other in others {
            results.extend(other.join().unwrap_or_else(|cause| panic::resume_unwind(cause)));
        }
        results.sort_by_key(|(number, _)| *number);
        results.into_iter().map(|(_, result)| result).collect()
    })
}
