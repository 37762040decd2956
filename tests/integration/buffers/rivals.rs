//! A buffer that was admitted finishes, whatever its rivals hold.
//!
//! Each test has more blocks than the buffer's minimum has room to index.

use super::pressure::assert_fails;
use crate::support::disk::{FakeDisk, Request};
use crate::support::{assert_nothing_held, eventually, noise, small};
use forebay::buffer::{HashJoin, Hashed, RecordGrouper, RecordSorter, Records, Shuffle, queue};
use forebay::{Account, ErrorKind, KIB, Kind, Reservation, SPILL_BLOCK, Store};
use futures_lite::{StreamExt, future};
use std::time::Duration;

/// Two of these do not fit in one block.
const ROW_BYTES: usize = 33 * KIB;
const ROWS: u64 = 2000;

fn take_all_that_is_left(account: &Account) -> Reservation {
    account.reserve(account.available()).unwrap()
}

fn row(number: u64) -> Records {
    let mut bytes = vec![0; ROW_BYTES];
    bytes[..8].copy_from_slice(&number.to_le_bytes());
    [bytes].into_iter().collect()
}

fn numbers(rows: &Records) -> Vec<u64> {
    rows.iter().map(|row| u64::from_le_bytes(row[..8].try_into().unwrap())).collect()
}

#[test]
fn a_shuffle_of_any_width_finishes_in_its_minimum() {
    for partitions in [1, 200, 1000] {
        let store = small(0).build().unwrap();
        let mut shuffle = Shuffle::new(store.account(), (), partitions).unwrap();
        let rival = take_all_that_is_left(store.account());
        let width = partitions as u64;
        let mut next = Vec::from_iter(0..width);
        let mut pop = |shuffle: &mut Shuffle<Records>, partition: usize| {
            let Some(rows) = shuffle.pop(partition).unwrap() else { return false };
            for number in numbers(&rows.batch) {
                assert_eq!(number, next[partition]);
                next[partition] += width;
            }
            true
        };
        for number in 0..ROWS {
            shuffle.push(&row(number), &[number]).unwrap();
            if number % 500 == 499 {
                pop(&mut shuffle, number as usize % partitions);
            }
        }
        // Every partition in turn, so that all of them have blocks at once.
        while (0..partitions).filter(|&partition| pop(&mut shuffle, partition)).count() > 0 {}
        assert!(next.iter().all(|&number| number >= ROWS));
        assert_eq!(store.stats().disk_bytes, 0);
        drop((shuffle, rival));
        assert_nothing_held(&store);
    }
}

#[test]
fn a_queue_finishes_in_its_minimum_while_it_is_read() {
    for streamed in [false, true] {
        let store = small(1).build().unwrap();
        let (mut writer, reader) = queue(store.account(), ()).unwrap();
        let rival = take_all_that_is_left(store.account());
        (0..ROWS).for_each(|number| writer.push(&row(number)).unwrap());
        let writing = std::thread::spawn(move || {
            (ROWS..ROWS + 1000).for_each(|number| writer.push(&row(number)).unwrap());
            writer.finish().unwrap();
        });
        let numbers_of = |rows: forebay::Result<Records>| numbers(&rows.unwrap());
        let found: Vec<_> = match streamed {
            true => future::block_on(reader.into_stream().map(numbers_of).collect()),
            false => reader.map(numbers_of).collect(),
        };
        assert!(found.concat().into_iter().eq(0..ROWS + 1000));
        writing.join().unwrap();
        drop(rival);
        assert_nothing_held(&store);
    }
}

#[test]
fn a_join_splits_and_streams_in_its_minimum() {
    let store = small(0).build().unwrap();
    let mut join = HashJoin::new(store.account(), (), (), 16).unwrap();
    let rival = take_all_that_is_left(store.account());
    // A third of the rows have one hash.
    let hash_of = |number| if number % 3 == 0 { 0 } else { number };
    (0..ROWS).for_each(|number| join.push_build(&row(number), &[hash_of(number)]).unwrap());
    let probe_hashes = Vec::from_iter(0..ROWS);
    join.push_probe(&probe_hashes.iter().map(|_| "").collect(), &probe_hashes).unwrap();
    join.finish().unwrap();

    let table = |blocks: Vec<Hashed<Records>>| {
        Ok(Vec::from_iter(blocks.iter().flat_map(|rows| numbers(&rows.batch))))
    };
    let mut matched = Vec::new();
    while let Some(probe) = join.next_probe(table).unwrap() {
        let matches = |number: &u64| probe.rows.hashes.contains(&hash_of(*number));
        matched.extend(probe.table.iter().copied().filter(matches));
    }
    matched.sort_unstable();
    assert!(matched.into_iter().eq(0..ROWS));
    drop(rival);
    assert_nothing_held(&store);
}

#[test]
fn a_sorter_finishes_in_its_minimum() {
    let store = small(0).build().unwrap();
    let mut sorter = RecordSorter::new(store.account()).unwrap();
    let rival = take_all_that_is_left(store.account());
    let value = vec![0; ROW_BYTES];
    (0..ROWS).rev().for_each(|number| sorter.push(&number.to_be_bytes(), &value).unwrap());
    let mut sorted = sorter.finish().unwrap();
    for number in 0..ROWS {
        assert_eq!(sorted.next_record().unwrap().unwrap().0, number.to_be_bytes());
    }
    drop((sorted, rival));
    assert_nothing_held(&store);
}

