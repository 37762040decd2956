//! Giving space back when the quota, or the default share of the disk, is used up.

use super::ids;
use crate::support::disk::FakeVolume;
use crate::support::tables::{LAYOUTS, sample};
use crate::support::{assert_nothing_held, small};
use arrow_array::{ArrayRef, Int64Array, RecordBatch, StringArray};
use forebay::{DatasetBuilder, ErrorKind, MIB, Store, Table, col};
use std::sync::Arc;

fn store_with_quota(memory_mib: usize, quota_mib: usize, threads: usize) -> Store {
    let settings = Store::builder().memory(memory_mib * MIB).threads(threads);
    settings.disk_quota((quota_mib * MIB) as u64).build().unwrap()
}

fn empty_table(settings: DatasetBuilder<'_>) -> Table {
    settings.table(sample(0..0).schema()).unwrap()
}

/// Appends until the disk is full, and then ever smaller batches until not one row fits.
/// Returns the number of rows.
fn fill(table: &Table, mut batch_rows: i64) -> i64 {
    let mut rows = 0;
    while batch_rows > 0 {
        match table.append(0, &sample(rows..rows + batch_rows)) {
            Ok(_) => rows += batch_rows,
            Err(error) => {
                assert_eq!(error.kind(), ErrorKind::DiskFull, "{error}");
                batch_rows /= 8;
            }
        }
    }
    rows
}

/// Deletes a third of every segment of a full table, compacts it, and uses the space again.
fn assert_space_comes_back(table: &Table, rows: i64) {
    table.delete(&[1]).unwrap();
    table.delete_where(col("name").eq("ash")).unwrap();
    table.compact().unwrap();
    assert_eq!(table.summary().deleted_rows, 0);
    let kept = (2..rows).filter(|id| id % 3 > 0);
    assert!(ids(table.scan()).into_iter().eq(kept));
    table.append(0, &sample(0..rows / 20)).unwrap();
}

#[test]
fn a_table_that_fills_the_quota_can_be_deleted_from_and_compacted() {
    for layout in LAYOUTS {
        for (memory_mib, quota_mib, threads) in [(4, 1, 0), (4, 6, 2), (12, 3, 0)] {
            let store = store_with_quota(memory_mib, quota_mib, threads);
            let table = empty_table(store.unnamed_dataset().layout(layout));
            let rows = fill(&table, 40_000);
            assert_space_comes_back(&table, rows);
            assert!(store.stats().disk_bytes <= (quota_mib * MIB) as u64);
            drop(table);
            assert_nothing_held(&store);
        }
    }
}

#[test]
fn space_comes_back_in_an_account_with_a_limit() {
    for layout in LAYOUTS {
        let store = store_with_quota(64, 4, 0);
        let account = store.account().child("cache").limit(4 * MIB).open().unwrap();
        let table = empty_table(store.unnamed_dataset().account(&account).layout(layout));
        let rows = fill(&table, 40_000);
        assert_space_comes_back(&table, rows);
    }
}

/// A tiny chunk takes a whole block on disk, so spilling it frees far less memory than it costs.
#[test]
fn space_comes_back_in_a_table_of_tiny_segments() {
    let store = store_with_quota(4, 4, 0);
    let table = empty_table(store.unnamed_dataset().manual_compaction());
    let rows = fill(&table, 100);
    assert_space_comes_back(&table, rows);
}

#[test]
fn space_comes_back_when_other_data_has_filled_the_quota() {
    let store = store_with_quota(4, 6, 0);
    let table = empty_table(store.unnamed_dataset().manual_compaction());
    table.append(0, &sample(0..200_000)).unwrap();
    let neighbour = std::iter::repeat_with(|| store.account().chunk_from(&[7; 8192]));
    let _chunks: Vec<_> = neighbour.map_while(Result::ok).collect();
    assert_space_comes_back(&table, 200_000);
}

#[test]
fn compaction_that_an_old_scan_keeps_from_freeing_anything_works_once_the_scan_is_over() {
    let store = store_with_quota(4, 6, 0);
    let table = empty_table(store.unnamed_dataset().manual_compaction());
    let rows = fill(&table, 40_000);
    let old_scan = table.scan().open().unwrap();
    table.delete_where(col("name").eq("ash")).unwrap();
    assert_eq!(table.compact().unwrap_err().kind(), ErrorKind::DiskFull);
    assert_eq!(old_scan.map(|batch| batch.unwrap().num_rows()).sum::<usize>(), rows as usize);
    table.compact().unwrap();
    assert_eq!(table.summary().deleted_rows, 0);
}

