//! Ordered dictionaries through a table's segments, changes, streams and fetches.

use super::store;
use crate::support::assert_nothing_held;
use crate::support::ordered::*;
use crate::support::tables::{LAYOUTS, assert_same_rows, cache};
use arrow_array::RecordBatch;
use arrow_schema::{DataType, Field, Schema};
use forebay::{ErrorKind, Layout, Scan, Table, col};

/// Checks every batch of a scan, and returns how many rows it had.
#[track_caller]
fn rows_in_order(scan: Scan, input: &RecordBatch) -> usize {
    scan.open().unwrap().map(|batch| assert_order_kept(&batch.unwrap(), input)).sum()
}

fn segments(table: &Table) -> usize {
    table.scan().batch_size(usize::MAX).open().unwrap().count()
}

#[test]
fn a_large_table_keeps_the_order_through_fetches_changes_and_streams() {
    const ROWS: usize = 60_000;
    let store = store();
    for layout in LAYOUTS {
        let input = leveled(0..ROWS as i64, &many_levels());
        let batches: Vec<_> = (0..ROWS).step_by(500).map(|start| input.slice(start, 500)).collect();
        let table = cache(&store, layout, input.schema(), &batches);
        assert!(segments(&table) > 3);
        table.account().spill().unwrap();
        assert_eq!(rows_in_order(table.scan(), &input), ROWS);
        assert_eq!(rows_in_order(table.scan().filter(col("id").is_in([5, 59_000])), &input), 2);
        assert_eq!(assert_order_kept(&table.fetch(&[59_999, 3, 30_000, 3]).unwrap(), &input), 4);

        // Exporting writes a segment again if it has a deleted row.
        table.delete(&[0]).unwrap();
        let mut stream = Vec::new();
        table.partition(0).unwrap().export(&mut stream).unwrap();
        let copy = store.unnamed_dataset().layout(layout).table(input.schema()).unwrap();
        copy.import(0, &stream[..]).unwrap();
        assert_eq!(rows_in_order(copy.scan(), &input), ROWS - 1);

        table.delete_where(col("id").between(10, 59_989)).unwrap();
        table.compact().unwrap();
        assert_eq!((rows_in_order(table.scan(), &input), segments(&table)), (19, 1));
    }
    assert_nothing_held(&store);
}

#[test]
fn a_dictionary_larger_than_a_segment_leaves_room_for_rows() {
    let store = store();
    let levels: Vec<_> = (0..1500).rev().map(|rank| format!("{rank:0100}")).collect();
    let input = leveled(0..3000, &levels);
    let table = cache(&store, Layout::Compact, input.schema(), std::slice::from_ref(&input));
    assert_eq!((rows_in_order(table.scan(), &input), segments(&table)), (3000, 1));
}

#[test]
fn ordered_dictionaries_of_any_type_and_parent_are_kept() {
    let store = store();
    for seed in 0..80 {
        let input = random_ordered(seed, 60);
        let batches = [input.slice(0, 1), input.slice(1, 59)];
        let table = cache(&store, LAYOUTS[seed as usize / 10 % 2], input.schema(), &batches);
        assert_eq!(rows_in_order(table.scan(), &input), 60);
        let backward: Vec<u64> = (0..60).rev().collect();
        assert_order_kept(&table.fetch(&backward).unwrap(), &input);
    }
}

#[test]
fn dictionaries_that_make_one_order_are_merged() {
    let store = store();
    let cases: [&[&[&str]]; 4] = [
        &[&LEVELS[..2], &LEVELS],
        &[&LEVELS, &["medium", "extreme"]],
        &[&LEVELS[2..], &["low", "high"], &LEVELS[..3]],
        &[&LEVELS[..3], &["low", "medium", "high", "low", "medium", "high", "extreme"]],
    ];
    for dictionaries in cases {
        let batches: Vec<_> = dictionaries.iter().map(|levels| leveled(0..20, levels)).collect();
        let table = cache(&store, Layout::Compact, batches[0].schema(), &batches);
        assert_same_rows(table.scan().open().unwrap(), &batches);
        for batch in table.scan().open().unwrap() {
            assert_eq!(levels_of(&batch.unwrap()), LEVELS, "{dictionaries:?}");
        }
    }
}

#[test]
fn dictionaries_that_make_no_one_order_never_share_a_batch() {
    let store = store();
    // The first pair contradict each other. The second leave `medium` and `high` open.
    for dictionaries in [[["low", "high"], ["high", "low"]], [["low", "medium"], ["low", "high"]]] {
        let batches = dictionaries.map(|levels| leveled(0..20, &levels));
        let table = cache(&store, Layout::Compact, batches[0].schema(), &batches);
        table.delete(&[19]).unwrap();
        table.compact().unwrap();
        let found: Vec<_> = table.scan().open().unwrap().map(Result::unwrap).collect();
        assert_eq!(found.iter().map(levels_of).collect::<Vec<_>>(), dictionaries);
        assert_same_rows(found.into_iter().map(Ok), &[batches[0].slice(0, 19), batches[1].clone()]);

        assert_eq!(levels_of(&table.fetch(&[25, 20]).unwrap()), dictionaries[1]);
        let error = table.fetch(&[0, 25]).unwrap_err();
        assert_eq!(error.kind(), ErrorKind::InvalidInput);
        assert!(error.to_string().starts_with(r#""level" is an ordered dictionary"#), "{error}");
    }
}

#[test]
fn an_existing_table_that_is_not_ordered_does_not_pass_for_one_that_is() {
    let store = store();
    let dictionary = DataType::Dictionary(DataType::Int8.into(), DataType::Utf8.into());
    let open = |is_ordered| {
        let item = Field::new("item", dictionary.clone(), true).with_dict_is_ordered(is_ordered);
        let schema = Schema::new(vec![Field::new_list("levels", item, true)]);
        store.dataset("shared").existing_ok().table(schema.into())
    };
    let first = open(false).unwrap();
    assert_eq!(open(false).unwrap().id(), first.id());
    assert!(open(true).unwrap_err().to_string().contains("ordered"));
}
