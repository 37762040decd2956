//! A sorter that was admitted finishes, and one that fails gives everything back.

use super::records::{assert_next, assert_rest, in_order, push_all, records};
use crate::support::{self, assert_nothing_held, small};
use fastrand::Rng;
use forebay::buffer::RecordSorter;
use forebay::{Account, ErrorKind, KIB, MIB, Reservation};

/// Takes every byte that can be had without waiting, which also asks holders for theirs.
fn rival(account: &Account) -> Reservation {
    let mut held = account.reserve(0).unwrap();
    for step in [256 * KIB, 4 * KIB, 1] {
        while held.try_grow(step).is_ok() {}
    }
    held
}

#[test]
fn five_thousand_runs_merge_with_few_descriptors_and_room_for_eight_readers() {
    support::alone(|| {
        let limit = format!("prlimit --pid {} --nofile=64", std::process::id());
        let lowered = std::process::Command::new("sh").args(["-c", &limit]).status().unwrap();
        assert!(lowered.success() || !cfg!(target_os = "linux"));
        let store = small(0).build().unwrap();
        let query = store.account().child("query").limit(MIB).open().unwrap();
        let input = records(&mut Rng::with_seed(1), 3 * 5000, 20);
        let mut sorter = RecordSorter::new(&query).unwrap();
        for run in input.chunks(3) {
            push_all(&mut sorter, run);
            sorter.spill().unwrap();
        }
        query.spill().unwrap();
        assert_rest(sorter.finish().unwrap(), &in_order(input));
        assert!(query.peak() <= MIB);
        assert_nothing_held(&store);
    });
}

#[test]
fn a_full_budget_that_is_lowered_and_then_taken_by_a_rival_still_spills() {
    for compress in [false, true] {
        let store = small(1).memory(8 * MIB).build().unwrap();
        let query = store.account().child("query").limit(6 * MIB).open().unwrap();
        let input = records(&mut Rng::with_seed(2), 30_000, 500);
        let mut sorter = RecordSorter::builder(&query).compress(compress).records().unwrap();
        push_all(&mut sorter, &input[..8000]);
        let _first = rival(&query);
        query.set_limit(MIB);
        push_all(&mut sorter, &input[8000..9000]);
        let _second = rival(store.account());
        push_all(&mut sorter, &input[9000..]);
        assert_rest(sorter.finish().unwrap(), &in_order(input));
    }
}

#[test]
fn memory_comes_back_on_request_while_pushing_and_while_reading() {
    let store = small(0).memory(16 * MIB).build().unwrap();
    let input = records(&mut Rng::with_seed(3), 16_000, 1000);
    let mut sorter = RecordSorter::new(store.account()).unwrap();
    let revocations = sorter.revocations();
    push_all(&mut sorter, &input[..8000]);
    assert!(store.account().reserve(10 * MIB).is_err() && revocations.is_requested());
    sorter.answer_revocation().unwrap();
    drop(store.account().reserve(10 * MIB).unwrap());

    push_all(&mut sorter, &input[8000..]);
    let (mut sorted, expected) = (sorter.finish().unwrap(), in_order(input));
    assert_next(&mut sorted, &expected[..100]);
    assert!(store.account().reserve(10 * MIB).is_err() && revocations.is_requested());
    sorted.answer_revocation().unwrap();
    let _held = store.account().reserve(10 * MIB).unwrap();
    assert_rest(sorted, &expected[100..]);
}

#[test]
fn a_budget_below_the_minimum_is_refused_with_the_minimum() {
    let store = small(0).build().unwrap();
    let query = store.account().child("query").limit(100 * KIB).open().unwrap();
    let error = RecordSorter::new(&query).unwrap_err();
    assert!(error.to_string().contains("sort needs a minimum of "), "{error}");
    assert_nothing_held(&store);
}

#[test]
fn a_failure_frees_everything_and_is_repeated() {
    let input = records(&mut Rng::with_seed(4), 12_000, 1000);
    for kind in [ErrorKind::DiskFull, ErrorKind::TooLarge, ErrorKind::Aborted] {
        let store = small(1).disk_quota(4 * MIB as u64).build().unwrap();
        let query = store.account().child("query").open().unwrap();
        let mut sorter = RecordSorter::new(&query).unwrap();
        push_all(&mut sorter, &input[..3500]);
        if kind == ErrorKind::Aborted {
            query.abort("cancelled");
        }
        let error = match kind {
            ErrorKind::TooLarge => sorter.push(b"", &vec![0; MIB]),
            _ => input.iter().try_for_each(|(key, value)| sorter.push(key, value)),
        };
        assert_eq!(error.unwrap_err().kind(), kind);
        assert_nothing_held(&store);
        assert_eq!(sorter.push(b"", b"").unwrap_err().kind(), kind);
        assert_eq!(sorter.finish().unwrap_err().kind(), kind);
    }
}

#[test]
fn stopping_early_frees_everything() {
    let store = small(2).build().unwrap();
    let mut sorter = RecordSorter::new(store.account()).unwrap();
    push_all(&mut sorter, &records(&mut Rng::with_seed(5), 10_000, 1000));
    let mut sorted = sorter.finish().unwrap();
    assert!(sorted.next_record().unwrap().is_some() && store.stats().disk_bytes > 0);
    drop(sorted);
    assert_nothing_held(&store);
}

#[test]
fn sorts_that_merge_at_once_leave_room_for_a_neighbours_chunk() {
    let store = small(0).memory(8 * MIB).build().unwrap();
    let input = records(&mut Rng::with_seed(7), 300, 20);
    let sorters = [(); 5].map(|()| {
        let mut sorter = RecordSorter::new(store.account()).unwrap();
        for run in input.chunks(6) {
            push_all(&mut sorter, run);
            sorter.spill().unwrap();
        }
        sorter
    });
    let merges = sorters.map(|sorter| sorter.finish().unwrap());
    store.account().chunk_builder(512 * KIB).unwrap();
    merges.into_iter().for_each(|merge| assert_rest(merge, &in_order(input.clone())));
}
