//! Columns whose rows are small beside the values that they share: what they cost follows the rows.

use crate::support::arrays::{random_array, random_type};
use crate::support::ordered::{assert_order_kept, ids_of, leveled, levels_of};
use crate::support::tables::{LAYOUTS, assert_same_rows, cache};
use crate::support::{assert_nothing_held, eventually, seeds, small};
use arrow_array::types::Int32Type;
use arrow_array::*;
use arrow_buffer::OffsetBuffer;
use arrow_schema::Field;
use forebay::buffer::{HashJoin, Hashed, Shuffle, queue};
use forebay::{Account, KIB, Kind, MIB};
use std::sync::Arc;
use std::time::Duration;

/// Distinct strings of `len` bytes, which hardly compress.
fn words(count: usize, len: usize) -> Vec<String> {
    let mut rng = fastrand::Rng::with_seed(count as u64);
    (0..count).map(|_| (0..len).map(|_| rng.alphanumeric()).collect()).collect()
}

/// 32 columns, each with a dictionary of 15 KiB, so that a row has 128 bytes of keys. The rows use
/// only the first few entries.
fn many_dictionaries(rows: usize) -> RecordBatch {
    let values = Arc::new(StringArray::from(words(150, 100)));
    let keys = Int32Array::from_iter_values((0..rows as i32).map(|row| row % 3));
    let column: ArrayRef = Arc::new(DictionaryArray::new(keys, values));
    RecordBatch::try_from_iter((0..32).map(|index| (format!("c{index}"), column.clone()))).unwrap()
}

/// The same columns, each as the item of a list within a struct.
fn nested(batch: &RecordBatch) -> RecordBatch {
    let nest = |column: &ArrayRef| -> ArrayRef {
        let item = Arc::new(Field::new_list_field(column.data_type().clone(), true));
        let offsets = OffsetBuffer::from_lengths(vec![1; column.len()]);
        let list: ArrayRef = Arc::new(ListArray::new(item, offsets, column.clone(), None));
        Arc::new(StructArray::try_from(vec![("list", list)]).unwrap())
    };
    let names = batch.schema_ref().fields().iter().map(|field| field.name());
    RecordBatch::try_from_iter(names.zip(batch.columns().iter().map(nest))).unwrap()
}

fn through_queue(account: &Account, batches: &[RecordBatch]) -> Vec<RecordBatch> {
    let (mut writer, reader) = queue(account, batches[0].schema()).unwrap();
    batches.iter().for_each(|batch| writer.push(batch).unwrap());
    writer.finish().unwrap();
    reader.map(Result::unwrap).collect()
}

fn slices(batch: &RecordBatch, rows: usize) -> Vec<RecordBatch> {
    (0..batch.num_rows()).step_by(rows).map(|start| batch.slice(start, rows)).collect()
}

fn hashes(batch: &RecordBatch) -> Vec<u64> {
    ids_of(batch).iter().map(|&id| id as u64).collect()
}

#[test]
fn a_table_of_many_dictionaries_stores_about_its_keys() {
    const ROWS: usize = 200;
    for batch in [many_dictionaries(ROWS), nested(&many_dictionaries(ROWS))] {
        for layout in LAYOUTS {
            let store = small(0).build().unwrap();
            let table = cache(&store, layout, batch.schema(), std::slice::from_ref(&batch));
            let bytes = table.size().cached_bytes as usize;
            assert!(bytes < 100 * KIB, "{bytes} bytes in {layout:?}");
            assert_same_rows(table.scan().open().unwrap(), std::slice::from_ref(&batch));
        }
    }
}

#[test]
fn a_queue_takes_small_rows_of_many_dictionaries() {
    let store = small(0).build().unwrap();
    let batches = slices(&many_dictionaries(200), 1);
    let found = through_queue(store.account(), &batches);
    assert_eq!(found.len(), 1);
    assert_same_rows(found.into_iter().map(Ok), &batches);
}

