//! Byte records come out as a stable sort in memory would leave them.

use crate::support::{assert_nothing_held, small};
use fastrand::Rng;
use forebay::buffer::{RecordSorter, SortedRecords};
use forebay::{KIB, MIB};

pub type Record = (Vec<u8>, Vec<u8>);

/// Records with short keys that often tie. Each value starts with its record's number.
pub fn records(rng: &mut Rng, count: usize, value_bytes: usize) -> Vec<Record> {
    let record = |number: usize| {
        let key = (0..rng.usize(..7)).map(|_| [0, 1, 255][rng.usize(..3)]).collect();
        let mut value = number.to_le_bytes().to_vec();
        value.resize(8 + rng.usize(..=2 * value_bytes), rng.u8(..));
        (key, value)
    };
    (0..count).map(record).collect()
}

pub fn in_order(mut records: Vec<Record>) -> Vec<Record> {
    records.sort_by(|a, b| a.0.cmp(&b.0));
    records
}

pub fn push_all(sorter: &mut RecordSorter, records: &[Record]) {
    records.iter().for_each(|(key, value)| sorter.push(key, value).unwrap());
}

#[track_caller]
pub fn assert_next(sorted: &mut SortedRecords, expected: &[Record]) {
    for (rank, (key, value)) in expected.iter().enumerate() {
        assert!(sorted.next_record().unwrap() == Some((key, value)), "at rank {rank}");
    }
}

#[track_caller]
pub fn assert_rest(mut sorted: SortedRecords, expected: &[Record]) {
    assert_next(&mut sorted, expected);
    assert_eq!(sorted.next_record().unwrap(), None);
}

#[test]
fn any_input_sorts_stably_under_any_budget() {
    for seed in crate::support::seeds(40) {
        println!("seed {seed}");
        let rng = &mut Rng::with_seed(seed);
        let count = [0, 1, 50, 6000, 20_000][seed as usize % 5];
        let mut input = records(rng, count, 200);
        let common = vec![b'k'; [0, 9, 20, 85, 300, 1100][rng.usize(..6)]];
        input.iter_mut().for_each(|(key, _)| *key = [&common[..], key].concat());
        match seed / 5 % 4 {
            0 => input.iter_mut().for_each(|(key, _)| key.truncate(common.len())),
            1 => input = in_order(input),
            2 => input.sort_by(|a, b| b.0.cmp(&a.0)),
            _ => {}
        }
        let limit = [usize::MAX, usize::MAX, rng.usize(..20), rng.usize(..=count)][rng.usize(..4)];

        let store = small(rng.usize(..3)).build().unwrap();
        let query = store.account().child("query").limit(rng.usize(MIB..4 * MIB)).open().unwrap();
        let builder = RecordSorter::builder(&query).limit(limit).threads(rng.usize(..4));
        let mut sorter = builder.compress(rng.bool()).records().unwrap();
        push_all(&mut sorter, &input);
        assert_rest(sorter.finish().unwrap(), &in_order(input)[..limit.min(count)]);
        assert!(query.peak() <= query.limit());
        assert_nothing_held(&store);
    }
}

#[test]
fn threads_share_a_large_run_whatever_its_ties() {
    let store = small(0).memory(32 * MIB).build().unwrap();
    for (threads, common) in [(2, 0), (3, 8), (5, 30)] {
        let mut input = records(&mut Rng::with_seed(1), 70_000, 0);
        input.iter_mut().for_each(|(key, _)| *key = [&vec![7; common][..], key].concat());
        let mut sorter = RecordSorter::builder(store.account()).threads(threads).records().unwrap();
        push_all(&mut sorter, &input);
        assert_rest(sorter.finish().unwrap(), &in_order(input));
    }
}

#[test]
fn a_small_limit_never_spills() {
    let store = small(0).no_spill().build().unwrap();
    let mut input = records(&mut Rng::with_seed(2), 20_000, 500);
    // Later records keep displacing earlier ones.
    input.sort_by(|a, b| b.0.cmp(&a.0));
    let mut sorter = RecordSorter::builder(store.account()).limit(100).records().unwrap();
    push_all(&mut sorter, &input);
    assert_rest(sorter.finish().unwrap(), &in_order(input)[..100]);
}

#[test]
fn records_up_to_an_eighth_of_the_limit_sort() {
    for compress in [false, true] {
        let store = small(1).build().unwrap();
        let mut input = records(&mut Rng::with_seed(3), 3000, 2000);
        input.iter_mut().step_by(100).for_each(|(_, value)| value.resize(500 * KIB, 1));
        let builder = RecordSorter::builder(store.account()).compress(compress);
        let mut sorter = builder.records().unwrap();
        push_all(&mut sorter, &input);
        assert_rest(sorter.finish().unwrap(), &in_order(input));
        assert_nothing_held(&store);
    }
}
