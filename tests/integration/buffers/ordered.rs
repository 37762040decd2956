//! Ordered dictionaries through each kind of buffer.

use crate::support::equality::same;
use crate::support::ordered::*;
use crate::support::tables::assert_same_rows;
use crate::support::{assert_nothing_held, small};
use arrow_array::types::Int8Type;
use arrow_array::{Array, DictionaryArray, Int8Array, Int64Array, RecordBatch};
use arrow_schema::Schema;
use forebay::buffer::{GroupBatch, Grouper, HashJoin, Hashed, Shuffle, SortKey, Sorter, queue};
use forebay::{Account, ErrorKind, MIB};
use std::sync::Arc;

fn hashes(batch: &RecordBatch) -> Vec<u64> {
    ids_of(batch).iter().map(|&id| id as u64).collect()
}

fn through_queue(account: &Account, batches: &[RecordBatch]) -> Vec<RecordBatch> {
    let (mut writer, reader) = queue(account, batches[0].schema()).unwrap();
    batches.iter().for_each(|batch| writer.push(batch).unwrap());
    writer.finish().unwrap();
    reader.map(Result::unwrap).collect()
}

fn through_shuffle(account: &Account, batches: &[RecordBatch]) -> Vec<RecordBatch> {
    let mut shuffle = Shuffle::new(account, batches[0].schema(), 3).unwrap();
    batches.iter().for_each(|batch| shuffle.push(batch, &hashes(batch)).unwrap());
    let mut found = Vec::new();
    for partition in 0..3 {
        while let Some(rows) = shuffle.pop(partition).unwrap() {
            found.push(rows.batch);
        }
    }
    found
}

/// Joins the batches with themselves, and gives the build rows and the probe rows that come out.
fn through_join(account: &Account, batches: &[RecordBatch]) -> Vec<RecordBatch> {
    let schema = batches[0].schema();
    let mut join = HashJoin::new(account, schema.clone(), schema, 0).unwrap();
    batches.iter().for_each(|batch| join.push_build(batch, &hashes(batch)).unwrap());
    batches.iter().for_each(|batch| join.push_probe(batch, &hashes(batch)).unwrap());
    join.finish().unwrap();
    let mut found = Vec::new();
    loop {
        let build = |rows: Vec<Hashed<RecordBatch>>| {
            found.extend(rows.into_iter().map(|rows| rows.batch));
            Ok(())
        };
        let Some(probe) = join.next_probe(build).unwrap() else { return found };
        found.push(probe.rows.batch);
    }
}

fn sorter(account: &Account, batch: &RecordBatch) -> Sorter {
    Sorter::new(account, batch.schema(), [SortKey::descending(0)]).unwrap()
}

fn through_sorter(account: &Account, batches: &[RecordBatch]) -> Vec<RecordBatch> {
    let mut sorter = sorter(account, &batches[0]);
    batches.iter().for_each(|batch| sorter.push(batch).unwrap());
    sorter.finish().unwrap().map(Result::unwrap).collect()
}

/// A grouper that counts rows, with every column as a key.
fn grouper(account: &Account, batch: &RecordBatch) -> Grouper<u64> {
    let builder = Grouper::builder(account, |count: &mut u64, later| *count += later);
    builder.batches(batch.schema(), 0..batch.num_columns()).unwrap()
}

fn groups_of(account: &Account, batches: &[RecordBatch]) -> Vec<GroupBatch<u64>> {
    let mut grouper = grouper(account, &batches[0]);
    batches.iter().for_each(|batch| grouper.push(batch, |count, _| *count += 1).unwrap());
    grouper.finish().unwrap().map(Result::unwrap).collect()
}

fn through_grouper(account: &Account, batches: &[RecordBatch]) -> Vec<RecordBatch> {
    let to_batch = |groups: GroupBatch<_>| RecordBatch::try_new(batches[0].schema(), groups.keys);
    groups_of(account, batches).into_iter().map(|groups| to_batch(groups).unwrap()).collect()
}

