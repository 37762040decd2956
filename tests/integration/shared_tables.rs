//! What a partition's segments share is stored once: an ordered dictionary, and what encoders learn.

use crate::support::ordered::ordered_field;
use crate::support::shapes::{messages, of_columns};
use crate::support::tables::{assert_same_rows, cache};
use crate::support::{self, noise};
use arrow_array::cast::AsArray;
use arrow_array::*;
use arrow_schema::{Field, Schema};
use forebay::{KIB, Layout, MIB, Store, Table, col};
use std::sync::Arc;

/// Values of 100 bytes that do not compress.
fn noisy_values(seed: usize, count: usize) -> ArrayRef {
    Arc::new(BinaryArray::from_iter_values(noise(seed, count * 100).chunks(100)))
}

/// Rows whose `level` is an ordered dictionary with some nulls, and whose `rank` follows from that.
fn ranked(values: &ArrayRef, rows: usize) -> RecordBatch {
    let mut rng = fastrand::Rng::with_seed(1);
    let keys = Int32Array::from_iter((0..rows).map(|row| (row % 50 > 0).then(|| rng.i32(0..200))));
    let rank =
        Int64Array::from_iter_values(keys.iter().map(|key| key.map_or(0, |it| it * it).into()));
    let level: ArrayRef = Arc::new(DictionaryArray::new(keys, values.clone()));
    let rank_field = Field::new("rank", rank.data_type().clone(), false).into();
    let schema = Schema::new([ordered_field("level", level.data_type()), rank_field]);
    RecordBatch::try_new(schema.into(), vec![level, Arc::new(rank)]).unwrap()
}

/// The dictionary of each batch, without those that repeat the one before.
fn dictionaries(table: &Table) -> Vec<ArrayRef> {
    let values = |batch: RecordBatch| batch.column(0).as_any_dictionary().values().clone();
    let mut all = Vec::from_iter(table.scan().open().unwrap().map(Result::unwrap).map(values));
    all.dedup();
    all
}

#[test]
fn an_ordered_dictionary_is_stored_once_whether_or_not_it_compresses() {
    const ROWS: usize = 100_000;
    let text = StringArray::from_iter_values((0..2000).map(|at| format!("{:>100}", at * at)));
    for values in [noisy_values(1, 2000), noisy_values(2, 6000), Arc::new(text)] {
        let store = support::small(1).build().unwrap();
        let bytes = |rows| {
            let batch = [ranked(&values, rows)];
            let table = cache(&store, Layout::Compact, batch[0].schema(), &batch);
            assert_same_rows(table.scan().open().unwrap(), &batch);
            assert_eq!(dictionaries(&table), std::slice::from_ref(&values));
            table.size().cached_bytes as usize
        };
        let (one_segment, seven_segments) = (bytes(10), bytes(ROWS));
        assert!(seven_segments <= one_segment + 3 * ROWS, "{seven_segments} and {one_segment}");
        support::assert_nothing_held(&store);
    }
}

#[test]
fn ordered_dictionaries_of_one_size_are_told_apart_through_deletes_and_export() {
    let values = [noisy_values(1, 300), noisy_values(2, 300)];
    let batches = values.each_ref().map(|values| ranked(values, 40_000));
    let store = support::small(1).build().unwrap();
    let table = cache(&store, Layout::Compact, batches[0].schema(), &batches);
    assert_eq!(dictionaries(&table), values);
    let wanted = values[1].as_binary::<i32>().value(7);
    let rows =
        |scan: forebay::Scan| scan.open().unwrap().map(|it| it.unwrap().num_rows()).sum::<usize>();
    let matches = rows(table.scan().filter(col("level").eq(wanted)));
    assert_eq!(2 * matches, rows(table.scan().filter(col("rank").eq(49))));

    table.partition(0).unwrap().delete(&[0]).unwrap();
    let mut stream = Vec::new();
    table.partition(0).unwrap().export(&mut stream).unwrap();
    // An import refuses a column whose values are not within it, so this is the form of version 1.
    let copy = store.unnamed_dataset().table(batches[0].schema()).unwrap();
    copy.import(0, stream.as_slice()).unwrap();
    let [first, second] = batches;
    assert_same_rows(copy.scan().open().unwrap(), &[first.slice(1, 39_999), second]);
    assert_eq!(dictionaries(&copy), values);
}

/// The size of the batches as a partition, with or without all memory being taken from the writer
/// after each.
fn stored_bytes(batches: &[RecordBatch], is_disturbed: bool) -> u64 {
    const BUDGET: usize = 16 * MIB;
    let store = Store::builder().memory(BUDGET).build().unwrap();
    let table = store.unnamed_dataset().table(batches[0].schema()).unwrap();
    let mut writer = table.writer(0).unwrap();
    for batch in batches {
        writer.write(batch).unwrap();
        if is_disturbed {
            store.account().reserve(BUDGET - 32 * KIB).unwrap();
        }
    }
    assert_same_rows(writer.finish().unwrap().scan().open().unwrap(), batches);
    table.size().cached_bytes
}

