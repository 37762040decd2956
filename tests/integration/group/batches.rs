//! Key columns of any type come back with the right rows.

use crate::support::arrays::{random_array, random_type};
use crate::support::group_states::{Digest, Rows, Trace, builder};
use crate::support::{assert_nothing_held, small};
use fastrand::Rng;
use forebay::arrow::array::{Array, new_null_array};
use forebay::arrow::array::{ArrayRef, Int32Array, RecordBatch, StringArray, cast::AsArray};
use forebay::arrow::array::{
    DictionaryArray, Float64Array, Int16Array, RunArray, types::Int32Type,
};
use forebay::arrow::row::{RowConverter, SortField};
use forebay::{ErrorKind, FloatOrder, MIB};
use std::{collections::HashMap, sync::Arc};

/// Bytes that are equal where the values are. Arrow's row format is the oracle.
fn comparable(columns: &[ArrayRef]) -> Vec<Vec<u8>> {
    let types = columns.iter().map(|column| SortField::new(column.data_type().clone()));
    let rows = RowConverter::new(types.collect()).unwrap().convert_columns(columns).unwrap();
    rows.iter().map(|row| row.data().to_vec()).collect()
}

/// As [`comparable`], for one column with a dictionary replaced by its values. Arrow's `take` would
/// not do for that, since it ignores a null key if the values are run-end encoded.
fn comparable_values(column: &ArrayRef) -> Vec<Vec<u8>> {
    let Some(dictionary) = column.as_any_dictionary_opt() else {
        return comparable(std::slice::from_ref(column));
    };
    let null = comparable_values(&new_null_array(dictionary.values().data_type(), 1)).remove(0);
    if dictionary.values().is_empty() {
        return vec![null; column.len()];
    }
    let values = comparable_values(dictionary.values());
    let keys = dictionary.normalized_keys().into_iter().enumerate();
    keys.map(|(row, key)| if column.is_null(row) { &null } else { &values[key] }.clone()).collect()
}

#[test]
fn keys_of_random_types_match_a_hash_map() {
    for seed in 0..600 {
        let mut rng = Rng::with_seed(seed);
        let types = [random_type(&mut rng, 2), random_type(&mut rng, 0)];
        println!("seed {seed}: {types:?}");
        let [a, b] = types.map(|data_type| random_array(&mut rng, &data_type, 60));
        let store = small(0).build().unwrap();
        let batch = RecordBatch::try_from_iter([("a", a.clone()), ("b", b.clone())]).unwrap();
        // Arrow's row format compares floats by their bits.
        let built = builder::<Rows>(store.account())
            .float_order(FloatOrder::Total)
            .batches(batch.schema(), ["b", "a"]);
        let pairs = comparable_values(&b).into_iter().zip(comparable_values(&a));
        let keys = pairs.map(|(b, a)| [b, a].concat());
        let mut expected = HashMap::<_, Vec<u32>>::new();
        for (key, row) in keys.zip(0..) {
            expected.entry(key).or_default().push(row);
        }

        let mut grouper = built.unwrap();
        grouper.push(&batch, Rows::update).unwrap();
        for groups in grouper.finish().unwrap() {
            let groups = groups.unwrap();
            groups.keys.iter().for_each(|key| key.to_data().validate_full().unwrap());
            let types = format!("{:?}", groups.keys[1].data_type());
            assert!(!types.contains("Dictionary"), "{types}");
            for (key, rows) in comparable(&groups.keys).iter().zip(groups.states) {
                assert_eq!(Some(rows.0), expected.remove(key));
            }
        }
        assert_eq!(expected.len(), 0);
    }
}