#[test]
fn a_shuffle_of_many_dictionaries_spills_no_more_than_its_rows() {
    const ROWS: usize = 4000;
    const PARTITIONS: usize = 8;
    let batch = many_dictionaries(ROWS).project(&[0, 1, 2, 3, 4, 5, 6, 7]).unwrap();
    let store = small(0).build().unwrap();
    let mut shuffle = Shuffle::new(store.account(), batch.schema(), PARTITIONS).unwrap();
    shuffle.push(&batch, &Vec::from_iter(0..ROWS as u64)).unwrap();
    store.account().spill().unwrap();
    let written = store.stats().disk_bytes_written as usize;
    assert!(written <= 2 * ROWS * 8 * size_of::<i32>(), "{written}");

    let mut rows = 0;
    for partition in 0..PARTITIONS {
        while let Some(found) = shuffle.pop(partition).unwrap() {
            rows += found.batch.num_rows();
        }
    }
    assert_eq!(rows, ROWS);
}

/// Eight columns whose rows use all 500 entries of their dictionary, which follows from `seed`.
fn evenly_used(rows: usize, seed: usize) -> RecordBatch {
    let values = Arc::new(StringArray::from(words(500 + seed, 20)));
    let keys =
        Int32Array::from_iter((0..rows as i32).map(|row| (row % 9 > 0).then_some(row % 499)));
    let column: ArrayRef = Arc::new(DictionaryArray::new(keys, values));
    RecordBatch::try_from_iter((0..8).map(|index| (format!("c{index}"), column.clone()))).unwrap()
}

#[test]
fn a_shuffle_keeps_an_unordered_dictionary_once_when_many_rows_use_it() {
    const ROWS: usize = 10_000;
    const PARTITIONS: usize = 40;
    for (batch, row_bytes) in [(evenly_used(ROWS, 0), 40), (nested(&evenly_used(ROWS, 0)), 72)] {
        let store = small(0).build().unwrap();
        let mut shuffle = Shuffle::new(store.account(), batch.schema(), PARTITIONS).unwrap();
        shuffle.push(&batch, &Vec::from_iter(0..ROWS as u64)).unwrap();
        store.account().spill().unwrap();
        let written = store.stats().disk_bytes_written as usize;
        assert!(written <= 3 * ROWS * row_bytes / 2, "{written}");

        for partition in 0..PARTITIONS {
            let rows = UInt32Array::from_iter_values((partition as u32..ROWS as u32).step_by(40));
            let expected = arrow_select::take::take_record_batch(&batch, &rows).unwrap();
            let popped = std::iter::from_fn(|| shuffle.pop(partition).unwrap());
            assert_same_rows(popped.map(|rows| Ok(rows.batch)), &[expected]);
        }
        drop(shuffle);
        assert_nothing_held(&store);
    }
}

#[test]
fn a_queue_keeps_unordered_dictionaries_of_any_values() {
    let store = small(0).build().unwrap();
    for seed in seeds(30) {
        println!("seed {seed}");
        let rng = &mut fastrand::Rng::with_seed(seed);
        let value_type = random_type(rng, 2);
        let values = [100, 120].map(|entries| random_array(rng, &value_type, entries));
        // The second is kept beside the first, which then comes too seldom to get its id back.
        let batches = [(0, 4200), (0, 50), (1, 4200), (0, 50)].map(|(which, rows)| {
            let keys =
                Int32Array::from_iter((0..rows).map(|_| rng.bool().then(|| rng.i32(0..100))));
            let column: ArrayRef = Arc::new(DictionaryArray::new(keys, values[which].clone()));
            RecordBatch::try_from_iter_with_nullable([("c", column, true)]).unwrap()
        });
        assert_same_rows(through_queue(store.account(), &batches).into_iter().map(Ok), &batches);
    }
    assert_nothing_held(&store);
}

#[test]
fn unordered_dictionaries_that_alternate_still_share_their_blocks() {
    let sources = [0, 1].map(|seed| evenly_used(5000, seed));
    let mut batches = sources.to_vec();
    batches.extend((0..200).map(|row| sources[row % 2].slice(row, 1)));
    let store = small(0).build().unwrap();
    let found = through_queue(store.account(), &batches);
    assert!(found.len() < 20, "{}", found.len());
    assert_same_rows(found.into_iter().map(Ok), &batches);
}

