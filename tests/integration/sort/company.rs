//! An abort reaches a sorter in every phase, and no rival keeps it from finishing.

use super::records::{assert_next, assert_rest, in_order, push_all, records};
use crate::support::disk::{FakeDisk, Request};
use crate::support::rival::beside_every_rival;
use crate::support::{assert_nothing_held, eventually, noise, small};
use fastrand::Rng;
use forebay::buffer::RecordSorter;
use forebay::{Account, ErrorKind, KIB, Kind, MIB, Result};
use std::sync::Mutex;
use std::time::Duration;

/// A sorter with a few records, which needs no more memory for another.
fn small_sort(account: &Account) -> RecordSorter {
    let mut sorter = RecordSorter::new(account).unwrap();
    push_all(&mut sorter, &records(&mut Rng::with_seed(0), 10, 10));
    sorter
}

#[test]
fn an_abort_fails_the_next_call_even_if_that_needs_no_memory() {
    /// Brings the buffer to some phase, aborts it with the second argument, and makes one more call.
    type Call = fn(RecordSorter, &dyn Fn()) -> Result<()>;
    let calls: [Call; 6] = [
        |mut sorter, abort| {
            abort();
            sorter.push(b"", b"")
        },
        |mut sorter, abort| {
            abort();
            sorter.spill()
        },
        |mut sorter, abort| {
            abort();
            sorter.answer_revocation()
        },
        |sorter, abort| {
            abort();
            sorter.finish().map(drop)
        },
        |sorter, abort| {
            let mut sorted = sorter.finish().unwrap();
            abort();
            sorted.next_record().map(drop)
        },
        |mut sorter, abort| {
            sorter.spill().unwrap();
            let mut sorted = sorter.finish().unwrap();
            sorted.next_record().unwrap();
            abort();
            sorted.next_record().map(drop)
        },
    ];
    for (number, call) in calls.into_iter().enumerate() {
        let store = small(0).build().unwrap();
        let query = store.account().child("query").open().unwrap();
        let operator = query.child("operator").open().unwrap();
        let outcome = call(small_sort(&operator), &|| query.abort("cancelled"));
        assert_eq!(outcome.map_err(|it| it.kind()), Err(ErrorKind::Aborted), "call {number}");
        assert_nothing_held(&store);
    }
}

#[test]
fn the_abort_of_a_neighbour_changes_nothing() {
    let store = small(0).build().unwrap();
    let mut sorter = small_sort(store.account());
    store.account().child("neighbour").open().unwrap().abort("cancelled");
    sorter.push(b"", b"").unwrap();
    assert!(sorter.finish().unwrap().next_record().unwrap().is_some());
}

#[test]
fn an_abort_ends_a_merge_of_runs() {
    let disk = FakeDisk::default();
    let store = small(0).spill_file(disk.clone()).build().unwrap();
    let query = store.account().child("query").limit(MIB).open().unwrap();
    let mut sorter = RecordSorter::new(&query).unwrap();
    push_all(&mut sorter, &records(&mut Rng::with_seed(1), 6000, 1000));
    query.spill().unwrap();

    // The first read is that of a merge, since there are more runs than can be read at once.
    let to_abort = Mutex::new(Some(query));
    disk.on_request(move |request| {
        if matches!(request, Request::Read(_)) {
            to_abort.lock().unwrap().take().inspect(|query| query.abort("cancelled"));
        }
        Ok(usize::MAX)
    });
    disk.requests();
    assert_eq!(sorter.finish().unwrap_err().kind(), ErrorKind::Aborted);
    let requests = disk.requests();
    // The last run may be written first. Nothing is, once the abort has come.
    let is_read = |request: &Request| matches!(request, Request::Read(_));
    let first_read = requests.iter().position(is_read).expect("the merge has begun");
    assert!(requests[first_read..].iter().all(is_read), "{requests:?}");
    assert_nothing_held(&store);
}

#[test]
fn a_rival_of_any_kind_may_take_all_that_is_left_in_any_phase() {
    let input = records(&mut Rng::with_seed(2), 6000, 1000);
    let expected = in_order(input.clone());
    beside_every_rival(&[0, 6, 13], |query, take_the_rest| {
        let mut sorter = RecordSorter::new(query).unwrap();
        for part in input.chunks(500) {
            take_the_rest();
            push_all(&mut sorter, part);
        }
        take_the_rest();
        let mut sorted = sorter.finish().unwrap();
        for part in expected.chunks(500) {
            take_the_rest();
            assert_next(&mut sorted, part);
        }
        assert_rest(sorted, &[]);
    });
}

#[test]
fn a_large_row_waits_for_memory_that_can_be_revoked() {
    let store = small(0).revocation_patience(Duration::from_secs(60)).build().unwrap();
    let mut sorter = RecordSorter::new(store.account()).unwrap();
    // The first of these needs a larger guarantee for its blocks, and the second only an arena.
    let input = [1, 2].map(|number| (vec![number], noise(number.into(), 400 * KIB)));
    for (key, value) in &input {
        let mut rival = store.account().reservation(Kind::Revocable, "rival");
        rival.try_grow(store.account().available()).unwrap();
        std::thread::scope(|scope| {
            scope.spawn(move || {
                eventually("it is revoked", || rival.is_revoked());
                // It is slow to spill, so the sorter is refused before it gets the memory.
                std::thread::sleep(Duration::from_millis(100));
                drop(rival);
            });
            sorter.push(key, value).unwrap();
        });
        sorter.spill().unwrap();
    }
    assert_rest(sorter.finish().unwrap(), &input);
}
