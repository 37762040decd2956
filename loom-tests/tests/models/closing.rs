//! Closing an account while the store's own work still holds what was freed.

use forebay_loom_tests::harness::*;
use forebay_loom_tests::task::start;

#[test]
fn close_against_an_eviction() {
    model(|store| {
        let query = account_for(store, 1);
        let chunk = chunk(&query, 1);
        let root = store.account().clone();
        let evictor = spawn(move || root.spill().unwrap());
        chunk.free();
        query.close().unwrap();
        evictor.join().unwrap();
    });
}

#[test]
fn close_against_an_abandoned_load() {
    shallow_model_with_worker(|store, worker| {
        let query = account_for(store, 1);
        let chunk = spilled_chunk(&query, 1);
        let mut future = Box::pin(chunk.pin_async());
        start(future.as_mut());
        let worker = spawn_ahead(worker);
        chunk.free();
        drop(future);
        query.close().unwrap();
        worker.join().unwrap();
    });
}

#[test]
fn close_against_a_snapshot() {
    shallow_model(|store| {
        let query = account_for(store, 1);
        let blobs = store.unnamed_dataset().account(&query).blobs().unwrap();
        let watched = store.clone();
        let monitor = spawn_ahead(move || watched.snapshot());
        // A step on the dataset's lock, which loom tries in the middle of the snapshot too.
        assert!(!blobs.contains(0));
        drop(blobs);
        query.close().unwrap();
        monitor.join().unwrap();
    });
}
