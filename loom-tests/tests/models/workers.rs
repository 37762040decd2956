//! Handing a load to the store's threads, and its outcome back.
//!
//! Under loom a worker runs the jobs that are queued and returns, so each model queues its job first.

use forebay_loom_tests::harness::*;
use forebay_loom_tests::task::{finish, start};
use std::pin::pin;

#[test]
fn a_reply_wakes_the_latest_waker() {
    model_with_worker(|store, worker| {
        let chunk = spilled_chunk(store.account(), 1);
        let mut future = pin!(chunk.pin_async());
        start(future.as_mut());
        let worker = spawn(worker);
        assert_marked(&finish(future).unwrap(), 1);
        chunk.free();
        assert_eq!(store.account().used(), 0, "the worker holds the chunk past its reply");
        worker.join().unwrap();
    });
}

#[test]
fn a_reply_wakes_a_blocked_scan() {
    model_with_worker(|store, worker| {
        // At this limit a blob's chunks are `LEN` long, and a scan reads one of them ahead.
        let account = account_for(store, 16);
        let blobs = store.unnamed_dataset().account(&account).blobs().unwrap();
        let blob = blobs
            .get_or_compute(0, |writer| writer.extend_from_slice(&[[1; LEN], [2; LEN]].concat()));
        account.spill().unwrap();
        let mut scan = blob.unwrap().blocks().unwrap();
        assert_marked(&scan.next().unwrap().unwrap(), 1);
        blobs.free();
        let worker = spawn(worker);
        assert_marked(&scan.next().unwrap().unwrap(), 2);
        worker.join().unwrap();
        assert_eq!(store.stats().disk_bytes_read, 2 * LEN as u64);
    });
}

#[test]
fn a_dropped_future_strands_no_load() {
    shallow_model_with_worker(|store, worker| {
        let chunk = spilled_chunk(store.account(), 1);
        let mut future = Box::pin(chunk.pin_async());
        start(future.as_mut());
        let worker = spawn_ahead(worker);
        drop(future);
        assert_marked(&chunk.pin().unwrap(), 1);
        chunk.free();
        worker.join().unwrap();
        assert_eq!(store.stats().disk_bytes_read, LEN as u64);
    });
}

#[test]
fn free_during_an_abandoned_load() {
    model_with_worker(|store, worker| {
        let chunk = spilled_chunk(store.account(), 1);
        let mut future = Box::pin(chunk.pin_async());
        start(future.as_mut());
        let worker = spawn_ahead(worker);
        chunk.free();
        drop(future);
        worker.join().unwrap();
        // The next chunk gets the same pages and the same extent.
        assert_marked(&spilled_chunk(store.account(), 2).pin().unwrap(), 2);
    });
}
