//! Scopes and tickets: how long data lives, and who may name it.

use crate::support::disk::FakeDisk;
use crate::support::{assert_nothing_held, noise, put, read, small};
use forebay::{Blob, BlobWriter, Blobs, ErrorKind, MIB, Store, Ticket};
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::{Arc, OnceLock};

#[test]
fn a_scope_frees_what_was_made_in_it_even_in_a_panic() {
    for panics in [false, true] {
        let store = small(0).build().unwrap();
        let mut escaped = None;
        let outcome = catch_unwind(AssertUnwindSafe(|| {
            let scope = store.scope("job").unwrap();
            put(&scope.dataset("named").blobs().unwrap(), 0, &noise(0, 5 * MIB)).unwrap();
            put(escaped.insert(scope.unnamed_dataset().blobs().unwrap()), 0, b"x").unwrap();
            assert!(scope.account().used() > MIB && store.get("named").is_some() && !panics);
        }));
        assert_eq!(outcome.is_err(), panics);
        assert!(store.get("named").is_none() && escaped.unwrap().is_freed());
        assert_nothing_held(&store);
    }
}

#[test]
fn a_scope_ends_those_within_it_and_no_others() {
    let store = small(0).build().unwrap();
    let outside = store.blobs("outside").unwrap();
    let job = store.scope("job").unwrap();
    let stage = job.child("stage").unwrap();
    let (of_job, of_stage) =
        (job.dataset("a").blobs().unwrap(), stage.dataset("b").blobs().unwrap());
    for _ in 0..100 {
        job.child("iteration").unwrap().dataset("outside").existing_ok().blobs().unwrap();
    }
    assert_eq!(of_stage.account().path(), "job/stage/b");
    assert!(!of_job.is_freed() && !outside.is_freed());

    job.end();
    assert!(of_job.is_freed() && of_stage.is_freed() && !outside.is_freed());
    assert_eq!(stage.dataset("late").blobs().unwrap_err().to_string(), "scope job/stage has ended");
    assert!(store.get("late").is_none() && stage.child("late").is_err());
}

#[test]
fn a_ticket_resolves_on_its_owner_and_keeps_nothing_alive() {
    let store = small(0).executor("worker-1").build().unwrap();
    let blobs = store.unnamed_dataset().bound().blobs().unwrap();
    let ticket = Ticket::from_bytes(&put(&blobs, 3, b"here").unwrap().ticket().to_bytes()).unwrap();
    assert_eq!(
        (ticket.owner(), ticket.index(), ticket.bytes(), ticket.is_bound()),
        (store.executor(), 3, 4, true)
    );
    assert_eq!(read(&Blob::try_from(store.resolve(&ticket).unwrap()).unwrap()).unwrap(), b"here");
    drop(blobs);
    assert_eq!(store.resolve(&ticket).unwrap_err().kind(), ErrorKind::Freed);
    assert_nothing_held(&store);
}

#[test]
fn another_executor_a_restart_and_a_free_are_three_errors() {
    // All three have a partition with the same dataset id, index and version.
    let [owner, other, restarted] = ["worker-1", "worker-2", "worker-1"].map(|name| {
        let store = small(0).executor(name).build().unwrap();
        let blobs = store.blobs("same").unwrap();
        let ticket = put(&blobs, 0, name.as_bytes()).unwrap().ticket();
        (store, blobs, ticket)
    });
    let (store, blobs, ticket) = owner;
    let foreign = other.0.resolve(&ticket).unwrap_err();
    assert_eq!(foreign.kind(), ErrorKind::WrongExecutor);
    assert!(
        foreign
            .to_string()
            .contains("on executor \"worker-1\" cannot be read on executor \"worker-2\"")
    );
    assert_eq!(restarted.0.resolve(&ticket).unwrap_err().kind(), ErrorKind::Restarted);

    blobs.free_partition(0);
    assert_eq!(store.resolve(&ticket).unwrap_err().kind(), ErrorKind::Freed);
    put(&blobs, 0, b"a later one").unwrap();
    assert_eq!(store.resolve(&ticket).unwrap_err().kind(), ErrorKind::Freed);
}

#[test]
fn the_bytes_of_a_ticket_are_fixed_and_damaged_ones_are_refused() {
    let bytes = b"\x01\x02w1\xfd\x08\x07\x06\x05\x04\x03\x02\x01\x07\x03\x09\xfb\x00\x10\x01";
    let ticket = Ticket::from_bytes(bytes).unwrap();
    assert_eq!(ticket.owner(), &forebay::Executor::new("w1", 0x0102_0304_0506_0708));
    assert_eq!(
        (ticket.dataset_id(), ticket.index(), ticket.version(), ticket.bytes(), ticket.is_bound()),
        (7, 3, 9, 4096, true)
    );
    assert_eq!(ticket.to_bytes(), bytes);

    assert_eq!(Ticket::from_bytes(b"\x02").unwrap_err().kind(), ErrorKind::InvalidInput);

    let endless_name = b"\x01\xfd\xff\xff\xff\xff\xff\xff\xff\x0f";
    let others = [&endless_name[..], &[&bytes[..], b"!"].concat()];
    for damaged in (0..bytes.len()).map(|cut| &bytes[..cut]).chain(others) {
        assert_eq!(Ticket::from_bytes(damaged).unwrap_err().kind(), ErrorKind::Corrupt);
    }
}

/// Drops the store after `use_store`, and checks that its spill file goes with it.
fn assert_store_is_freed_after(use_store: impl FnOnce(&Store)) {
    let disk = FakeDisk::default();
    let store = small(0).spill_file(disk.clone()).build().unwrap();
    use_store(&store);
    drop(store);
    assert_eq!(Arc::strong_count(&disk.bytes), 1, "the spill file is still open");
}

#[test]
fn a_rebuild_function_may_keep_accounts_and_datasets_even_its_own() {
    assert_store_is_freed_after(|store| {
        let account = store.account().clone();
        let source = store.blobs("source").unwrap();
        put(&source, 0, b"rows").unwrap();
        let itself = Arc::new(OnceLock::<Blobs>::new());
        let seen_by_rebuild = itself.clone();
        let rebuild = move |index, writer: &mut BlobWriter| {
            let _scratch = account.reserve(100)?;
            assert!(seen_by_rebuild.get().unwrap().contains(index));
            writer.extend_from_slice(&read(&source.partition(index)?)?)
        };
        let copy = store.dataset("copy").droppable(1, rebuild).blobs().unwrap();
        itself.set(copy.clone()).unwrap();
        let blob = put(&copy, 0, b"rows").unwrap();
        store.account().spill().unwrap();
        assert_eq!(read(&blob).unwrap(), b"rows");
    });
}

#[test]
fn a_rebuild_function_reaches_its_store_through_a_weak_handle() {
    let mut kept = None;
    assert_store_is_freed_after(|store| {
        put(&store.blobs("source").unwrap(), 0, b"rows").unwrap();
        let weak = store.downgrade();
        kept = Some(weak.clone());
        let rebuild = move |index, writer: &mut BlobWriter| {
            let source = Blobs::try_from(weak.upgrade()?.get("source").unwrap())?;
            writer.extend_from_slice(&read(&source.partition(index)?)?)
        };
        let copy = store.dataset("copy").droppable(1, rebuild).blobs().unwrap();
        let blob = put(&copy, 0, b"rows").unwrap();
        store.account().spill().unwrap();
        assert!(blob.is_dropped());
        assert_eq!(read(&blob).unwrap(), b"rows");
    });
    assert_eq!(kept.unwrap().upgrade().unwrap_err().kind(), ErrorKind::Freed);
}