type Buffer = fn(&Account, &[RecordBatch]) -> Vec<RecordBatch>;

/// Each buffer, with the number of times that it gives each row.
const BUFFERS: [(Buffer, usize); 5] = [
    (through_queue, 1),
    (through_shuffle, 1),
    (through_join, 2),
    (through_sorter, 1),
    (through_grouper, 1),
];

#[test]
fn every_buffer_keeps_order_and_unused_values_while_it_spills() {
    const ROWS: usize = 120_000;
    let input = leveled(0..ROWS as i64, &many_levels());
    let batches: Vec<_> = (0..ROWS).step_by(5000).map(|start| input.slice(start, 5000)).collect();
    for (index, (buffer, copies)) in BUFFERS.into_iter().enumerate() {
        let store = small(0).build().unwrap();
        let query = store.account().child("query").limit(2 * MIB).open().unwrap();
        let found = buffer(&query, &batches);
        let rows: usize = found.iter().map(|batch| assert_order_kept(batch, &input)).sum();
        assert_eq!(rows, copies * ROWS, "buffer {index}");
        assert!(store.stats().disk_bytes_written > 0, "buffer {index}");
        assert_nothing_held(&store);
    }
}

#[test]
fn ordered_dictionaries_of_any_type_and_parent_are_kept() {
    let store = small(0).memory(16 * MIB).build().unwrap();
    for seed in 0..80 {
        let input = random_ordered(seed, 40);
        let batches = [input.slice(0, 1), input.slice(1, 39)];
        for buffer in [through_queue, through_shuffle, through_sorter] {
            let found = buffer(store.account(), &batches);
            assert_eq!(
                found.iter().map(|batch| assert_order_kept(batch, &input)).sum::<usize>(),
                40
            );
        }

        for GroupBatch { keys, .. } in groups_of(store.account(), &batches) {
            keys[1].to_data().validate_full().unwrap();
            // A dictionary that is not ordered has become its values, so the type may differ.
            let fields = [ordered_field("x", keys[1].data_type())];
            assert_same_dictionaries(&fields, &keys[1..], &input);
        }
    }
    assert_nothing_held(&store);
}

#[test]
fn every_buffer_merges_dictionaries_that_make_one_order() {
    let store = small(0).build().unwrap();
    let batches = [leveled(0..200, &LEVELS[1..]), leveled(200..400, &LEVELS[..3])];
    for (buffer, _) in BUFFERS {
        for found in buffer(store.account(), &batches) {
            assert_eq!(levels_of(&found), LEVELS);
            for (row, &id) in ids_of(&found).iter().enumerate() {
                let (batch, position) = (id as usize / 200, id as usize % 200);
                assert!(same(&found["nested"], row, &batches[batch]["nested"], position));
            }
        }
    }
}

#[test]
fn buffers_that_keep_batches_apart_give_each_row_its_own_order() {
    let store = small(0).build().unwrap();
    let orders = [["low", "high"], ["high", "low"]];
    let batches = [leveled(0..50, &orders[0]), leveled(50..100, &orders[1])];
    assert_same_rows(through_queue(store.account(), &batches).into_iter().map(Ok), &batches);
    for (buffer, _) in &BUFFERS[..3] {
        for found in buffer(store.account(), &batches) {
            assert!(ids_of(&found).iter().all(|&id| levels_of(&found) == orders[id as usize / 50]));
        }
    }
}

