//! Tables of very many columns cost about what their values do, even under a small budget.

use crate::support::shapes::{integers, of_columns};
use crate::support::tables::{assert_same_rows, cache};
use crate::support::{self, arrays};
use arrow_array::cast::AsArray;
use arrow_array::*;
use forebay::{KIB, Layout, MIB, MIN_MEMORY, Store, Table};
use std::sync::Arc;

fn cached(store: &Store, batches: &[RecordBatch]) -> Table {
    let table = cache(store, Layout::Compact, batches[0].schema(), batches);
    assert_same_rows(table.scan().open().unwrap(), batches);
    table
}

fn segments(table: &Table) -> u64 {
    let mut scan = table.scan().columns([0]).open().unwrap();
    scan.by_ref().for_each(drop);
    scan.counters().segments_read
}

fn slices(batch: &RecordBatch, rows: usize) -> Vec<RecordBatch> {
    let starts = (0..batch.num_rows()).step_by(rows);
    starts.map(|start| batch.slice(start, rows.min(batch.num_rows() - start))).collect()
}

/// The length of its export stream, which has its chunks and its notes.
fn stored_bytes(table: &Table) -> u64 {
    table.partition(0).unwrap().export(std::io::sink()).unwrap()
}

fn assert_near_ample_size(batches: &[RecordBatch]) {
    let ample = Store::builder().memory(1024 * MIB).build().unwrap();
    let ample = stored_bytes(&cached(&ample, batches));
    let store = support::small(1).build().unwrap();
    let table = cached(&store, batches);
    let small = stored_bytes(&table);
    println!("{small} bytes in {} segments, and {ample} with ample memory", segments(&table));
    assert!(small <= ample + ample / 4);
    drop(table);
    support::assert_nothing_held(&store);
}

#[test]
fn mostly_null_integers_take_about_what_they_do_with_ample_memory() {
    assert_near_ample_size(&slices(&integers(1, 400, 6000, 100, i64::MAX), 1000));
}

#[test]
fn so_do_they_in_batches_that_are_smaller_than_staging() {
    assert_near_ample_size(&slices(&integers(2, 200, 4000, 100, i64::MAX), 50));
}

#[test]
fn so_do_small_integers_with_no_nulls() {
    assert_near_ample_size(&slices(&integers(3, 400, 2500, 1, 200), 1000));
}

#[test]
fn so_do_mostly_null_text_decimals_and_lists() {
    const ROWS: usize = 5000;
    let mut rng = fastrand::Rng::with_seed(4);
    let column = |index: usize| -> ArrayRef {
        let values = (0..ROWS).map(|_| (rng.u8(..100) == 0).then(|| rng.i64(..)));
        let text = |value: Option<i64>| value.map(|it| format!("{it:x}"));
        match index % 4 {
            0 => Arc::new(StringArray::from_iter(values.map(text))),
            1 => Arc::new(StringViewArray::from_iter(values.map(text))),
            2 => Arc::new(Decimal128Array::from_iter(values.map(|it| it.map(i128::from)))),
            _ => {
                let lists = values.map(|it| it.map(|value| [Some(value), Some(!value)]));
                Arc::new(ListArray::from_iter_primitive::<types::Int64Type, _, _>(lists))
            }
        }
    };
    assert_near_ample_size(&slices(&of_columns((0..200).map(column)), 1000));
}

#[test]
fn columns_of_nothing_but_nulls_can_be_scanned_in_batches_that_suit_the_budget() {
    let nulls = new_null_array(&arrow_schema::DataType::Int64, 8000);
    let batch = of_columns(vec![nulls; 600]);
    let store = support::small(1).build().unwrap();
    let table = cache(&store, Layout::Compact, batch.schema(), &[batch]);
    assert!(segments(&table) <= 3);
    let rows =
        |scan: forebay::Scan| Vec::from_iter(scan.open().unwrap().map(|it| it.unwrap().num_rows()));
    let whole = rows(table.scan());
    assert_eq!(whole.iter().sum::<usize>(), 8000);
    assert!(whole.iter().all(|rows| rows * 600 * 8 <= MIN_MEMORY / 8));
    assert_eq!(rows(table.scan().columns([0, 1])).len() as u64, segments(&table));
}

#[test]
fn rows_that_turn_dense_and_sparse_again_stay_in_order() {
    let part = |seed, rows, rarity| integers(seed, 150, rows, rarity, i64::MAX);
    let batches = [part(1, 2000, 100), part(2, 1500, 1), part(3, 3000, 100)];
    let store = support::small(0).build().unwrap();
    // The dense rows fill seven segments, and staging alone would cut thirty.
    assert!(segments(&cached(&store, &batches)) <= 12);
}

