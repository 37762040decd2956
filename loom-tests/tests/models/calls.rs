//! Blocking calls that are made for futures, and futures that wait for a computation.
//!
//! The store's worker is never started here. It is only what lets the store have call threads.

use forebay_loom_tests::harness::*;
use forebay_loom_tests::task;
use futures_lite::future::{pending, poll_once, zip};
use std::pin::pin;

#[test]
fn calls_wake_their_task_whichever_thread_takes_them() {
    shallow_model_with_worker(|store, _worker| {
        let account = store.account();
        assert_eq!(task::finish(pin!(zip(account.offload(|| 1), account.offload(|| 2)))), (1, 2));
    });
}

#[test]
fn a_push_that_is_dropped_behind_another_still_runs() {
    shallow_model_with_worker(|store, _worker| {
        // Each call takes one of loom's few threads, and finishing spares the one that a drop would take.
        let blobs = store.unnamed_dataset().blobs().unwrap();
        let mut writer = blobs.writer(0).unwrap().into_async();
        for bytes in [b"b", b"a"] {
            drop(task::finish(pin!(poll_once(writer.extend_from_slice(bytes)))));
        }
        let blob = task::finish(pin!(writer.finish())).unwrap();
        assert_eq!(*blob.blocks().unwrap().next().unwrap().unwrap(), *b"ba");
    });
}

#[test]
fn closing_waits_for_the_outcome_of_an_abandoned_call() {
    shallow_model_with_worker(|store, _worker| {
        let account = account_for(store, 1);
        let payer = account.clone();
        // The call may end before its poll, between that and the drop, or after both.
        let call = store.account().offload(move || payer.reserve(LEN).unwrap());
        let held = account.reserve(1).unwrap();
        drop(task::finish(pin!(poll_once(call))));
        // While something is held, closing cannot find the account empty before the call has run.
        let error = account.clone().close().unwrap_err();
        assert_eq!(error.kind(), forebay::ErrorKind::Leak);
        drop(held);
        assert_eq!(account.used(), 0, "the call's reservation outlasted the close");
    });
}

#[test]
fn a_task_that_waits_for_a_threads_computation_is_woken() {
    shallow_model(|store| {
        let blobs = store.unnamed_dataset().blobs().unwrap();
        let shared = blobs.clone();
        let other = spawn(move || shared.get_or_compute(0, |_| Ok(())).unwrap().version());
        let found = task::finish(pin!(blobs.get_or_compute_async(0, async |_| Ok(()))));
        assert_eq!((found.unwrap().version(), other.join().unwrap()), (1, 1));
    });
}

#[test]
fn a_dropped_computation_hands_over_to_a_waiting_task() {
    shallow_model(|store| {
        let blobs = store.unnamed_dataset().blobs().unwrap();
        let mut stuck = Box::pin(blobs.get_or_compute_async(0, async |_| pending().await));
        task::start(stuck.as_mut());
        let shared = blobs.clone();
        let waiter = spawn(move || {
            task::finish(pin!(shared.get_or_compute_async(0, async |_| Ok(())))).unwrap().version()
        });
        drop(stuck);
        assert_eq!(waiter.join().unwrap(), 1);
    });
}
