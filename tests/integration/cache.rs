//! Datasets and partitions, on raw bytes.

use crate::support::{assert_nothing_held, noise, put, read, run_together, small};
use forebay::{Blobs, Error, ErrorKind, KIB, MIB};
use futures_lite::{StreamExt, future::block_on};
use std::io::{Read, Write};
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, Barrier};

#[test]
fn bytes_come_back_however_they_were_cut() {
    for (seed, len) in [0, 1, 256 * KIB, 256 * KIB + 1, 11 * MIB].into_iter().enumerate() {
        let mut rng = fastrand::Rng::with_seed(seed as u64);
        let store = small(seed % 3).build().unwrap();
        let (blobs, bytes) = (store.blobs("bytes").unwrap(), noise(seed, len));
        let (mut writer, mut rest) = (blobs.writer(0).unwrap(), &bytes[..]);
        while !rest.is_empty() {
            let most = 1 << rng.u32(..21);
            let (now, later) = rest.split_at(rng.usize(..=most).min(rest.len()));
            writer.write_all(now).unwrap();
            rest = later;
        }
        let blob = writer.finish().unwrap();
        assert_eq!(blob.rows(), len as u64);

        let mut by_reader = Vec::new();
        blob.reader().unwrap().read_to_end(&mut by_reader).unwrap();
        let by_stream: Vec<_> = block_on(
            blob.blocks().unwrap().into_stream().map(|pin| pin.unwrap().to_vec()).collect(),
        );
        assert!(by_reader == bytes && by_stream.concat() == bytes, "seed {seed}");
        drop(blob);
        blobs.free();
        assert_nothing_held(&store);
    }
}

#[test]
fn datasets_are_listed_looked_up_and_freed_by_name() {
    let store = small(0).build().unwrap();
    let first = store.blobs("b").unwrap();
    put(&store.blobs("a").unwrap(), 4, b"kept without a handle").unwrap();
    assert_eq!(
        store.datasets().iter().map(|dataset| dataset.name().unwrap()).collect::<Vec<_>>(),
        ["a", "b"]
    );
    let a = Blobs::try_from(store.get("a").unwrap()).unwrap();
    assert_eq!(read(&a.partition(4).unwrap()).unwrap(), b"kept without a handle");
    assert_eq!(a.partition(5).unwrap_err().to_string(), "dataset \"a\" has no partition 5");

    assert_eq!(store.blobs("b").unwrap_err().kind(), ErrorKind::AlreadyExists);
    assert_eq!(store.dataset("b").existing_ok().blobs().unwrap().id(), first.id());
    first.free();
    assert!(store.get("b").is_none());
    assert_eq!(first.writer(0).err().unwrap().kind(), ErrorKind::Freed);
    let second = store.blobs("b").unwrap();
    first.free();
    assert!(second.id() > a.id() && store.get("b").is_some());

    drop(store);
    assert!(a.is_freed());
}

#[test]
fn an_unnamed_dataset_goes_with_its_last_handle() {
    let store = small(0).build().unwrap();
    put(&store.unnamed_dataset().blobs().unwrap(), 0, &noise(0, 6 * MIB)).unwrap();
    assert_nothing_held(&store);
}

#[test]
fn another_stores_account_is_refused() {
    let (ours, theirs) = (small(0).build().unwrap(), small(0).build().unwrap());
    assert_eq!(
        ours.dataset("x").account(theirs.account()).blobs().unwrap_err().kind(),
        ErrorKind::ForeignHandle
    );
}

#[test]
fn a_dropped_or_panicking_writer_leaves_nothing() {
    let store = small(0).build().unwrap();
    let blobs = store.blobs("half").unwrap();
    let empty = store.stats().used;
    for panics in [false, true] {
        let outcome = catch_unwind(AssertUnwindSafe(|| {
            let mut writer = blobs.writer(0).unwrap();
            writer.extend_from_slice(&noise(0, 6 * MIB + 1)).unwrap();
            assert!(!blobs.contains(0) && !panics);
        }));
        assert_eq!(outcome.is_err(), panics);
        assert!(blobs.partitions().is_empty());
        assert_eq!((store.stats().used, store.stats().disk_bytes), (empty, 0));
    }
}

#[test]
fn a_reader_keeps_its_version_through_a_replace_and_a_free() {
    let store = small(2).build().unwrap();
    let blobs = store.blobs("versions").unwrap();
    let old = put(&blobs, 0, &noise(1, 5 * MIB)).unwrap();
    let mut reader = old.reader().unwrap();
    let new = put(&blobs, 0, &noise(2, MIB)).unwrap();
    assert!(new.version() > old.version());
    assert_eq!(blobs.size().rows, MIB as u64);
    drop((old, new));
    assert!(blobs.free_partition(0) && !blobs.free_partition(0));
    blobs.free();

    let mut bytes = Vec::new();
    reader.read_to_end(&mut bytes).unwrap();
    assert!(bytes == noise(1, 5 * MIB));
    assert_nothing_held(&store);
}

#[test]
fn finishing_into_a_freed_dataset_fails_and_leaves_nothing() {
    let store = small(0).build().unwrap();
    let blobs = store.blobs("gone").unwrap();
    let mut writer = blobs.writer(0).unwrap();
    writer.extend_from_slice(&noise(0, MIB)).unwrap();
    blobs.free();
    assert_eq!(writer.finish().unwrap_err().kind(), ErrorKind::Freed);
    assert_nothing_held(&store);
}