#[test]
fn a_segment_ends_where_a_dictionarys_keys_would_overflow() {
    let batch = |seed: u64| {
        let values = StringArray::from_iter_values((0..50).map(|at| format!("{seed} {at}")));
        let keys = Int8Array::from_iter_values((0..400).map(|row| (row % 50) as i8));
        let last: ArrayRef = Arc::new(DictionaryArray::new(keys, Arc::new(values)));
        of_columns(integers(seed, 150, 400, 100, 1000).columns().iter().cloned().chain([last]))
    };
    let store = support::small(0).build().unwrap();
    let table = cached(&store, &Vec::from_iter((0..8).map(batch)));
    assert!((4..=8).contains(&segments(&table)));
}

#[test]
fn wide_rows_of_any_type_survive_losing_their_memory_after_every_call() {
    for seed in support::seeds(3) {
        println!("seed {seed}");
        let mut rng = fastrand::Rng::with_seed(seed);
        let types = Vec::from_iter((0..12).map(|_| arrays::random_type(&mut rng, 2)));
        let batches = Vec::from_iter([30, 500, 1, 300, 17, 400].map(|rows| {
            let random = types.iter().map(|it| arrays::random_array(&mut rng, it, rows));
            of_columns(random.chain(integers(seed, 150, rows, 100, 1000).columns().to_vec()))
        }));
        let store = support::small(0).build().unwrap();
        let table = store.unnamed_dataset().table(batches[0].schema()).unwrap();
        let mut writer = table.writer(0).unwrap();
        for batch in &batches {
            writer.write(batch).unwrap();
            store.account().reserve(MIN_MEMORY - 128 * KIB).unwrap();
        }
        assert_same_rows(writer.finish().unwrap().scan().open().unwrap(), &batches);
    }
}

#[test]
fn a_wide_table_is_compacted_and_imported_under_the_least_budget() {
    let ids: ArrayRef = Arc::new(Int64Array::from_iter_values(0..4000));
    let sparse = integers(5, 200, 4000, 100, i64::MAX);
    let batch = of_columns([ids].into_iter().chain(sparse.columns().to_vec()));
    let store = support::small(1).build().unwrap();
    let table = cached(&store, std::slice::from_ref(&batch));
    table.partition(0).unwrap().delete(&Vec::from_iter(0..2500)).unwrap();
    table.compact().unwrap();
    assert_eq!(segments(&table), 1);

    let mut stream = Vec::new();
    table.partition(0).unwrap().export(&mut stream).unwrap();
    let copy = store.unnamed_dataset().table(batch.schema()).unwrap();
    copy.import(0, stream.as_slice()).unwrap();
    assert_same_rows(copy.scan().open().unwrap(), &[batch.slice(2500, 1500)]);
    let last = copy.scan().fetch(&[1499]).unwrap();
    assert_eq!(last.column(0).as_primitive::<types::Int64Type>().values(), &[3999]);
}

#[test]
fn one_thread_interleaves_wide_writers_and_then_their_scans() {
    const WRITERS: usize = 20;
    let batches = slices(&integers(6, 150, 1200, 10, i64::MAX), 300);
    let store = support::small(1).build().unwrap();
    let table = store.unnamed_dataset().table(batches[0].schema()).unwrap();
    let mut writers = Vec::from_iter((0..WRITERS).map(|index| table.writer(index).unwrap()));
    for batch in &batches {
        writers.iter_mut().for_each(|writer| writer.write(batch).unwrap());
    }
    let open = |writer: forebay::TableWriter| writer.finish().unwrap().scan().open().unwrap();
    let mut scans = Vec::from_iter(writers.into_iter().map(open));
    assert_eq!(segments(&table), WRITERS as u64);
    let firsts = Vec::from_iter(scans.iter_mut().map(|scan| scan.next()));
    for (first, rest) in firsts.into_iter().zip(scans) {
        assert_same_rows(first.into_iter().chain(rest), &batches);
    }
}

#[test]
fn small_appends_are_compacted_into_more_rows_than_staging_holds() {
    // Each is nine tenths of what staging holds.
    let batches = slices(&integers(7, 200, 2900, 100, i64::MAX), 145);
    let store = support::small(0).build().unwrap();
    let table = store.unnamed_dataset().table(batches[0].schema()).unwrap();
    batches.iter().for_each(|batch| _ = table.append(0, batch).unwrap());
    table.compact().unwrap();
    assert!(segments(&table) <= 4, "{} segments", segments(&table));
    assert_same_rows(table.scan().open().unwrap(), &batches);
}

#[test]
fn a_merge_takes_no_more_rows_than_its_text_can_be_encoded_for() {
    const ROWS: usize = 40_000;
    let text: ArrayRef = Arc::new(StringArray::from_iter_values(vec!["twelve bytes"; ROWS]));
    let nulls = new_null_array(&arrow_schema::DataType::Int64, ROWS);
    let batch = of_columns([vec![text; 6], vec![nulls; 34]].concat());
    let store = support::small(0).build().unwrap();
    let bytes = stored_bytes(&cached(&store, &slices(&batch, 4000)));
    assert!(bytes < 256 * KIB as u64, "{bytes}");
}
