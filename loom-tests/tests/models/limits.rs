//! Allocating at a limit: no refusal while room can be made, and no wait without an end.

use forebay::ErrorKind;
use forebay_loom_tests::harness::*;

#[test]
fn allocation_against_a_free() {
    model(|store| {
        let account = account_for(store, 1);
        let old = chunk(&account, 1);
        let owner = spawn(move || old.free());
        assert_marked(&chunk(&account, 2).pin().unwrap(), 2);
        owner.join().unwrap();
        assert!(account.peak() <= account.limit());
    });
}

#[test]
fn allocation_against_a_write() {
    model(|store| {
        let account = account_for(store, 1);
        let (old, shared) = (chunk(&account, 1), account.clone());
        let writer = spawn(move || shared.spill().unwrap());
        let reservation = account.reserve(LEN).unwrap();
        writer.join().unwrap();
        drop(reservation);
        assert_eq!(store.stats().disk_bytes_written, LEN as u64);
        assert_marked(&old.pin().unwrap(), 1);
    });
}

/// An account with a limit walks past its hot chunks twice, and a pin may go in between.
#[test]
fn allocation_against_an_unpin() {
    model(|store| {
        let account = account_for(store, 1);
        let chunk = spilled_chunk(&account, 1);
        let pin = chunk.pin().unwrap();
        let reader = spawn(move || assert_marked(&pin, 1));
        match account.reserve(LEN) {
            Ok(_) => assert!(!chunk.is_resident()),
            Err(refusal) => assert_eq!(refusal.kind(), ErrorKind::OutOfMemory),
        }
        reader.join().unwrap();
        assert_marked(&chunk.pin().unwrap(), 1);
    });
}
