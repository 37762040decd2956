//! Requests that answer a revocation for an idle buffer, while its owner comes and goes.

use forebay::buffer::RecordSorter;
use forebay::{KIB, Store};
use forebay_loom_tests::harness::*;
use std::time::Duration;

/// The records of [`sorter_with_a_surplus`], which together pass the arena that its minimum covers.
const RECORDS: u8 = 4;

/// Gives the sorter, and the bytes that fit only once it has spilled.
fn sorter_with_a_surplus(store: &Store) -> (RecordSorter, usize) {
    let mut sorter = RecordSorter::new(store.account()).unwrap();
    (0..RECORDS).for_each(|key| sorter.push(&[key], &vec![key; 60 * KIB]).unwrap());
    (sorter, store.account().available() + 1)
}

#[test]
fn a_request_against_a_call_of_an_idle_buffer() {
    brief_model(|store| {
        let (mut sorter, wanted) = sorter_with_a_surplus(store);
        let mut reservation = store.account().reserve(0).unwrap();
        let taker = spawn(move || reservation.grow(wanted, Duration::MAX).unwrap());
        sorter.push(&[RECORDS], &[]).unwrap();
        // The owner makes no further call until the request has been granted.
        taker.join().unwrap();
        let mut sorted = sorter.finish().unwrap();
        for key in 0..=RECORDS {
            assert_eq!(sorted.next_record().unwrap().unwrap().0, [key]);
        }
    });
}

#[test]
fn a_request_against_the_drop_of_an_idle_buffer() {
    brief_model(|store| {
        let (sorter, wanted) = sorter_with_a_surplus(store);
        let mut reservation = store.account().reserve(0).unwrap();
        let taker = spawn(move || reservation.grow(wanted, Duration::MAX).unwrap());
        drop(sorter);

        taker.join().unwrap();
    });
}
