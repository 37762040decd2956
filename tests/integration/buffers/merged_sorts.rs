//! Several sorters merged into one order.

use forebay::arrow::array::cast::AsArray;
use forebay::arrow::array::types::{Int32Type, Int64Type};
use forebay::arrow::array::{ArrayRef, Int32Array, Int64Array, RecordBatch, StringArray};
use forebay::arrow::schema::{DataType, Field, Schema};
use forebay::buffer::{MergedBatches, SortKey, SortedBatches, Sorter};
use forebay::{Account, ErrorKind, MIB, Store};
use std::{ops::Range, sync::Arc};

const ROWS: i64 = 60_000;

fn key_of(id: i64) -> Option<i32> {
    (id % 13 != 0).then_some((id * 7919 % 101) as i32)
}

fn sorted(account: &Account, ids: Range<i64>, key: SortKey) -> SortedBatches {
    let padding = ids.clone().map(|id| format!("{id:0200}"));
    let batch = RecordBatch::try_from_iter_with_nullable([
        ("key", Arc::new(Int32Array::from_iter(ids.clone().map(key_of))) as ArrayRef, true),
        ("id", Arc::new(Int64Array::from_iter_values(ids)), false),
        ("padding", Arc::new(StringArray::from_iter_values(padding)), false),
    ])
    .unwrap();
    let mut sorter = Sorter::new(account, batch.schema(), [key]).unwrap();
    sorter.push(&batch).unwrap();
    sorter.finish().unwrap()
}

/// Four sorts of all the rows, one of which has none.
fn merged(account: &Account) -> MergedBatches {
    let stretches = [0..25_000, 25_000..25_000, 25_000..25_001, 25_001..ROWS];
    MergedBatches::new(stretches.map(|ids| sorted(account, ids, SortKey::ascending("key"))).into())
        .unwrap()
}

fn store() -> Store {
    Store::builder().memory(8 * MIB).build().unwrap()
}

#[test]
fn the_merge_is_stable_while_a_rival_takes_the_sorters_memory() {
    let store = store();
    let mut rows = Vec::new();
    for (number, batch) in merged(store.account()).enumerate() {
        let batch = batch.unwrap();
        let ids = batch["id"].as_primitive::<Int64Type>().values().iter().copied();
        rows.extend(batch["key"].as_primitive::<Int32Type>().iter().zip(ids));
        if number == 2 {
            let rival = sorted(store.account(), 0..ROWS, SortKey::descending("id"));
            assert_eq!(rival.map(|it| it.unwrap().num_rows()).sum::<usize>(), ROWS as usize);
        }
    }
    let mut expected: Vec<_> = (0..ROWS).map(|id| (key_of(id), id)).collect();
    expected.sort_by_key(|&(key, _)| (key.is_none(), key));
    assert!(rows == expected);
    assert!(store.stats().disk_bytes_written > 0);
}

#[test]
fn the_least_limit_on_rows_holds_for_the_merge() {
    let store = store();
    let parts = [(vec![1, 2, 3, 4], 3), (vec![5, 6], usize::MAX)].map(|(ids, limit)| {
        let ids = Arc::new(Int64Array::from(ids)) as ArrayRef;
        let batch = RecordBatch::try_from_iter([("id", ids)]).unwrap();
        let builder = Sorter::builder(store.account()).limit(limit);
        let mut sorter = builder.batches(batch.schema(), [SortKey::ascending(0)]).unwrap();
        sorter.push(&batch).unwrap();
        sorter.finish().unwrap()
    });
    let batches: Vec<_> = MergedBatches::new(parts.into()).unwrap().map(Result::unwrap).collect();
    assert_eq!(batches.len(), 1);
    assert_eq!(batches[0]["id"].as_primitive::<Int64Type>().values(), &[1, 2, 3]);
}

#[test]
fn dropping_the_merge_frees_every_sorter_at_once() {
    // Nothing spills, so the store's own threads have no block.
    let store = Store::builder().memory(256 * MIB).build().unwrap();
    let mut merge = merged(store.account());
    merge.next().unwrap().unwrap();
    assert!(store.stats().used > MIB);
    drop(merge);
    assert_eq!(store.stats().used, 0);
}

#[test]
fn one_sorters_error_is_the_last_item() {
    let store = store();
    let doomed = store.account().child("doomed").open().unwrap();
    let parts = [store.account(), &doomed].map(|it| sorted(it, 0..ROWS, SortKey::ascending("id")));
    doomed.abort("the query was cancelled");
    let items: Vec<_> = MergedBatches::new(parts.into()).unwrap().collect();
    assert!(matches!(&items[..], [Err(error)] if error.to_string().contains("cancelled")));
}

#[test]
fn sorts_that_make_no_single_order_are_refused() {
    let store = store();
    let keys = [SortKey::ascending("key"), SortKey::descending("key")];
    let opposed = keys.map(|key| sorted(store.account(), 0..9, key));
    let field = Field::new_dictionary("size", DataType::Int8, DataType::Utf8, true);
    let schema = Arc::new(Schema::new(vec![field.with_dict_is_ordered(true)]));
    let ordered = Sorter::new(store.account(), schema, [SortKey::ascending(0)]).unwrap();
    for parts in [Vec::new(), opposed.into(), vec![ordered.finish().unwrap()]] {
        assert_eq!(MergedBatches::new(parts).unwrap_err().kind(), ErrorKind::InvalidInput);
    }
}