#[test]
fn a_writer_that_keeps_losing_its_encoders_stores_no_more_text() {
    let batches = Vec::from_iter((0..6).map(|seed| messages(seed, 2000, 400)));
    let (alone, disturbed) = (stored_bytes(&batches, false), stored_bytes(&batches, true));
    assert!(disturbed <= alone + alone / 100, "{disturbed} bytes, and {alone} alone");
}

#[test]
fn nor_more_numbers() {
    let mut rng = fastrand::Rng::with_seed(1);
    let mut number = |_| fastrand::Rng::with_seed(rng.u64(..3000)).i64(..);
    let mut batch =
        |_| of_columns([Arc::new(Int64Array::from_iter_values((0..16_000).map(&mut number))) as _]);
    let batches = Vec::from_iter((0..6).map(&mut batch));
    let (alone, disturbed) = (stored_bytes(&batches, false), stored_bytes(&batches, true));
    assert!(disturbed <= alone + alone / 100, "{disturbed} bytes, and {alone} alone");
}

#[test]
fn twelve_writers_of_text_at_once_store_what_they_would_one_after_another() {
    const WRITERS: usize = 12;
    let batches = Vec::from_iter((0..8).map(|seed| messages(seed, 700, 400)));
    let stored_bytes = |at_once: usize| {
        let store = Store::builder().memory(16 * MIB).build().unwrap();
        let table = store.unnamed_dataset().table(batches[0].schema()).unwrap();
        let write = |index| {
            let mut writer = table.writer(index).unwrap();
            batches.iter().for_each(|batch| writer.write(batch).unwrap());
            writer.finish().unwrap();
        };
        std::thread::scope(|scope| (0..at_once).for_each(|at| _ = scope.spawn(move || write(at))));
        table.size().cached_bytes
    };
    let (alone, together) = (WRITERS as u64 * stored_bytes(1), stored_bytes(WRITERS));
    println!("{together} bytes together, and {alone} alone");
    assert!(together <= alone + alone / 20);
}

#[test]
fn a_full_store_exports_a_shared_ordered_dictionary() {
    let batch = [ranked(&noisy_values(1, 3000), 40_000)];
    let store = support::small(0).disk_quota(2 * MIB as u64).build().unwrap();
    // A table that can be rebuilt cannot be changed, so the store keeps no headroom for it.
    let rows = batch[0].clone();
    let rebuild = move |_, writer: &mut forebay::TableWriter| writer.write(&rows);
    let fixed = store.unnamed_dataset().rebuild(rebuild).table(batch[0].schema()).unwrap();
    let partition = fixed.get_or_compute(0, |writer| writer.write(&batch[0])).unwrap();
    let export = || {
        let mut stream = Vec::new();
        partition.export(&mut stream).unwrap();
        stream
    };
    let expected = export();
    let filler = store.unnamed_dataset().blobs().unwrap();
    let mut index = 0;
    for len in [256 * KIB, 16 * KIB] {
        while support::put(&filler, index, &noise(index, len)).is_ok() {
            index += 1;
        }
    }
    assert!(export() == expected);

    let other = support::small(0).build().unwrap();
    let copy = other.unnamed_dataset().table(batch[0].schema()).unwrap();
    copy.import(0, expected.as_slice()).unwrap();
    assert_same_rows(copy.scan().open().unwrap(), &batch);
}

#[test]
fn a_writer_with_no_room_to_restore_its_tables_does_without_them() {
    let mut rng = fastrand::Rng::with_seed(1);
    let mut number = |_| fastrand::Rng::with_seed(rng.u64(..200)).i64(..);
    let mut column = || Arc::new(Int64Array::from_iter_values((0..2000).map(&mut number))) as _;
    // With several columns a segment has few enough rows to be encoded under this limit.
    let mut batch = |_| of_columns(Vec::from_iter((0..8).map(|_| column())));
    let batches = Vec::from_iter((0..4).map(&mut batch));
    let store = support::small(0).build().unwrap();
    let account = store.account().child("small").limit(512 * KIB).open().unwrap();
    let table = store.unnamed_dataset().account(&account).table(batches[0].schema()).unwrap();
    let mut writer = table.writer(0).unwrap();
    for batch in &batches {
        writer.write(batch).unwrap();
        // Small requests take everything, even encoders that hold little.
        drop(Vec::from_iter(std::iter::from_fn(|| account.reserve(KIB).ok())));
    }
    assert_same_rows(writer.finish().unwrap().scan().open().unwrap(), &batches);
}