#[test]
fn strings_of_changing_length_spill_and_nulls_group_together() {
    let store = small(1).build().unwrap();
    let query = store.account().child("query").limit(MIB).open().unwrap();
    let word = |n: usize| format!("{}{n}", "x".repeat(if n % 5000 < 20 { 20_000 } else { 30 }));
    let words: StringArray = (0..20_000).map(|n| (n != 9).then(|| word(n))).collect();
    let picks: Int32Array = (0..20_000).map(|n| (n % 100 != 50).then_some(n)).collect();
    let column: ArrayRef = Arc::new(DictionaryArray::<Int32Type>::new(picks, Arc::new(words)));
    let batch = RecordBatch::try_from_iter([("word", column)]).unwrap();

    let mut grouper = builder(&query).compress(false).batches(batch.schema(), ["word"]).unwrap();
    (0..2).for_each(|_| grouper.push(&batch, Digest::update).unwrap());
    let mut found = HashMap::new();
    let mut batches = grouper.finish().unwrap();
    for groups in &mut batches {
        let groups = groups.unwrap();
        for (word, state) in groups.keys[0].as_string::<i32>().iter().zip(groups.states) {
            assert_eq!(found.insert(word.map(str::to_owned), state.count), None);
        }
    }
    let kept = (0..20_000).filter(|n| *n != 9 && n % 100 != 50);
    assert!(found == kept.map(|n| (Some(word(n)), 2)).chain([(None, 2 * 201)]).collect());
    assert!(store.stats().disk_bytes_written > 0);
    assert_nothing_held(&store);
}

#[test]
fn wrong_keys_and_batches_are_refused() {
    let store = small(0).build().unwrap();
    let batch = |column: ArrayRef| RecordBatch::try_from_iter([("id", column)]).unwrap();
    let schema = batch(Arc::new(Int32Array::from(vec![1]))).schema();
    let build = |keys: &[&str]| builder::<Digest>(store.account()).batches(schema.clone(), keys);

    assert_eq!(build(&[]).unwrap_err().kind(), ErrorKind::InvalidInput);
    let unknown = build(&["name"]).unwrap_err();
    assert_eq!(
        unknown.to_string(),
        r#"cannot group by "name": there is no such column among ["id"]"#
    );
    let strings = batch(Arc::new(StringArray::from(vec!["1"])));
    let mut grouper = build(&["id"]).unwrap();
    assert_eq!(grouper.push(&strings, Digest::update).unwrap_err().kind(), ErrorKind::TypeMismatch);
    grouper.push(&batch(Arc::new(Int32Array::from(vec![7, 7]))), Digest::update).unwrap();
    assert_eq!(grouper.finish().unwrap().next().unwrap().unwrap().states[0].count, 2);
    assert_nothing_held(&store);
}

#[test]
fn floats_nested_in_keys_of_any_type_come_back_with_their_bits() {
    let store = small(0).build().unwrap();
    let mut tried = 0;
    for seed in 0..1500 {
        let mut rng = Rng::with_seed(seed);
        let data_type = random_type(&mut rng, 2);
        if !data_type.to_string().contains("Float") {
            continue;
        }
        let column = random_array(&mut rng, &data_type, 200);
        let batch = RecordBatch::try_from_iter([("x", column.clone())]).unwrap();
        let mut grouper = builder::<Rows>(store.account()).batches(batch.schema(), ["x"]).unwrap();
        println!("seed {seed}: {data_type}");
        tried += 1;
        grouper.push(&batch, Rows::update).unwrap();
        let pushed = comparable_values(&column);
        for groups in grouper.finish().unwrap().map(Result::unwrap) {
            for (key, rows) in comparable(&groups.keys).iter().zip(groups.states) {
                assert_eq!(*key, pushed[rows.0[0] as usize]);
            }
        }
    }
    assert!(tried > 100, "{tried}");
}