#[test]
fn a_grouper_finishes_in_its_minimum() {
    let store = small(0).build().unwrap();
    let builder = RecordGrouper::builder(store.account(), |sum: &mut u64, later| *sum += later);
    let mut grouper = builder.compress(false).records().unwrap();
    let rival = take_all_that_is_left(store.account());
    // A grouper's blocks are half the size.
    let mut key = vec![0; ROW_BYTES / 2];
    for number in 0..ROWS {
        key[..8].copy_from_slice(&(number % (ROWS / 2)).to_le_bytes());
        grouper.push(&key, |sum| *sum += 1).unwrap();
    }
    let mut groups = grouper.finish().unwrap();
    for _ in 0..ROWS / 2 {
        assert_eq!(groups.next_group().unwrap().unwrap().1, 2);
    }
    drop((groups, rival));
    assert_nothing_held(&store);
}

/// A shuffle of one partition, whose index is partly on the disk.
fn paged_out_shuffle(store: &Store) -> Shuffle<Records> {
    let mut shuffle = Shuffle::new(store.account(), (), 1).unwrap();
    let _rival = take_all_that_is_left(store.account());
    (0..300).for_each(|number| shuffle.push(&row(number), &[0]).unwrap());
    assert!(store.stats().chunks < 150);
    shuffle
}

#[test]
fn the_index_stays_small_with_no_rival_too_and_a_drop_frees_its_blocks() {
    let store = small(0).build().unwrap();
    let mut shuffle = paged_out_shuffle(&store);
    (300..ROWS).for_each(|number| shuffle.push(&row(number), &[0]).unwrap());
    assert!(store.stats().chunks < 1200, "{}", store.stats().chunks);
    (0..200).for_each(|number| assert!(shuffle.pop(0).unwrap().unwrap().batch == row(number)));
    drop(shuffle);
    assert_nothing_held(&store);
}

#[test]
fn a_damaged_index_page_is_an_error() {
    let disk = FakeDisk::default();
    let store = small(0).spill_file(disk.clone()).build().unwrap();
    let mut shuffle = paged_out_shuffle(&store);
    disk.bytes.lock().unwrap().iter_mut().step_by(SPILL_BLOCK).for_each(|byte| *byte ^= 1);
    disk.requests();
    assert_fails(shuffle.pop(0), ErrorKind::Corrupt, "checksum");
    assert!(disk.requests().iter().all(|&request| request == Request::Read(SPILL_BLOCK)));
    assert_eq!((store.stats().used, store.stats().disk_bytes), (0, 0));
}

#[test]
fn a_failed_write_of_any_index_page_leaks_nothing() {
    for failing in 0..4 {
        let disk = FakeDisk::default();
        let store = small(0).spill_file(disk.clone()).build().unwrap();
        let pages = std::sync::atomic::AtomicUsize::new(0);
        disk.on_request(move |request| {
            let is_page = request == Request::Write(SPILL_BLOCK);
            if is_page && pages.fetch_add(1, std::sync::atomic::Ordering::Relaxed) == failing {
                return Err(std::io::Error::other("a planned fault"));
            }
            Ok(usize::MAX)
        });
        let mut shuffle = Shuffle::new(store.account(), (), 1).unwrap();
        let rival = take_all_that_is_left(store.account());
        let pushed = (0..ROWS).try_for_each(|number| shuffle.push(&row(number), &[0]));
        assert_fails(pushed, ErrorKind::Io, "a planned fault");
        drop(rival);
        assert_nothing_held(&store);
    }
}

#[test]
fn a_rival_with_all_the_chunks_that_a_store_allows_does_not_stop_a_buffer() {
    let store = small(0).build().unwrap();
    let (mut writer, mut reader) = queue(store.account(), ()).unwrap();
    let _rival = Vec::from_iter(std::iter::from_fn(|| store.account().chunk_from(&[]).ok()));
    (0..10).for_each(|number| writer.push(&row(number)).unwrap());
    assert!(reader.next().unwrap().unwrap() == row(0));
}

#[test]
fn a_large_row_waits_for_memory_that_can_be_revoked() {
    let large = Records::from_iter([noise(0, 200 * KIB)]);
    for is_queue in [false, true] {
        let store = small(0).revocation_patience(Duration::from_secs(60)).build().unwrap();
        let (mut writer, mut reader) = queue(store.account(), ()).unwrap();
        let mut shuffle = Shuffle::new(store.account(), (), 2).unwrap();
        let mut rival = store.account().reservation(Kind::Revocable, "rival");
        rival.try_grow(store.account().available()).unwrap();
        std::thread::spawn(move || eventually("it is revoked", || rival.is_revoked()));
        if is_queue {
            writer.push(&large).unwrap();
            assert!(reader.next().unwrap().unwrap() == large);
        } else {
            shuffle.push(&large, &[0]).unwrap();
            assert!(shuffle.pop(0).unwrap().unwrap().batch == large);
        }
    }
}
