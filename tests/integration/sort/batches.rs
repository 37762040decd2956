//! Batches of any types come out as Arrow's comparator and a stable sort would leave them.

use crate::support::arrays::{random_array, random_type};
use crate::support::equality::same;
use crate::support::{assert_nothing_held, small};
use arrow_array::types::{Int8Type, Int32Type};
use arrow_array::{
    Array, ArrayRef, DictionaryArray, Int32Array, ListArray, RecordBatch, StringArray,
    cast::AsArray, record_batch,
};
use arrow_buffer::OffsetBuffer;
use arrow_ord::ord::make_comparator;
use arrow_schema::{DataType, Field, Schema, SortOptions, UnionFields, UnionMode};
use fastrand::Rng;
use forebay::buffer::{SortKey, Sorter};
use forebay::{ErrorKind, FloatOrder, KIB, MIB};
use std::cmp::Ordering;
use std::sync::Arc;

/// Checks that `sorter` gives the rows of `input` that `order` lists, as batch and row.
#[track_caller]
pub fn assert_sorts(mut sorter: Sorter, input: &[RecordBatch], order: &[(usize, usize)]) {
    input.iter().for_each(|batch| sorter.push(batch).unwrap());
    let mut order = order.iter();
    for found in sorter.finish().unwrap() {
        let found = found.unwrap();
        assert_eq!(found.schema(), input[0].schema());
        found.columns().iter().for_each(|column| column.to_data().validate_full().unwrap());
        for at in 0..found.num_rows() {
            let &(batch, row) = order.next().expect("too many rows");
            for (a, b) in found.columns().iter().zip(input[batch].columns()) {
                assert!(same(a, at, b, row), "row {row} of batch {batch}: {}", a.data_type());
            }
        }
    }
    assert_eq!(order.len(), 0);
}

#[test]
fn any_types_sort_stably_under_any_budget() {
    let mut spilled = 0;
    for seed in crate::support::seeds(150) {
        let rng = &mut Rng::with_seed(seed);
        let store = small(rng.usize(..2)).build().unwrap();
        let query = store.account().child("query").limit(rng.usize(1100..2000) * KIB);
        let query = query.open().unwrap();
        let key_count = rng.usize(1..4);
        let mut fields = Vec::new();
        while fields.len() < key_count + 3 {
            let data_type = random_type(rng, 2);
            let name = data_type.to_string();
            if fields.len() >= key_count || !(name.contains("Map") || name.contains("Union")) {
                fields.push(Field::new(fields.len().to_string(), data_type, true));
            }
        }
        let schema = Arc::new(Schema::new(fields));
        println!("seed {seed}: {schema}");
        let most = if seed % 15 == 0 { 12_000 } else { 100 };
        let input: Vec<_> = (0..3)
            .map(|_| {
                let rows = rng.usize(..most);
                let columns =
                    schema.fields().iter().map(|f| random_array(rng, f.data_type(), rows));
                RecordBatch::try_new(schema.clone(), columns.collect()).unwrap()
            })
            .collect();

        let options: Vec<_> =
            (0..key_count).map(|_| SortOptions::new(rng.bool(), rng.bool())).collect();
        let comparators = |a: &RecordBatch, b: &RecordBatch| -> Vec<_> {
            let columns = a.columns().iter().zip(b.columns()).zip(&options);
            columns.map(|((a, b), &options)| make_comparator(a, b, options).unwrap()).collect()
        };
        let pairs: Vec<Vec<_>> =
            input.iter().map(|a| input.iter().map(|b| comparators(a, b)).collect()).collect();
        let mut order: Vec<_> = (0..3)
            .flat_map(|batch| (0..input[batch].num_rows()).map(move |r| (batch, r)))
            .collect();
        order.sort_by(|a, b| {
            let keys = pairs[a.0][b.0].iter();
            keys.fold(Ordering::Equal, |order, compare| order.then_with(|| compare(a.1, b.1)))
        });
        let limit = if rng.u8(..4) == 0 { rng.usize(..=order.len()) } else { usize::MAX };
        order.truncate(limit);

        let keys = options.iter().enumerate().map(|(index, options)| {
            let key = if options.descending { SortKey::descending } else { SortKey::ascending };
            // Arrow's comparator has floats in the total order.
            let key = key(index.to_string()).float_order(FloatOrder::Total);
            if options.nulls_first { key.nulls_first() } else { key }
        });
        let builder = Sorter::builder(&query).limit(limit).compress(rng.bool());
        assert_sorts(builder.batches(schema, keys).unwrap(), &input, &order);
        spilled += usize::from(store.stats().disk_bytes_written > 0);
        assert_nothing_held(&store);
    }
    assert!(spilled >= 3, "only {spilled} spilled");
}

#[test]
fn small_dictionaries_that_differ_never_overflow_their_keys() {
    let batch = |number: i32| {
        let words: Vec<_> = (0..128).map(|word| format!("{number} {word}")).collect();
        let keys = (0..=127).collect::<Vec<i8>>().into();
        let words: ArrayRef =
            Arc::new(DictionaryArray::<Int8Type>::new(keys, Arc::new(StringArray::from(words))));
        let item = Arc::new(Field::new("item", words.data_type().clone(), true));
        let lists = ListArray::new(item, OffsetBuffer::from_lengths([4; 32]), words.clone(), None);
        let ranks: ArrayRef = Arc::new(Int32Array::from_iter_values(0..32));
        [("word", words.slice(0, 32)), ("list", Arc::new(lists) as _)]
            .map(|column| RecordBatch::try_from_iter([("rank", ranks.clone()), column]).unwrap())
    };
    let store = small(0).build().unwrap();
    let order: Vec<_> = (0..32).flat_map(|row| (0..9).map(move |batch| (batch, row))).collect();
    for shape in 0..2 {
        let input: Vec<_> = (0..9).map(|number| batch(number)[shape].clone()).collect();
        let sorter = Sorter::new(store.account(), input[0].schema(), [SortKey::ascending("rank")]);
        assert_sorts(sorter.unwrap(), &input, &order);
    }
}

