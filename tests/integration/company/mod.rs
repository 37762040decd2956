//! Work other than table scans and table writers, which fits alone and so finishes in company.

#[cfg(feature = "arrow")]
mod changes;
mod droppable;
mod records;
mod streams;

use crate::support;
use forebay::{KIB, MIN_MEMORY, Store};
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, Barrier};

/// The smallest store, which counts the refusals that it reports.
fn counting_refusals() -> (Store, Arc<AtomicUsize>) {
    let refusals = Arc::new(AtomicUsize::new(0));
    let counter = refusals.clone();
    let store = support::small(1).on_refusal(move |_, _| _ = counter.fetch_add(1, Relaxed));
    (store.build().unwrap(), refusals)
}

/// Reserves all of the smallest store but what metadata needs, and so takes back all that is paused.
#[track_caller]
fn take_all_memory(store: &Store) {
    store.account().reserve(MIN_MEMORY - 48 * KIB).unwrap();
}

/// Runs `job` for each index on a thread of its own, all starting together.
fn at_once(threads: usize, job: impl Fn(usize) + Sync) {
    let start = Barrier::new(threads);
    std::thread::scope(|scope| {
        for index in 0..threads {
            let (start, job) = (&start, &job);
            scope.spawn(move || {
                start.wait();
                job(index);
            });
        }
    });
}
