//! A failure is clear, lasts, and gives everything back.

use crate::support::group_states::{Digest, Rows, Trace, builder};
use crate::support::{assert_nothing_held, eventually, small};
use forebay::buffer::RecordGrouper;
use forebay::{Error, ErrorKind, KIB, MIB, Store};
use std::panic::{AssertUnwindSafe, catch_unwind};

/// Pushes distinct keys of 200 bytes.
fn fill<S: Trace>(grouper: &mut RecordGrouper<S>, rows: usize) -> Result<(), Error> {
    (0..rows).try_for_each(|row| grouper.push(&row.to_le_bytes().repeat(25), |s| s.update(row)))
}

#[track_caller]
fn assert_poisoned<S: Trace>(store: &Store, mut grouper: RecordGrouper<S>, kind: ErrorKind) {
    let stats = || store.stats();
    eventually("blocks are freed", || (stats().chunks, stats().disk_bytes) == (0, 0));
    assert_eq!(fill(&mut grouper, 1).unwrap_err().kind(), kind);
    assert_eq!(grouper.finish().unwrap_err().kind(), kind);
    assert_nothing_held(store);
}

#[test]
fn a_budget_below_the_minimum_is_refused() {
    let store = small(0).build().unwrap();
    let query = store.account().child("query").limit(100 * KIB).open().unwrap();
    let error = builder::<Digest>(&query).records().unwrap_err();
    assert_eq!(error.kind(), ErrorKind::TooLarge);
    assert!(error.to_string().contains("needs a minimum of"), "{error}");
    let error = builder::<Digest>(&query).largest_group(usize::MAX).records().unwrap_err();
    assert_eq!(error.kind(), ErrorKind::InvalidInput);
}

#[test]
fn a_key_that_is_too_large_names_the_setting() {
    let store = small(0).build().unwrap();
    let mut grouper = builder::<Digest>(store.account()).records().unwrap();
    fill(&mut grouper, 30_000).unwrap();
    let error = grouper.push(&vec![0; 8 * MIB], |_| {}).unwrap_err();
    assert!(error.to_string().contains("largest_group"), "{error}");
    assert_poisoned(&store, grouper, ErrorKind::TooLarge);
}

#[test]
fn a_state_that_grows_too_large_fails() {
    let store = small(0).build().unwrap();
    let mut grouper = builder::<Rows>(store.account()).records().unwrap();
    assert!((0..MIB).any(|row| grouper.push(b"", |state| state.update(row)).is_err()));
    assert_poisoned(&store, grouper, ErrorKind::TooLarge);
}

#[test]
fn a_full_disk_fails() {
    let store = small(1).disk_quota(MIB as u64).build().unwrap();
    let mut grouper = builder::<Digest>(store.account()).compress(false).records().unwrap();
    assert_eq!(fill(&mut grouper, 100_000).unwrap_err().kind(), ErrorKind::DiskFull);
    assert_poisoned(&store, grouper, ErrorKind::DiskFull);
}

#[test]
fn an_abort_gives_its_reason() {
    let store = small(0).build().unwrap();
    let query = store.account().child("query").open().unwrap();
    let mut grouper = builder::<Digest>(&query).records().unwrap();
    query.abort("the user left");
    let error = fill(&mut grouper, 30_000).unwrap_err();
    assert!(error.to_string().contains("the user left"), "{error}");
    assert_poisoned(&store, grouper, ErrorKind::Aborted);
}

#[test]
fn a_panic_in_an_update_frees_everything() {
    let store = small(1).build().unwrap();
    let mut grouper = builder::<Rows>(store.account()).records().unwrap();
    fill(&mut grouper, 30_000).unwrap();
    catch_unwind(AssertUnwindSafe(|| grouper.push(b"key", |_| panic!("update")))).unwrap_err();
    assert_poisoned(&store, grouper, ErrorKind::External);
}

#[test]
fn a_panic_in_a_merge_frees_everything() {
    let store = small(1).build().unwrap();
    let merge = |_: &mut Digest, _| panic!("merge");
    let mut grouper = RecordGrouper::builder(store.account(), merge).records().unwrap();
    (0..2).for_each(|_| fill(&mut grouper, 30_000).unwrap());
    let mut groups = grouper.finish().unwrap();
    catch_unwind(AssertUnwindSafe(|| groups.next_group().is_ok())).unwrap_err();
    assert_eq!(groups.next_group().unwrap_err().kind(), ErrorKind::External);
    assert_nothing_held(&store);
}