#[test]
fn rows_larger_than_a_block_sort_and_those_too_large_are_refused() {
    let store = small(0).build().unwrap();
    let texts = |rows: usize, len| {
        let texts = (0..rows).map(|row| format!("{}{:02}", "x".repeat(len), rows - row));
        let texts: ArrayRef = Arc::new(StringArray::from_iter_values(texts));
        RecordBatch::try_from_iter([("text", texts)]).unwrap()
    };
    let input = [texts(30, 200 * KIB)];
    let open = || Sorter::new(store.account(), input[0].schema(), [SortKey::ascending("text")]);
    assert_sorts(open().unwrap(), &input, &(0..30).rev().map(|row| (0, row)).collect::<Vec<_>>());

    let mut sorter = open().unwrap();
    sorter.push(&input[0]).unwrap();
    assert_eq!(sorter.push(&texts(1, MIB)).unwrap_err().kind(), ErrorKind::TooLarge);
    assert_nothing_held(&store);
}

#[test]
fn a_bad_key_is_named() {
    let store = small(0).build().unwrap();
    let union = UnionFields::from_fields([Field::new("a", DataType::Int8, true)]);
    let schema = Arc::new(Schema::new(vec![
        Field::new("twice", DataType::Int32, true),
        Field::new("twice", DataType::Int32, true),
        Field::new("either", DataType::Union(union, UnionMode::Dense), true),
    ]));
    for (key, kind, why) in [
        (Some("absent"), ErrorKind::NotFound, "\"absent\": there is no such column"),
        (Some("twice"), ErrorKind::InvalidInput, "several columns named \"twice\""),
        (Some("either"), ErrorKind::InvalidInput, "has no order"),
        (None, ErrorKind::InvalidInput, "at least one key"),
    ] {
        let keys = key.map(SortKey::ascending);
        let error = Sorter::new(store.account(), schema.clone(), keys).unwrap_err();
        assert!(error.kind() == kind && error.to_string().contains(why), "{error:?}");
    }
    assert_nothing_held(&store);
}

#[test]
fn a_batch_of_another_schema_is_refused() {
    let store = small(0).build().unwrap();
    let schema = Arc::new(Schema::new(vec![Field::new("a", DataType::Int32, false)]));
    for batch in [
        record_batch!(("a", Int64, [1])),
        record_batch!(("b", Int32, [1])),
        record_batch!(("a", Int32, [Some(1), None])),
        record_batch!(("a", Int32, [1]), ("b", Int32, [1])),
    ] {
        let keys = [SortKey::ascending("a")];
        let mut sorter = Sorter::new(store.account(), schema.clone(), keys).unwrap();
        assert_eq!(sorter.push(&batch.unwrap()).unwrap_err().kind(), ErrorKind::TypeMismatch);
        sorter.push(&record_batch!(("a", Int32, [1])).unwrap()).unwrap();
        assert_eq!(sorter.finish().unwrap().next().unwrap().unwrap().num_rows(), 1);
    }
}

#[test]
fn nulls_go_last_in_either_direction_by_default() {
    let store = small(0).build().unwrap();
    let batch = record_batch!(("a", Int32, [Some(-1), None, Some(2)])).unwrap();
    for (key, expected) in [
        (SortKey::ascending("a"), [Some(-1), Some(2), None]),
        (SortKey::descending("a"), [Some(2), Some(-1), None]),
    ] {
        let mut sorter = Sorter::new(store.account(), batch.schema(), [key]).unwrap();
        sorter.push(&batch).unwrap();
        let sorted = sorter.finish().unwrap().next().unwrap().unwrap();
        assert!(sorted.column(0).as_primitive::<Int32Type>().iter().eq(expected));
    }
}

#[test]
fn a_failure_between_two_batches_is_not_taken_for_the_end() {
    let batch = |words: Vec<String>| {
        let words: DictionaryArray<Int8Type> = words.iter().map(String::as_str).collect();
        RecordBatch::try_from_iter([("word", Arc::new(words) as ArrayRef)]).unwrap()
    };
    // Two batches of distinct words, and after them enough rows to be worth revoking.
    let numbers = |range: std::ops::Range<i32>| batch(range.map(|it| it.to_string()).collect());
    let input = [numbers(0..100), numbers(100..200), batch(vec!["z".repeat(500); 9500])];
    let store = small(0).memory(16 * MIB).no_spill().build().unwrap();
    let keys = [SortKey::ascending("word")];
    let mut sorter = Sorter::new(store.account(), input[0].schema(), keys).unwrap();
    input.iter().for_each(|batch| sorter.push(batch).unwrap());
    let mut sorted = sorter.finish().unwrap();
    // The narrow keys end this batch early, and the row that did not fit is held over.
    assert!(sorted.next().unwrap().unwrap().num_rows() < 200);

    // A rival asks for the sorter's memory, and there is nowhere to put its rows.
    assert!(store.account().reserve(10 * MIB).is_err() && sorted.revocations().is_requested());
    let failure = sorted.answer_revocation().unwrap_err();
    assert_eq!(sorted.next().expect("rows are missing").unwrap_err().kind(), failure.kind());
}