/// Columns of three kinds in which every row shares one value of `len` bytes.
fn one_shared_value(rows: usize, len: usize) -> [RecordBatch; 3] {
    let value = StringArray::from(words(1, len));
    let keys = Int32Array::from(vec![0; rows]);
    let views = arrow_select::take::take(&StringViewArray::from(&value), &keys, None).unwrap();
    let runs = RunArray::<Int32Type>::try_new(&vec![rows as i32].into(), &value).unwrap();
    let columns: [ArrayRef; 3] =
        [Arc::new(DictionaryArray::new(keys, Arc::new(value))), views, Arc::new(runs)];
    columns.map(|column| RecordBatch::try_from_iter([("only", column)]).unwrap())
}

#[test]
fn a_table_stores_a_shared_value_once_even_if_it_fills_a_segment() {
    // A segment has 256 KiB.
    for len in [150 * KIB, 300 * KIB] {
        for batch in one_shared_value(40, len) {
            for layout in LAYOUTS {
                let store = small(0).build().unwrap();
                let table = cache(&store, layout, batch.schema(), std::slice::from_ref(&batch));
                let bytes = table.size().cached_bytes as usize;
                assert!(bytes < len + 16 * KIB, "{bytes} bytes for {}", batch.schema());
                assert_same_rows(table.scan().open().unwrap(), std::slice::from_ref(&batch));
            }
        }
    }
}

#[test]
fn a_queue_stores_a_shared_value_once_even_if_it_fills_a_block() {
    let store = small(0).build().unwrap();
    for batch in one_shared_value(40, 80 * KIB) {
        let found = through_queue(store.account(), std::slice::from_ref(&batch));
        assert_eq!(found.len(), 1, "{}", batch.schema());
        assert_same_rows(found.into_iter().map(Ok), &[batch]);
    }
}

/// Rows whose two ordered dictionaries, one of them nested, have 400 KB each: six blocks.
fn large_ordered(rows: usize) -> RecordBatch {
    leveled(0..rows as i64, &words(4000, 100))
}

#[test]
fn a_queue_keeps_a_large_ordered_dictionary_once() {
    let input = large_ordered(20_000);
    let store = small(0).build().unwrap();
    let (mut writer, reader) = queue(store.account(), input.schema()).unwrap();
    slices(&input, 1000).iter().for_each(|batch| writer.push(batch).unwrap());
    writer.finish().unwrap();
    store.account().spill().unwrap();
    let written = store.stats().disk_bytes_written as usize;
    assert!((1..MIB).contains(&written), "{written}");

    let found: Vec<_> = reader.map(Result::unwrap).collect();
    assert_eq!(found.iter().map(RecordBatch::num_rows).sum::<usize>(), 20_000);
    assert_order_kept(found.last().unwrap(), &input);
    // Reading has not copied the dictionary for each block either.
    let address = |batch: &RecordBatch| levels_of(batch)[0].as_ptr();
    assert!(found.iter().all(|batch| address(batch) == address(&found[0])));
    assert_nothing_held(&store);
}

#[test]
fn a_shuffle_keeps_a_large_ordered_dictionary_once() {
    const PARTITIONS: usize = 20;
    let input = large_ordered(20_000);
    let store = small(0).memory(16 * MIB).build().unwrap();
    let mut shuffle = Shuffle::new(store.account(), input.schema(), PARTITIONS).unwrap();
    slices(&input, 1000).iter().for_each(|batch| shuffle.push(batch, &hashes(batch)).unwrap());
    assert_eq!(store.stats().disk_bytes_written, 0);

    let mut rows = 0;
    for partition in 0..PARTITIONS {
        while let Some(found) = shuffle.pop(partition).unwrap() {
            rows += found.batch.num_rows();
            if partition == 0 {
                assert_order_kept(&found.batch, &input);
            }
        }
    }
    assert_eq!(rows, 20_000);
    drop(shuffle);
    assert_nothing_held(&store);
}