#[test]
fn a_key_that_is_too_large_fails_whether_or_not_it_needs_a_patch() {
    let store = small(0).build().unwrap();
    for float in [1., -0.] {
        let floats: ArrayRef = Arc::new(Float64Array::from(vec![float; 2]));
        let texts: ArrayRef = Arc::new(StringArray::from(vec!["ash".into(), "x".repeat(MIB)]));
        let batch = RecordBatch::try_from_iter([("x", floats), ("text", texts)]).unwrap();
        let mut grouper = builder(store.account()).batches(batch.schema(), ["x", "text"]).unwrap();
        let error = grouper.push(&batch, Digest::update).unwrap_err();
        assert!(error.to_string().contains("largest_group"), "{error}");
        assert_eq!(grouper.finish().unwrap_err().kind(), ErrorKind::TooLarge);
        assert_nothing_held(&store);
    }
}

#[test]
fn keys_of_nearly_the_largest_size_keep_their_patches() {
    const LARGEST: usize = 100_000;
    let store = small(0).build().unwrap();
    // The short keys put each long one at another place in the buffer.
    let text = |row: usize| "x".repeat(if row % 20 == 19 { LARGEST - 100 - row } else { 3 * row });
    let texts: ArrayRef = Arc::new(StringArray::from_iter_values((0..400).map(text)));
    let zeros: ArrayRef = Arc::new(Float64Array::from(vec![-0.; 400]));
    let batch = RecordBatch::try_from_iter([("text", texts), ("x", zeros)]).unwrap();
    let builder = builder::<Rows>(store.account()).largest_group(LARGEST);
    let mut grouper = builder.batches(batch.schema(), ["text", "x"]).unwrap();
    grouper.push(&batch, Rows::update).unwrap();

    let pushed = comparable(batch.columns());
    let mut count = 0;
    for groups in grouper.finish().unwrap().map(Result::unwrap) {
        for (key, rows) in comparable(&groups.keys).iter().zip(groups.states) {
            assert!(*key == pushed[rows.0[0] as usize]);
            count += 1;
        }
    }
    assert_eq!(count, 400);
}

#[test]
fn a_batch_of_groups_ends_before_its_run_ends_overflow() {
    const ROWS: i16 = 20_000;
    let store = small(0).memory(64 * MIB).build().unwrap();
    let batch = |first: i32| {
        let values = Int32Array::from_iter_values(first..first + i32::from(ROWS));
        let runs = RunArray::try_new(&Int16Array::from_iter_values(1..=ROWS), &values).unwrap();
        RecordBatch::try_from_iter([("id", Arc::new(runs) as ArrayRef)]).unwrap()
    };
    // By its bytes, one batch would have room for all the groups.
    let builder = builder::<Digest>(store.account()).largest_group(2 * MIB);
    let mut grouper = builder.batches(batch(0).schema(), ["id"]).unwrap();
    for first in [0, ROWS.into()] {
        grouper.push(&batch(first), Digest::update).unwrap();
    }
    let sizes = grouper.finish().unwrap().map(|groups| groups.unwrap().keys[0].len());
    assert_eq!(Vec::from_iter(sizes), [32_767, 7233]);
}

#[test]
fn a_null_key_of_a_dictionary_of_runs_is_not_taken_for_a_value() {
    let store = small(0).build().unwrap();
    let runs = RunArray::try_new(&Int16Array::from(vec![1]), &Int32Array::from(vec![7])).unwrap();
    let keys = Int32Array::from(vec![Some(0), None, Some(0)]);
    let column: ArrayRef = Arc::new(DictionaryArray::new(keys, Arc::new(runs)));
    let batch = RecordBatch::try_from_iter([("x", column)]).unwrap();
    let mut grouper = builder(store.account()).batches(batch.schema(), ["x"]).unwrap();
    grouper.push(&batch, Rows::update).unwrap();

    let groups = grouper.finish().unwrap().next().unwrap().unwrap();
    let nulls = groups.keys[0].logical_nulls().unwrap();
    let mut found = Vec::from_iter(nulls.iter().zip(groups.states.into_iter().map(|rows| rows.0)));
    found.sort();
    assert_eq!(found, [(false, vec![1]), (true, vec![0, 2])]);
}