#[test]
fn one_caller_computes_and_a_failure_or_panic_passes_the_turn_on() {
    let store = small(0).build().unwrap();
    let blobs = store.blobs("computed").unwrap();
    let (attempts, start) = (AtomicUsize::new(0), Barrier::new(8));
    let get = || {
        start.wait();
        blobs.get_or_compute(0, |writer| {
            writer.extend_from_slice(b"value")?;
            match attempts.fetch_add(1, Relaxed) {
                0 => Err(Error::external("the source is down")),
                1 => panic!("the source is worse"),
                _ => Ok(()),
            }
        })
    };
    let outcomes: Vec<_> = std::thread::scope(|scope| {
        [(); 8].map(|()| scope.spawn(get)).map(|thread| thread.join()).into()
    });
    let values: Vec<_> =
        outcomes.into_iter().flatten().flatten().map(|blob| read(&blob).unwrap()).collect();
    assert_eq!((attempts.into_inner(), values), (3, vec![b"value".to_vec(); 6]));
}

#[test]
fn a_computation_that_needs_itself_is_an_error_and_no_hang() {
    let store = small(0).build().unwrap();
    let blobs = store.blobs("loop").unwrap();
    let outcome = blobs.get_or_compute(0, |_| blobs.get_or_compute(0, |_| Ok(())).map(drop));
    assert_eq!(outcome.unwrap_err().kind(), ErrorKind::InvalidInput);
}

#[test]
fn size_counts_memory_and_disk_once() {
    let store = small(0).build().unwrap();
    let blobs = store.blobs("sized").unwrap();
    let blob = put(&blobs, 0, &noise(0, 10 * MIB)).unwrap();
    read(&blob).unwrap();
    let size = blobs.size();
    assert_eq!(size.memory_bytes, store.stats().used as u64);
    assert!((10 * MIB..10 * MIB + 32 * KIB).contains(&(size.cached_bytes as usize)), "{size:?}");
}

#[test]
fn spilled_data_costs_little_enough_to_cache_250_times_the_budget() {
    let store = small(0).build().unwrap();
    let blobs = store.blobs("spilled").unwrap();
    put(&blobs, 0, &noise(0, 32 * MIB)).unwrap();
    store.account().spill().unwrap();
    assert!(store.stats().used * 250 < 32 * MIB / 2, "{:?}", store.stats());
}

#[test]
fn a_scan_gives_up_its_read_ahead_before_it_fails() {
    let store = small(2).build().unwrap();
    let blob = put(&store.blobs("tight").unwrap(), 0, &noise(0, 3 * MIB)).unwrap();
    let _most = store.account().reserve(4 * MIB - 300 * KIB).unwrap();
    for _ in 0..20 {
        assert!(read(&blob).unwrap() == noise(0, 3 * MIB));
    }
}

#[test]
fn next_writers_that_race_never_replace_a_partition() {
    let store = small(1).build().unwrap();
    let blobs = store.blobs("log").unwrap();
    blobs.get_or_compute(4, |writer| writer.extend_from_slice(&[0])).unwrap();
    let all_written = Barrier::new(8);
    let append = |byte| {
        let mut writer = blobs.next_writer().unwrap();
        writer.extend_from_slice(&[byte]).unwrap();
        all_written.wait();
        writer.finish().unwrap();
    };
    std::thread::scope(|scope| (1..=8).for_each(|byte| drop(scope.spawn(move || append(byte)))));

    let first_byte = |index| blobs.partition(index).unwrap().blocks().unwrap().next().unwrap();
    let mut bytes: Vec<_> = (4..=12).map(|index| first_byte(index).unwrap()[0]).collect();
    bytes.sort_unstable();
    assert_eq!(bytes, Vec::from_iter(0..=8));
}

#[test]
fn a_next_writer_is_refused_where_no_index_would_do() {
    let store = small(1).build().unwrap();
    let full = store.blobs("full").unwrap();
    full.writer(usize::MAX).unwrap().finish().unwrap();
    assert_eq!(full.next_writer().unwrap().finish().unwrap_err().kind(), ErrorKind::TooLarge);

    let rebuild = |_, writer: &mut forebay::BlobWriter| writer.extend_from_slice(b"again");
    let rebuilt = store.dataset("rebuilt").rebuild(rebuild).blobs().unwrap();
    assert_eq!(rebuilt.next_writer().err().unwrap().kind(), ErrorKind::InvalidInput);
}

#[test]
fn computations_that_need_each_other_fail_instead_of_deadlocking() {
    let store = small(0).build().unwrap();
    let blobs = store.blobs("circular").unwrap();
    let both_computing = Arc::new(Barrier::new(2));
    let outcomes = run_together([0, 1].map(|index| {
        let blobs = blobs.clone();
        let both_computing = both_computing.clone();
        move || {
            blobs.get_or_compute(index, |_| {
                both_computing.wait();
                blobs.get_or_compute(1 - index, |_| Ok(())).map(drop)
            })
        }
    }));
    let failures: Vec<_> = outcomes.into_iter().filter_map(Result::err).collect();
    assert!(matches!(&failures[..], [only] if only.kind() == ErrorKind::Deadlock), "{failures:?}");
}

#[test]
fn a_computation_does_not_replace_a_partition_that_was_written_meanwhile() {
    let store = small(0).build().unwrap();
    let blobs = store.blobs("raced").unwrap();
    let found = blobs.get_or_compute(0, |writer| {
        put(&blobs, 0, b"written")?;
        writer.extend_from_slice(b"computed")
    });
    assert_eq!(read(&found.unwrap()).unwrap(), b"written");
    assert_eq!(read(&blobs.partition(0).unwrap()).unwrap(), b"written");
}
