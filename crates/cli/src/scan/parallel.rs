//! Numbered tasks on a few threads.

use std::{
    iter, panic,
    sync::atomic::{AtomicUsize, Ordering::Relaxed},
    thread,
};

use anyhow::{Context, Result};

/// Runs tasks `0..count`, and gives their results in order. After a failure no more start, and the
/// error is that of the lowest number that failed.
pub fn map<T: Send>(
    threads: usize,
    count: usize,
    task: impl Fn(usize) -> Result<T> + Sync,
) -> Result<Vec<T>> {
    let next = AtomicUsize::new(0);
    let work = || {
        let numbers = iter::repeat_with(|| next.fetch_add(1, Relaxed)).take_while(|&it| it < count);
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
