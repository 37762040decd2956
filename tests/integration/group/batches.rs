//! Key columns of any type come back with the right rows.

use crate::support::arrays::{random_array, random_type};
use crate::support::group_states::{Digest, Rows, Trace, builder};
use crate::support::{assert_nothing_held, small};
use fastrand::Rng;
use forebay::arrow::array::{ArrayRef, Int32Array, RecordBatch, StringArray, cast::AsArray};
use forebay::arrow::array::{DictionaryArray, types::Int32Type};
use forebay::arrow::row::{RowConverter, SortField};
use forebay::arrow::select::take::take;
use forebay::{ErrorKind, FloatOrder, MIB};
use std::{collections::HashMap, sync::Arc};

/// Bytes that are equal where the values are, if Arrow's row format takes the columns.
fn comparable(columns: &[ArrayRef]) -> Option<Vec<Vec<u8>>> {
    let types = columns.iter().map(|column| SortField::new(column.data_type().clone()));
    let rows = RowConverter::new(types.collect()).ok()?.convert_columns(columns).unwrap();
    Some(rows.iter().map(|row| row.data().to_vec()).collect())
}

#[test]
fn keys_of_random_types_match_a_hash_map() {
    for seed in 0..300 {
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
        if built.as_ref().is_err_and(|error| error.to_string().contains("a union in a key")) {
            assert!(a.data_type().to_string().contains("Union"));
            continue;
        }
        let a = match a.as_any_dictionary_opt() {
            Some(dictionary) => take(dictionary.values(), dictionary.keys(), None).unwrap(),
            None => a,
        };
        let Some(keys) = comparable(&[b, a]) else {
            assert_eq!(built.unwrap_err().kind(), ErrorKind::InvalidInput);
            continue;
        };
        let mut expected = HashMap::<_, Vec<u32>>::new();
        for (key, row) in keys.into_iter().zip(0..) {
            expected.entry(key).or_default().push(row);
        }

        let mut grouper = built.unwrap();
        grouper.push(&batch, Rows::update).unwrap();
        for groups in grouper.finish().unwrap() {
            let groups = groups.unwrap();
            groups.keys.iter().for_each(|key| key.to_data().validate_full().unwrap());
            for (key, rows) in comparable(&groups.keys).unwrap().iter().zip(groups.states) {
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
        // The test above checks which types are refused.
        let Ok(mut grouper) = builder::<Rows>(store.account()).batches(batch.schema(), ["x"])
        else {
            continue;
        };
        println!("seed {seed}: {data_type}");
        tried += 1;
        grouper.push(&batch, Rows::update).unwrap();
        let pushed = match column.as_any_dictionary_opt() {
            Some(dictionary) => take(dictionary.values(), dictionary.keys(), None).unwrap(),
            None => column,
        };
        let pushed = comparable(&[pushed]).unwrap();
        for groups in grouper.finish().unwrap().map(Result::unwrap) {
            for (key, rows) in comparable(&groups.keys).unwrap().iter().zip(groups.states) {
                assert_eq!(*key, pushed[rows.0[0] as usize]);
            }
        }
    }
    assert!(tried > 100, "{tried}");
}
