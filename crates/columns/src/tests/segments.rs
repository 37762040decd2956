//! Where staging ends one segment and starts the next.

use arrow_array::cast::AsArray;
use arrow_array::types::{Int8Type, Int16Type};
use arrow_array::{DictionaryArray, Int8Array, Int16Array, Int64Array, RunArray};
use arrow_schema::Fields;

use super::*;
use crate::ErrorKind;

fn lengths(batches: &[ArrayRef], max_rows: usize, max_bytes: usize) -> Vec<usize> {
    segments(batches, max_rows, max_bytes).iter().map(|segment| segment.len()).collect()
}

fn dictionary(entries: std::ops::Range<i64>) -> ArrayRef {
    let keys = Int8Array::from_iter_values((0..entries.clone().count()).map(|key| key as i8));
    Arc::new(DictionaryArray::new(keys, Arc::new(Int64Array::from_iter_values(entries))))
}

#[test]
fn one_row_batches_and_one_huge_batch_fill_the_same_segments() {
    let huge: ArrayRef = Arc::new(Int64Array::from_iter_values(0..2500));
    let single: Vec<_> = (0..2500).map(|row| huge.slice(row, 1)).collect();
    for batches in [&[huge][..], &single] {
        assert_eq!(lengths(batches, 1000, 1 << 20), [1000, 1000, 500]);
        assert_eq!(lengths(batches, 1 << 16, 8192), [1024, 1024, 452]);
    }
}

#[test]
fn a_row_over_the_byte_limit_gets_a_segment_to_itself() {
    let rows = ["a", "b", &"c".repeat(5000), "d"].map(String::from);
    assert_eq!(lengths(&[Arc::new(StringArray::from_iter_values(rows))], 100, 1000), [2, 1, 1]);
}

#[test]
fn overhead_takes_no_rows_from_a_wide_table() {
    let fields: Fields =
        (0..4096).map(|n| Field::new(n.to_string(), DataType::Utf8, true)).collect();
    let columns = vec![Arc::new(StringArray::from(vec!["four"; 100])) as ArrayRef; 4096];
    assert_eq!(Staging::new(&fields).fit(&columns, 0..100, 1 << 16, 256 << 10).rows, 8);
}

#[test]
fn a_table_without_columns_still_counts_rows() {
    let mut staging = Staging::new(&Fields::empty());
    assert_eq!(staging.fit(&[], 0..1 << 30, 1 << 16, 1024).rows, 1 << 16);
    staging.push(&[], 0..1 << 16).unwrap();
    assert_eq!((staging.rows(), staging.fit(&[], 0..1, 1 << 16, 1024).rows), (1 << 16, 0));
    assert_eq!((staging.take().count(), staging.rows()), (0, 0));
}

#[test]
fn a_segment_ends_before_its_keys_overflow() {
    assert_eq!(lengths(&[dictionary(0..100), dictionary(100..200)], 1000, 1 << 20), [128, 72]);
    assert_eq!(lengths(&[dictionary(0..128), dictionary(0..128)], 1000, 1 << 20), [256]);
}

#[test]
fn a_segment_ends_before_its_run_ends_overflow() {
    let runs = RunArray::<Int16Type>::try_new(&Int16Array::from(vec![20_000]), &dictionary(0..1));
    assert_eq!(lengths(&vec![Arc::new(runs.unwrap()) as _; 2], 1 << 16, 1 << 20), [32_767, 7233]);
}

#[test]
fn pushing_past_an_overflow_is_an_error() {
    let mut staging = staging_for(dictionary(0..1).data_type());
    staging.push(&[dictionary(0..100)], 0..100).unwrap();
    let error = staging.push(&[dictionary(100..200)], 0..100).unwrap_err();
    assert_eq!((error.kind(), staging.rows()), (ErrorKind::TooLarge, 0));
}

#[test]
fn a_batch_of_the_wrong_type_changes_nothing() {
    let mut staging = staging_for(&DataType::Int64);
    staging.push(&[Arc::new(Int64Array::from(vec![1]))], 0..1).unwrap();
    let error = staging.push(&[Arc::new(Int8Array::from(vec![1]))], 0..1).unwrap_err();
    assert_eq!((error.kind(), staging.rows()), (ErrorKind::TypeMismatch, 1));
}

#[test]
fn a_shared_dictionary_keeps_its_order() {
    // The small one is kept whole, and the large one loses its unused entries.
    for (len, keys) in [(10, [7, 8, 1, 4]), (2000, [2, 3, 0, 1])] {
        let entries = Arc::new(Int64Array::from_iter_values(0..len));
        let all: ArrayRef =
            Arc::new(DictionaryArray::new(Int8Array::from_iter_values(0..10), entries));
        let staged = segments(&[all.slice(7, 2), all.slice(1, 1), all.slice(4, 1)], 100, 1 << 20);
        assert_eq!(staged[0].as_dictionary::<Int8Type>().keys().values(), &keys);
    }
}

#[test]
fn unused_categories_take_no_rows_from_a_wide_table() {
    let column = dictionary(0..30).slice(0, 1);
    let field = |n: usize| Field::new(n.to_string(), column.data_type().clone(), true);
    let mut staging = Staging::new(&(0..100).map(field).collect());
    let columns = vec![column; 100];
    // The categories have 24,000 bytes, and a row has 100.
    while staging.fit(&columns, 0..1, 1 << 16, 4000).rows == 1 {
        staging.push(&columns, 0..1).unwrap();
    }
    assert_eq!(staging.rows(), 40);
}

#[test]
fn a_larger_list_of_categories_is_kept_whole_only_beside_as_many_keys() {
    let entries = Arc::new(Int64Array::from_iter_values(0..100));
    for (rows, kept) in [(799, 1), (800, 100)] {
        let column = DictionaryArray::new(Int8Array::from(vec![5; rows]), entries.clone());
        let staged = segments(&[Arc::new(column)], 1000, 1 << 20);
        assert_eq!(staged[0].as_any_dictionary().values().len(), kept);
    }
}