#[test]
fn the_sorter_and_the_grouper_refuse_another_order_and_go_on() {
    let store = small(0).build().unwrap();
    let input = leveled(0..10, &LEVELS);
    let reversed = leveled(10..20, &["high", "medium", "low"]);

    let mut sorter = sorter(store.account(), &input);
    let mut grouper = grouper(store.account(), &input);
    let mut push = |batch: &RecordBatch| [sorter.push(batch), grouper.push(batch, |_, _| {})];
    assert!(push(&input.slice(0, 5)).iter().all(Result::is_ok));
    for error in push(&reversed).map(Result::unwrap_err) {
        assert_eq!(error.kind(), ErrorKind::InvalidInput);
        assert!(error.to_string().starts_with(r#""level" is an ordered dictionary"#), "{error}");
    }
    assert!(push(&input.slice(5, 5)).iter().all(Result::is_ok));

    assert_eq!(assert_order_kept(&sorter.finish().unwrap().next().unwrap().unwrap(), &input), 10);
    assert_eq!(grouper.finish().unwrap().next().unwrap().unwrap().states.len(), 10);
}

#[test]
fn a_sorter_that_allows_conflicts_keeps_the_rows_of_every_order() {
    let store = small(0).build().unwrap();
    let batches = [leveled(0..10, &LEVELS), leveled(10..20, &["high", "medium", "low"])];
    let mut sorter = sorter(store.account(), &batches[0]).allow_dictionary_conflicts();
    batches.iter().for_each(|batch| sorter.push(batch).unwrap());

    let sorted = sorter.finish().unwrap().next().unwrap().unwrap();
    assert_eq!(ids_of(&sorted), Vec::from_iter((0..20).rev()));
    for (row, &id) in ids_of(&sorted).iter().enumerate() {
        let (batch, position) = (&batches[id as usize / 10], id as usize % 10);
        assert!(same(&sorted["level"], row, &batch["level"], position));
        assert!(same(&sorted["nested"], row, &batch["nested"], position));
    }
}

#[test]
fn merged_dictionaries_never_overflow_their_keys() {
    let store = small(0).build().unwrap();
    let batches = [0..100, 99..199].map(|values| {
        let keys = Int8Array::from_iter_values(0..100);
        let values = Arc::new(Int64Array::from_iter_values(values));
        let column = DictionaryArray::<Int8Type>::new(keys, values);
        let schema = Schema::new(vec![ordered_field("x", column.data_type())]);
        RecordBatch::try_new(schema.into(), vec![Arc::new(column)]).unwrap()
    });
    assert_eq!(through_queue(store.account(), &batches), batches);
    let mut sorter = sorter(store.account(), &batches[0]);
    sorter.push(&batches[0]).unwrap();
    assert_eq!(sorter.push(&batches[1]).unwrap_err().kind(), ErrorKind::TooLarge);
}

#[test]
fn a_dictionary_that_has_no_room_is_a_clean_error() {
    let store = small(0).build().unwrap();
    let levels: Vec<_> = (0..2000).map(|rank| format!("{rank:01000}")).collect();
    let input = leveled(0..10, &levels);
    let mut sorter = sorter(store.account(), &input);
    let sorted = sorter.push(&input);
    let mut grouper = grouper(store.account(), &input);
    for error in [sorted, grouper.push(&input, |_, _| {})].map(Result::unwrap_err) {
        assert_eq!(error.kind(), ErrorKind::OutOfMemory);
        assert!(error.to_string().contains("ordered dictionaries"), "{error}");
    }
    assert_nothing_held(&store);
}

#[test]
fn a_shuffle_with_memory_to_spare_does_not_store_a_dictionary_again_for_each_batch() {
    let store = small(0).memory(64 * MIB).build().unwrap();
    let levels: Vec<_> = (0..100).map(|rank| format!("{rank:0500}")).collect();
    let input = leveled(0..640, &levels);
    let mut shuffle = Shuffle::new(store.account(), input.schema(), 32).unwrap();
    for batch in (0..640).step_by(32).map(|start| input.slice(start, 32)) {
        shuffle.push(&batch, &hashes(&batch)).unwrap();
    }
    for partition in 0..32 {
        assert_eq!(assert_order_kept(&shuffle.pop(partition).unwrap().unwrap().batch, &input), 20);
    }
}