#[test]
fn space_comes_back_without_a_quota_even_if_other_programs_have_taken_their_share() {
    let volume = FakeVolume::new(100 * MIB);
    volume.set_free_bytes(25 * MIB);
    let store = small(0).spill_file(volume.file()).build().unwrap();
    let table = empty_table(store.unnamed_dataset().layout(forebay::Layout::Plain));
    let rows = fill(&table, 40_000);
    // The compactions that follow appends do not carry new data past the store's share.
    assert!(volume.free_bytes() >= 8 * MIB);
    volume.set_free_bytes(8 * MIB);
    assert_space_comes_back(&table, rows);
}

#[test]
fn space_that_was_freed_and_that_other_programs_took_is_not_taken_again() {
    let volume = FakeVolume::new(400 * MIB);
    let store = small(0).spill_file(volume.file()).build().unwrap();
    let chunks = (0..1000).map(|_| store.account().chunk_from(&[7; 65_536]).unwrap());
    drop(Vec::from_iter(chunks));
    volume.set_free_bytes(10 * MIB);

    let table = empty_table(store.unnamed_dataset().layout(forebay::Layout::Plain));
    fill(&table, 2000);
    // The store's share is a fifth, and the headroom of its 4 MiB is under 4 MiB.
    assert!(volume.free_bytes() >= 4 * MIB, "{} bytes are left", volume.free_bytes());
}

#[test]
fn a_table_has_all_of_the_memory_if_it_asks_for_no_headroom_or_nothing_may_spill() {
    for (quota_mib, keeps_headroom) in [(1, false), (0, true)] {
        let store = store_with_quota(16, quota_mib, 0);
        let settings = store.unnamed_dataset().layout(forebay::Layout::Plain);
        let table =
            empty_table(if keeps_headroom { settings } else { settings.without_headroom() });
        while table.append(0, &sample(0..20_000)).is_ok() {}
        assert!(table.size().cached_bytes > 10 * MIB as u64, "{:?}", table.size());
    }
}

#[test]
fn no_room_is_kept_once_the_last_table_is_freed() {
    let store = store_with_quota(4, 4, 0);
    let chunks_that_fit = || {
        let chunks = std::iter::repeat_with(|| store.account().chunk_from(&[7; 65_536]));
        chunks.map_while(Result::ok).collect::<Vec<_>>().len()
    };
    let without_table = chunks_that_fit();
    let table = empty_table(store.unnamed_dataset());
    assert!(chunks_that_fit() < without_table);
    table.free();
    assert_eq!(chunks_that_fit(), without_table);
}

/// What is rewritten is largest beside its budget with long text, which also needs most scratch.
#[test]
fn space_comes_back_in_a_table_of_text() {
    let notes = |rows: std::ops::Range<i64>| {
        let note = |row: i64| {
            let mut random = fastrand::Rng::with_seed(row as u64);
            String::from_iter((0..100).map(|_| random.alphanumeric()))
        };
        let columns: [(_, ArrayRef); 2] = [
            ("shard", Arc::new(Int64Array::from_iter_values(rows.clone().map(|row| row % 2)))),
            ("note", Arc::new(StringArray::from_iter_values(rows.map(note)))),
        ];
        RecordBatch::try_from_iter(columns).unwrap()
    };
    let store = store_with_quota(8, 3, 2);
    let table = store.unnamed_dataset().manual_compaction().table(notes(0..0).schema()).unwrap();
    let mut rows = 0;
    while table.append(0, &notes(rows..rows + 500)).is_ok() {
        rows += 500;
    }
    assert_eq!(table.delete_where(col("shard").eq(0)).unwrap(), rows as u64 / 2);
    assert_eq!(table.compact().unwrap().rows, rows as u64 / 2);
    table.append(0, &notes(0..rows / 4)).unwrap();
}

/// The bitmaps of deleted rows are then a large share of the table, and take much of the headroom.
#[test]
fn space_comes_back_in_a_table_that_compresses_very_well() {
    let mut random = fastrand::Rng::with_seed(1);
    let digits = Int64Array::from_iter_values((0..8000).map(|_| random.i64(0..128)));
    let batch = RecordBatch::try_from_iter([("digit", Arc::new(digits) as ArrayRef)]).unwrap();
    let store = store_with_quota(4, 2, 0);
    let table = store.unnamed_dataset().manual_compaction().table(batch.schema()).unwrap();
    while table.append(0, &batch).is_ok() {}
    let rows = table.size().rows;
    assert!(rows * 8 > 12 * MIB as u64, "it is not compressed");
    let deleted = table.delete_where(col("digit").lt(32)).unwrap();
    assert_eq!(table.compact().unwrap().rows, rows - deleted);
    table.append(0, &batch).unwrap();
}
