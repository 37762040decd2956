//! Scans and writers that take turns, and requests that take their memory back.

use forebay::arrow::array::{Int64Array, RecordBatch, cast::AsArray, types::Int64Type};
use forebay::{Account, KIB, Layout, MIN_MEMORY, Store, Table};
use forebay_loom_tests::harness::*;
use std::sync::Arc;
use std::time::Duration;

/// Rows that fill more than half of [`LEN`], and less than all of it.
const ROWS: i64 = 1500;

fn batch(first_id: i64) -> RecordBatch {
    let ids = Int64Array::from_iter_values(first_id..first_id + ROWS);
    RecordBatch::try_from_iter([("id", Arc::new(ids) as _)]).unwrap()
}

fn plain_table(store: &Store) -> Table {
    let table = store.unnamed_dataset().layout(Layout::Plain).manual_compaction();
    table.table(batch(0).schema()).unwrap()
}

fn first_id(batch: forebay::Result<RecordBatch>) -> i64 {
    batch.unwrap().column(0).as_primitive::<Int64Type>().value(0)
}

/// What a reservation can take while it leaves `bytes` free.
fn all_but(account: &Account, bytes: usize) -> usize {
    account.spill().unwrap();
    MIN_MEMORY - account.used() - bytes
}

#[test]
fn two_scans_with_room_for_one_both_finish() {
    brief_model(|store| {
        let table = plain_table(store);
        let partitions = [0, 1].map(|at| table.append(at, &batch(at as i64 * ROWS)).unwrap());
        // A scan needs its chunk and a copy of it, since this limit is too low to lend the chunk.
        table.account().spill().unwrap();
        table.account().set_limit(table.account().used() + 2 * LEN);
        let [mut first, mut second] = partitions.map(|it| it.scan().batch_size(1).open().unwrap());
        let other = spawn(move || (first_id(second.next().unwrap()), second));
        assert_eq!(first_id(first.next().unwrap()), 0);
        assert_eq!(other.join().unwrap().0, ROWS);
    });
}

#[test]
fn a_request_takes_from_a_writer_that_goes_on_meanwhile() {
    brief_model(|store| {
        let table = plain_table(store);
        let most = all_but(store.account(), 4 * KIB);
        let mut writer = table.writer(0).unwrap();
        writer.write(&batch(0)).unwrap();
        let account = store.account().clone();
        let taker = spawn(move || drop(account.reserve(most)));
        // The writer has no room while the reservation lasts. What it does accept must stay whole.
        let written = writer.write(&batch(ROWS));
        taker.join().unwrap();
        if written.is_ok() {
            let mut scan =
                writer.finish().unwrap().scan().batch_size(ROWS as usize).open().unwrap();
            assert_eq!([(); 2].map(|()| first_id(scan.next().unwrap())), [0, ROWS]);
        }
    });
}

#[test]
fn a_pause_wakes_the_grow_that_its_step_has_kept_waiting() {
    brief_model(|store| {
        let table = plain_table(store);
        let mut reservation = store.account().reserve(0).unwrap();
        let most = all_but(store.account(), 4 * KIB);
        let mut writer = table.writer(0).unwrap();
        // The writer stays open, so its memory comes back only by being taken.
        let writing = spawn(move || (writer.write(&batch(0)), writer));
        reservation.grow(most, Duration::MAX).unwrap();
        drop(writing.join().unwrap());
    });
}
