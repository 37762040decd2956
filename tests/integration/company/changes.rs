//! Fetches, changes and compactions.

use super::{at_once, counting_refusals, take_all_memory};
use crate::support::tables::{LAYOUTS, assert_same_rows, cache, sample};
use arrow_array::cast::AsArray;
use arrow_array::types::Int64Type;
use arrow_array::{BooleanArray, RecordBatch};
use forebay::{Layout, Store, Table, col};
use std::sync::Barrier;
use std::sync::atomic::Ordering::Relaxed;

/// About one segment under the least budget.
const ROWS: i64 = 8000;
const THREADS: usize = 32;

fn spilled_tables(store: &Store, layout: Layout, count: usize) -> Vec<Table> {
    let rows = [sample(0..ROWS)];
    let tables = Vec::from_iter((0..count).map(|_| cache(store, layout, rows[0].schema(), &rows)));
    store.account().spill().unwrap();
    tables
}

fn ids(batch: &RecordBatch) -> &[i64] {
    batch.column(0).as_primitive::<Int64Type>().values()
}

fn fetch_backwards(table: &Table) {
    let positions = Vec::from_iter((0..ROWS as u64).rev());
    assert!(ids(&table.scan().fetch(&positions).unwrap()).iter().copied().eq((0..ROWS).rev()));
}

/// Makes every kind of change, which together leave the rows of `sample(4000..9000)`.
fn change_in_every_way(table: &Table) {
    assert_eq!(table.delete(&[0, 1]).unwrap(), 2);
    assert_eq!(table.delete_where(col("id").lt(1000)).unwrap(), 998);
    let deleted = table.scan().batch_size(3000).edit(|batch, edit| {
        edit.delete(&BooleanArray::from_iter(ids(batch).iter().map(|&id| id < 4000)))
    });
    assert_eq!(deleted.unwrap(), 3000);
    assert_eq!(table.replace(0, ["id", "name"], &sample(5000..8500)).unwrap(), 3000);
    table.append(0, &sample(8500..9000)).unwrap();
    table.compact().unwrap();
    assert_same_rows(table.scan().open().unwrap(), &[sample(4000..9000)]);
}

#[test]
fn many_threads_fetch_from_more_segments_than_the_budget_holds() {
    let (store, refusals) = counting_refusals();
    let tables = spilled_tables(&store, Layout::Plain, THREADS);
    at_once(THREADS, |index| fetch_backwards(&tables[index]));
    assert_eq!(refusals.load(Relaxed), 0);
}

#[test]
fn many_threads_change_and_compact_more_segments_than_the_budget_holds() {
    for layout in LAYOUTS {
        let (store, refusals) = counting_refusals();
        let tables = spilled_tables(&store, layout, THREADS);
        at_once(THREADS, |index| change_in_every_way(&tables[index]));
        assert_eq!(refusals.load(Relaxed), 0);
    }
}

#[test]
fn many_edits_wait_in_their_functions_at_once() {
    let (store, refusals) = counting_refusals();
    let tables = spilled_tables(&store, Layout::Plain, THREADS);
    let all_are_editing = Barrier::new(THREADS);
    at_once(THREADS, |index| {
        let deleted = tables[index].scan().batch_size(3000).edit(|batch, edit| {
            all_are_editing.wait();
            edit.delete(&BooleanArray::from_iter(ids(batch).iter().map(|id| id % 4 == 0)))
        });
        assert_eq!(deleted.unwrap(), ROWS as u64 / 4);
    });
    assert_eq!(refusals.load(Relaxed), 0);
}

#[test]
fn an_edit_whose_memory_is_taken_at_every_batch_deletes_the_rows_that_it_was_shown() {
    let (store, _) = counting_refusals();
    let table = cache(&store, Layout::Compact, sample(0..0).schema(), &[sample(0..20_000)]);
    table.delete_where(col("name").eq("ash")).unwrap();
    let scan = table.scan().filter(col("name").ne("birch")).batch_size(700);
    let edited = scan.edit(|batch, edit| {
        take_all_memory(&store);
        edit.delete(&BooleanArray::from_iter(ids(batch).iter().map(|id| id % 2 == 0)))
    });
    edited.unwrap();
    let left = table.scan().open().unwrap().flat_map(|batch| ids(&batch.unwrap()).to_vec());
    assert!(left.eq((0..20_000).filter(|id| id % 3 == 1 || id % 6 == 5)));
}

#[test]
fn everything_works_beside_a_thousand_paused_scans_and_writers() {
    let (store, refusals) = counting_refusals();
    let tables = spilled_tables(&store, Layout::Plain, 25);
    let (changed, scanned) = tables.split_first().unwrap();
    let few_rows = sample(0..100);
    let _paused = Vec::from_iter((0..500).map(|index| {
        let table = &scanned[index / 21];
        let mut scan = table.scan().batch_size(10).open().unwrap();
        scan.next().unwrap().unwrap();
        let mut writer = table.writer(1 + index).unwrap();
        writer.write(&few_rows).unwrap();
        (scan, writer)
    }));
    fetch_backwards(changed);
    change_in_every_way(changed);
    let mut stream = Vec::new();
    changed.partition(0).unwrap().delete(&[0]).unwrap().export(&mut stream).unwrap();
    let imported = changed.import(1, &stream[..]).unwrap();
    assert_same_rows(imported.scan().open().unwrap(), &[sample(4001..9000)]);
    assert_eq!(refusals.load(Relaxed), 0);
}
