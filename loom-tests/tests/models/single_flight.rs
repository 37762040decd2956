//! The guard that lets one thread run a piece of work while others wait.
//!
//! These models wake a waiter while the work is still running: the work joins the waiter before it
//! ends, so a lost wake-up is a deadlock. The models in `datasets` and `changes` cover the same
//! guard's exclusion, its wake-up when work ends or fails, and its detection of cycles.

use forebay::ErrorKind;
use forebay_loom_tests::harness::*;

#[test]
fn a_publish_wakes_those_who_wait_for_a_computation() {
    shallow_model(|store| {
        let blobs = store.unnamed_dataset().blobs().unwrap();
        let shared = blobs.clone();
        let computed = blobs.get_or_compute(0, |_| {
            let waiter = spawn(move || shared.get_or_compute(0, |_| panic!("computed twice")));
            let written = blobs.writer(0)?.finish()?;
            assert_eq!(waiter.join().unwrap()?.version(), written.version());
            Ok(())
        });
        assert_eq!(
            computed.unwrap().version(),
            1,
            "the computation replaced the written partition"
        );
    });
}

#[test]
fn a_free_wakes_those_who_wait_for_a_computation() {
    shallow_model(|store| {
        let blobs = store.unnamed_dataset().blobs().unwrap();
        let shared = blobs.clone();
        let computed = blobs.get_or_compute(0, |_| {
            let waiter = spawn(move || shared.get_or_compute(0, |_| panic!("computed twice")));
            blobs.free();
            assert_eq!(waiter.join().unwrap().unwrap_err().kind(), ErrorKind::Freed);
            Ok(())
        });
        assert_eq!(computed.unwrap_err().kind(), ErrorKind::Freed);
    });
}
