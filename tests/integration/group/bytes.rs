//! Byte keys give what a `HashMap` gives, under any budget and any pressure.

use crate::support::group_states::{Digest, Rows, Trace, builder};
use crate::support::{assert_nothing_held, small};
use fastrand::Rng;
use forebay::buffer::RecordGrouper;
use forebay::{Account, KIB, MIB, Reservation, Store};
use std::collections::HashMap;

/// Groups the keys, and compares. `meddle` runs before each push and each read.
fn check<S: Trace>(
    mut grouper: RecordGrouper<S>,
    keys: impl IntoIterator<Item = Vec<u8>>,
    mut meddle: impl FnMut(),
) {
    let mut expected = HashMap::new();
    for (row, key) in keys.into_iter().enumerate() {
        meddle();
        grouper.push(&key, |state| state.update(row)).unwrap();
        expected.entry(key).or_insert_with(S::empty).update(row);
    }
    let mut groups = grouper.finish().unwrap();
    while let Some((key, state)) = groups.next_group().unwrap() {
        assert_eq!(Some(state), expected.remove(key));
        meddle();
    }
    assert_eq!(expected.len(), 0);
    assert!(groups.next_group().unwrap().is_none());
}

fn key(prefix: usize, number: usize) -> Vec<u8> {
    [&vec![b'x'; prefix], number.to_string().trim_start_matches('0').as_bytes()].concat()
}

fn take_the_rest(account: &Account) -> Reservation {
    let mut rival = account.reserve(0).unwrap();
    for step in [256 * KIB, 4 * KIB, 64, 1] {
        while rival.try_grow(step).is_ok() {}
    }
    rival
}

fn random_case<S: Trace>(seed: u64) {
    println!("seed {seed}");
    let mut rng = Rng::with_seed(seed);
    let store = small(rng.usize(..3)).build().unwrap();
    let query = store.account().child("query").limit(rng.usize(MIB..3 * MIB)).open().unwrap();
    let grouper = builder::<S>(&query).compress(rng.bool()).records().unwrap();

    let prefix = [0, 8, 300, 20_000][seed as usize % 4];
    let rows = 4 * MIB / (prefix + 80);
    let distinct = rows >> rng.usize(..5);
    let mut keys = rng.fork();
    // Some keys are far more common than others.
    let keys = (0..rows).map(|_| key(prefix, keys.usize(..distinct) >> keys.usize(..3)));
    check(grouper, keys, || match rng.usize(..rows / 3) {
        0 => query.set_revocable_limit(0),
        1..4 => query.set_revocable_limit(usize::MAX),
        _ => {}
    });
    assert!(query.peak() <= query.limit());
    drop(query);
    assert_nothing_held(&store);
}

#[test]
fn plain_states_match_in_input_order() {
    (0..8).for_each(random_case::<Digest>);
}

#[test]
fn growing_states_match_in_input_order() {
    (100..108).for_each(random_case::<Rows>);
}

#[test]
fn no_rows_give_no_groups() {
    let store = small(0).build().unwrap();
    check::<Digest>(builder(store.account()).records().unwrap(), [], || {});
}

#[test]
fn keys_that_recur_slowly_match_without_a_disk() {
    let store = Store::builder().memory(64 * MIB).no_spill().build().unwrap();
    let keys = (0..300_000).map(|row| key(0, row % 140_000));
    check::<Digest>(builder(store.account()).records().unwrap(), keys, || {});
}

#[test]
fn equal_keys_never_spill() {
    let store = small(0).no_spill().build().unwrap();
    let grouper = builder::<Digest>(store.account()).records().unwrap();
    let _rival = take_the_rest(store.account());
    check(grouper, (0..100_000).map(|_| key(100, 7)), || {});
}

#[test]
fn distinct_keys_finish_beside_a_rival_that_takes_the_rest() {
    let store = small(1).build().unwrap();
    let grouper = builder::<Digest>(store.account()).compress(false).records().unwrap();
    let rival = take_the_rest(store.account());
    check(grouper, (0..100_000).map(|number| key(20, number)), || {});
    // More than one pass over all of it.
    assert!(store.stats().disk_bytes_written > 2 * 100_000 * 37);
    drop(rival);
    assert_nothing_held(&store);
}

#[test]
fn the_largest_groups_finish_in_the_minimum() {
    for (largest, compress) in [(32 * KIB, false), (32 * KIB, true), (300_001, true)] {
        let store = small(1).build().unwrap();
        let builder = builder::<Digest>(store.account()).largest_group(largest).compress(compress);
        let grouper = builder.records().unwrap();
        let _rival = take_the_rest(store.account());
        let prefix = |number| if number % 3 == 0 { 5 } else { largest - size_of::<Digest>() - 2 };
        check(grouper, (0..80).map(|row| key(prefix(row % 40), 10 + row % 40)), || {});
    }
}

#[test]
fn revocation_takes_the_table_while_pushing_and_while_reading() {
    // The table fits beside the 10 MiB that it leaves to others.
    let store = Store::builder().memory(24 * MIB).build().unwrap();
    let account = store.account();
    for reading in [false, true] {
        let mut grouper = builder::<Digest>(account).records().unwrap();
        let revocations = grouper.revocations();
        (0..50_000).for_each(|row| grouper.push(&key(60, row), |state| state.update(row)).unwrap());
        let revoke = || {
            assert!(account.reserve(18 * MIB).is_err());
            assert!(revocations.is_requested());
        };
        let mut seen = 0;
        if !reading {
            revoke();
            grouper.answer_revocation().unwrap();
            account.reserve(18 * MIB).unwrap();
        }
        let mut groups = grouper.finish().unwrap();
        while groups.next_group().unwrap().is_some() {
            seen += 1;
            if reading && seen == 100 {
                revoke();
                groups.answer_revocation().unwrap();
                account.reserve(18 * MIB).unwrap();
            }
        }
        assert_eq!(seen, 50_000);
    }
}
