//! Changes of a table, against each other and against compaction.

use forebay::arrow::array::{Int64Array, RecordBatch, cast::AsArray, types::Int64Type};
use forebay::{ErrorKind, Layout, Store, Table};
use forebay_loom_tests::harness::*;
use std::sync::Arc;

fn batch(ids: &[i64]) -> RecordBatch {
    RecordBatch::try_from_iter([("id", Arc::new(Int64Array::from(ids.to_vec())) as _)]).unwrap()
}

fn table(store: &Store, segments: &[&[i64]]) -> Table {
    let table = store.unnamed_dataset().layout(Layout::Plain).manual_compaction();
    let table = table.table(batch(&[]).schema()).unwrap();
    segments.iter().for_each(|ids| drop(table.append(0, &batch(ids)).unwrap()));
    table
}

fn ids(table: &Table) -> Vec<i64> {
    let batches = table.scan().open().unwrap().map(Result::unwrap);
    batches.flat_map(|it| it.column(0).as_primitive::<Int64Type>().values().to_vec()).collect()
}

/// The first delete shifts every row when it is compacted away. Of the second, one row is in a
/// segment that stays, and the other is all of its segment.
#[test]
fn a_delete_against_compaction() {
    shallow_model(|store| {
        let table = table(store, &[&[0, 1, 2, 3], &[4]]);
        table.delete(&[0]).unwrap();
        let other = table.clone();
        let deleter = spawn(move || other.delete(&[1, 3]).unwrap());
        table.compact().unwrap();
        assert_eq!((deleter.join().unwrap(), ids(&table)), (2, vec![1, 3]));
    });
}

#[test]
fn writers_that_race_lose_nothing() {
    shallow_model(|store| {
        let table = table(store, &[&[0, 1]]);
        let other = table.clone();
        let deleter = spawn(move || other.delete(&[0]).unwrap());
        table.append(0, &batch(&[2])).unwrap();
        assert_eq!((deleter.join().unwrap(), ids(&table)), (1, vec![1, 2]));
    });
}

#[test]
fn two_compactions_take_turns() {
    shallow_model(|store| {
        let table = table(store, &[&[0], &[1]]);
        let other = table.clone();
        let compactor = spawn(move || other.compact().unwrap().rows);
        let rows = table.compact().unwrap().rows + compactor.join().unwrap();
        assert_eq!((rows, ids(&table)), (2, vec![0, 1]));
    });
}

/// The delete leaves a version with no bitmap, which compaction may then give one.
#[test]
fn an_export_against_compaction() {
    shallow_model(|store| {
        let (source, copy) = (table(store, &[&[0], &[1]]), table(store, &[]));
        let other = source.clone();
        let compactor = spawn(move || other.compact().unwrap());
        source.delete(&[0]).unwrap();
        let mut stream = Vec::new();
        source.partition(0).unwrap().export(&mut stream).unwrap();
        compactor.join().unwrap();
        copy.import(0, &stream[..]).unwrap();
        assert_eq!(ids(&copy), [1]);
    });
}

#[test]
fn edits_that_change_each_others_tables_never_deadlock() {
    shallow_model(|store| {
        let tables = [table(store, &[&[0]]), table(store, &[&[0]])];
        let edit = |own: usize| {
            let tables = tables.clone();
            move || {
                tables[own].scan().no_columns().edit(|_, _| tables[1 - own].delete(&[]).map(drop))
            }
        };
        let other = spawn(edit(1));
        let outcomes = [edit(0)(), other.join().unwrap()];
        let failures: Vec<_> =
            outcomes.into_iter().filter_map(|it| Some(it.err()?.kind())).collect();
        assert!(matches!(failures[..], [] | [ErrorKind::Deadlock]), "{failures:?}");
    });
}
