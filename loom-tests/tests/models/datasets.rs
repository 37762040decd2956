//! Publishing, computing and freeing partitions.

use forebay::{Blob, BlobWriter, Error, ErrorKind};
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
        writer.extend_from_slice(&[1; LEN]).unwrap();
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
                writer.extend_from_slice(&[1; LEN])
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
                writer.extend_from_slice(&[1; LEN])?;
                Err(Error::external("a planned fault"))
            })
        });
        let blob = blobs.get_or_compute(0, |writer| writer.extend_from_slice(&[2; LEN])).unwrap();
        match failing.join().unwrap() {
            Ok(found) => assert_eq!(found.version(), blob.version()),
            Err(error) => assert_eq!(error.kind(), ErrorKind::External),
        }
        assert_holds(&blob, 2);
    });
}

/// A dataset with one droppable partition, and the count of its rebuilds.
fn droppable(store: &forebay::Store) -> (forebay::Blobs, Arc<AtomicUsize>) {
    let rebuilds = Arc::new(AtomicUsize::new(0));
    let count = rebuilds.clone();
    let rebuild = move |_, writer: &mut BlobWriter| {
        count.fetch_add(1, Relaxed);
        writer.extend_from_slice(&[1; LEN])
    };
    let blobs = store.unnamed_dataset().droppable(1, rebuild).blobs().unwrap();
    blobs.get_or_compute(0, |writer| writer.extend_from_slice(&[1; LEN])).unwrap();
    (blobs, rebuilds)
}

#[test]
fn rebuild_against_free() {
    model(|store| {
        let (blobs, _) = droppable(store);
        store.account().spill().unwrap();
        let shared = blobs.clone();
        let reader = spawn(move || match shared.partition(0) {
            Ok(blob) => assert_holds(&blob, 1),
            Err(error) => assert_eq!(error.kind(), ErrorKind::Freed),
        });
        blobs.free();
        reader.join().unwrap();
        assert!(!blobs.contains(0), "a rebuild brought a freed partition back");
        assert_eq!(blobs.account().used(), 0);
    });
}

#[test]
fn two_readers_share_one_rebuild() {
    model(|store| {
        let (blobs, rebuilds) = droppable(store);
        store.account().spill().unwrap();
        let blob = blobs.partition(0).unwrap();
        let open = move || blob.blocks().unwrap().next().unwrap().unwrap();
        let other = spawn(open.clone());
        for block in [open(), other.join().unwrap()] {
            assert_marked(&block, 1);
        }
        assert_eq!(rebuilds.load(Relaxed), 1, "rebuilds");
    });
}

#[test]
fn rebuild_against_a_drop() {
    model(|store| {
        let (blobs, _) = droppable(store);
        let account = store.account().clone();
        account.spill().unwrap();
        let dropper = spawn(move || account.spill().unwrap());
        assert_holds(&blobs.partition(0).unwrap(), 1);
        dropper.join().unwrap();
    });
}

#[test]
fn a_scopes_end_against_a_write_within_it() {
    model(|store| {
        let job = store.scope("job").unwrap();
        let stage = Arc::new(job.child("stage").unwrap());
        let within = stage.clone();
        let writer = spawn(move || {
            within
                .dataset("model")
                .blobs()?
                .get_or_compute(0, |writer| writer.extend_from_slice(&[1; LEN]))
                .map(drop)
        });
        job.end();
        if let Err(error) = writer.join().unwrap() {
            assert_eq!(error.kind(), ErrorKind::Freed);
        }
        assert!(store.get("model").is_none(), "a dataset outlived its scope");
        assert_eq!(stage.account().used(), 0);
    });
}

/// The main thread computes 0, and later needs 1. The other computes 1, and for that needs 0. It may
/// not yet have woken from its wait for 0 when the main thread comes to wait for it.
#[test]
fn a_wait_that_is_over_is_no_part_of_a_cycle() {
    shallow_model(|store| {
        let blobs = store.unnamed_dataset().blobs().unwrap();
        let shared = blobs.clone();
        let other = spawn(move || {
            shared.get_or_compute(1, |_| shared.get_or_compute(0, |_| Ok(())).map(drop)).unwrap();
        });
        for index in [0, 1] {
            blobs.get_or_compute(index, |_| Ok(())).unwrap();
        }
        other.join().unwrap();
    });
}