#[test]
fn a_join_keeps_a_large_ordered_dictionary_once_for_each_side() {
    let input = large_ordered(5000);
    let store = small(0).memory(8 * MIB).build().unwrap();
    let mut join = HashJoin::new(store.account(), input.schema(), input.schema(), 0).unwrap();
    join.push_build(&input, &hashes(&input)).unwrap();
    join.push_probe(&input, &hashes(&input)).unwrap();
    join.finish().unwrap();
    let mut found = Vec::new();
    loop {
        let build = |rows: Vec<Hashed<RecordBatch>>| {
            found.extend(rows.into_iter().map(|rows| rows.batch));
            Ok(())
        };
        let Some(probe) = join.next_probe(build).unwrap() else { break };
        found.push(probe.rows.batch);
    }
    assert_eq!(found.iter().map(RecordBatch::num_rows).sum::<usize>(), 10_000);
    assert_order_kept(&found[0], &input);
    assert_order_kept(found.last().unwrap(), &input);
    assert_eq!(store.stats().disk_bytes_written, 0);
    assert_nothing_held(&store);
}

#[test]
fn a_queue_gives_each_row_its_own_order_however_many_there_are() {
    // More orders than are kept apart, and the first ones again at the end.
    let order = |number: usize| words(100 + number % 40, 10);
    let batches = Vec::from_iter((0..45).map(|n| leveled(n * 10..n * 10 + 10, &order(n as usize))));
    let store = small(0).build().unwrap();
    let found = through_queue(store.account(), &batches);
    for batch in &found {
        assert!(ids_of(batch).iter().all(|&id| levels_of(batch) == order(id as usize / 10)));
    }
    assert_same_rows(found.into_iter().map(Ok), &batches);
    assert_nothing_held(&store);
}

#[test]
fn a_queue_keeps_only_the_longest_of_a_growing_ordered_dictionary() {
    let levels = words(3000, 40);
    let batch = |n: i64| leveled(n * 10..n * 10 + 10, &levels[..100 * (n as usize + 1)]);
    let batches = Vec::from_iter((0..30).map(batch));
    let store = small(0).build().unwrap();
    let found = through_queue(store.account(), &batches);
    assert_eq!(found.len(), 1);
    assert_eq!(levels_of(&found[0]), levels);
    assert_same_rows(found.into_iter().map(Ok), &batches);
}

#[test]
fn a_large_ordered_dictionary_waits_for_memory_that_can_be_revoked() {
    let input = large_ordered(100);
    for is_queue in [false, true] {
        let store = small(0).revocation_patience(Duration::from_secs(60)).build().unwrap();
        let (mut writer, mut reader) = queue(store.account(), input.schema()).unwrap();
        let mut shuffle = Shuffle::new(store.account(), input.schema(), 1).unwrap();
        let mut rival = store.account().reservation(Kind::Revocable, "rival");
        rival.try_grow(store.account().available()).unwrap();
        std::thread::spawn(move || eventually("it is revoked", || rival.is_revoked()));
        let found = if is_queue {
            writer.push(&input).unwrap();
            reader.next().unwrap().unwrap()
        } else {
            shuffle.push(&input, &hashes(&input)).unwrap();
            shuffle.pop(0).unwrap().unwrap().batch
        };
        assert_eq!(assert_order_kept(&found, &input), 100);
    }
}

#[test]
fn an_unordered_dictionary_does_not_use_up_the_share_of_an_ordered_one() {
    let column = |entries: usize| -> ArrayRef {
        let mut values = StringArray::from(words(entries, 1000));
        values.shrink_to_fit();
        let keys = Int32Array::from_iter_values((0..5000).map(|row| row % 3));
        Arc::new(DictionaryArray::new(keys, Arc::new(values)))
    };
    // Each is within its own share of 8 MiB, and together they are over half.
    let columns = vec![column(700), column(3200)];
    let field = |name| Field::new(name, columns[0].data_type().clone(), false);
    let fields = vec![field("unordered"), field("ordered").with_dict_is_ordered(true)];
    let batches =
        [RecordBatch::try_new(arrow_schema::Schema::new(fields).into(), columns).unwrap()];
    let store = small(0).memory(8 * MIB).build().unwrap();
    let found = through_queue(store.account(), &batches);
    assert_eq!(found.iter().map(RecordBatch::num_rows).sum::<usize>(), 5000);
    let entries = |batch: &RecordBatch| batch["ordered"].to_data().child_data()[0].len();
    assert!(found.iter().all(|batch| entries(batch) == 3200));
}
