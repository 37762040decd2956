//! One chunk's state machine, against pins, eviction, writes, loads and frees.

use forebay::ErrorKind;
use forebay_loom_tests::file::MemoryFile;
use forebay_loom_tests::harness::*;
use forebay_loom_tests::task::finish;
use std::{pin::pin, sync::Arc};

#[test]
fn pin_against_evict() {
    model(|store| {
        let account = store.account().clone();
        let chunk = spilled_chunk(&account, 1);
        // Resident with a disk copy, so only a pin stands in the evictor's way.
        drop(chunk.pin().unwrap());
        let evictor = spawn(move || account.spill().unwrap());
        assert_marked(&chunk.pin().unwrap(), 1);
        evictor.join().unwrap();
    });
}

#[test]
fn free_against_pin() {
    model(|store| {
        let chunk = chunk(store.account(), 1);
        let pin = chunk.pin().unwrap();
        let readers = [pin.clone(), pin].map(|pin| spawn(move || assert_marked(&pin, 1)));
        chunk.free();
        readers.into_iter().for_each(|reader| reader.join().unwrap());
    });
}

#[test]
fn two_readers_that_miss_share_one_read() {
    model(|store| {
        let chunk = Arc::new(spilled_chunk(store.account(), 1));
        let shared = chunk.clone();
        let other = spawn(move || assert_marked(&shared.pin().unwrap(), 1));
        assert_marked(&chunk.pin().unwrap(), 1);
        other.join().unwrap();
        assert_eq!(store.stats().disk_bytes_read, LEN as u64);
    });
}

#[test]
fn a_failed_load_passes_to_the_next_reader() {
    model_on(
        || MemoryFile::failing_reads(1),
        |store| {
            let chunk = Arc::new(spilled_chunk(store.account(), 1));
            let read = move || chunk.pin().map(|pin| assert_marked(&pin, 1));
            let other = spawn(read.clone());
            let outcomes = [read(), other.join().unwrap()];
            let failures: Vec<_> = outcomes.into_iter().filter_map(Result::err).collect();
            assert!(matches!(&failures[..], [only] if only.kind() == ErrorKind::Io));
        },
    );
}

#[test]
fn free_during_a_write() {
    model(|store| {
        let account = store.account().clone();
        let (freed, kept) = (chunk(&account, 1), chunk(&account, 2));
        let writer = spawn(move || account.spill().unwrap());
        freed.free();
        writer.join().unwrap();
        assert_eq!(store.stats().disk_bytes, LEN as u64);
        assert_marked(&kept.pin().unwrap(), 2);
    });
}

#[test]
fn free_during_a_load() {
    model(|store| {
        let chunk = spilled_chunk(store.account(), 1);
        let future = chunk.pin_async();
        let loader = spawn(move || assert_marked(&finish(pin!(future)).unwrap(), 1));
        chunk.free();
        loader.join().unwrap();
    });
}
