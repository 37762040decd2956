//! Publishing, computing and freeing partitions.

use forebay::{Blob, Error, ErrorKind};
use forebay_loom_tests::harness::*;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

fn assert_holds(blob: &Blob, mark: u8) {
    let pins: Vec<_> = blob.blocks().unwrap().collect();
    assert_eq!(pins.len(), 1);
    assert_marked(pins[0].as_ref().unwrap(), mark);
}

#[test]
fn publish_against_free() {
    model(|store| {
        let blobs = store.blobs("model").unwrap();
        let mut writer = blobs.writer(0).unwrap();
        writer.append(&[1; LEN]).unwrap();
        let publisher = spawn(move || writer.finish());
        blobs.free();
        match publisher.join().unwrap() {
            Ok(blob) => assert_holds(&blob, 1),
            Err(error) => assert_eq!(error.kind(), ErrorKind::Freed),
        }
        assert!(!blobs.contains(0), "a freed dataset has a partition");
        assert_eq!(blobs.account().used(), 0);
    });
}

#[test]
fn two_callers_that_miss_share_one_computation() {
    model(|store| {
        let blobs = store.unnamed_dataset().blobs().unwrap();
        let computations = Arc::new(AtomicUsize::new(0));
        let count = computations.clone();
        let get = move || {
            blobs.get_or_compute(0, |writer| {
                count.fetch_add(1, Relaxed);
                writer.append(&[1; LEN])
            })
        };
        let other = spawn(get.clone());
        for blob in [get(), other.join().unwrap()] {
            assert_holds(&blob.unwrap(), 1);
        }
        assert_eq!(computations.load(Relaxed), 1, "computations");
    });
}

#[test]
fn a_failed_computation_wakes_the_next_caller() {
    model(|store| {
        let blobs = store.unnamed_dataset().blobs().unwrap();
        let shared = blobs.clone();
        let failing = spawn(move || {
            shared.get_or_compute(0, |writer| {
                writer.append(&[1; LEN])?;
                Err(Error::external("a planned fault"))
            })
        });
        let blob = blobs.get_or_compute(0, |writer| writer.append(&[2; LEN])).unwrap();
        match failing.join().unwrap() {
            Ok(found) => assert_eq!(found.version(), blob.version()),
            Err(error) => assert_eq!(error.kind(), ErrorKind::External),
        }
        assert_holds(&blob, 2);
    });
}
