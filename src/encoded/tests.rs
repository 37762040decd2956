use super::*;
use crate::arrow::array::{ArrayRef, Float64Array, Int64Array, RecordBatch, StringViewArray};
use crate::error::{ErrorKind, Result};
use crate::filter::col;
use bytes::Bytes;
use std::sync::Arc;

const ROWS: usize = 3000;

fn rows() -> RecordBatch {
    let mut rng = fastrand::Rng::with_seed(1);
    let words =
        (0..ROWS).map(|row| (row % 7 > 0).then(|| format!("the word number {}", row * row)));
    let columns: [(_, ArrayRef); _] = [
        ("id", Arc::new(Int64Array::from_iter_values(0..ROWS as i64))),
        ("plain", Arc::new(Int64Array::from_iter_values((0..ROWS).map(|_| rng.i64(..))))),
        ("word", Arc::new(StringViewArray::from_iter(words))),
    ];
    RecordBatch::try_from_iter(columns).unwrap()
}

fn encode(array: &ArrayRef, scratch_bytes: usize) -> Bytes {
    let mut writer = ColumnWriter::new(array.data_type(), 1 << 20);
    writer.push(&array.slice(0, 1)).unwrap();
    writer.push(&array.slice(1, array.len() - 1)).unwrap();
    writer.finish(|_| scratch_bytes).unwrap()
}

/// The last two columns of the rows from 1,000 on, in batches of 700.
fn scan(values: &[Bytes]) -> Result<Vec<RecordBatch>> {
    let mut scan = ColumnScan::new(&rows().schema(), &[col("id").ge(1000)], vec![1, 2])?;
    let mut selected = scan.select(ROWS, vec![(0, values[0].clone())])?;
    scan.open(&mut selected, vec![(1, values[1].clone()), (2, values[2].clone())])?;
    std::iter::from_fn(|| scan.read(&mut selected, 700).transpose()).collect()
}

#[test]
fn the_rows_that_pass_come_back_with_any_scratch_and_at_any_address() {
    let rows = rows();
    let expected = [(1000, 700), (1700, 700), (2400, 600)];
    let expected = expected.map(|(start, len)| rows.slice(start, len).project(&[1, 2]).unwrap());
    for (scratch_bytes, offset) in [(usize::MAX, 0), (0, 1)] {
        let moved = |value: Bytes| Bytes::from([&[0][..offset], &value].concat()).slice(offset..);
        let values =
            Vec::from_iter(rows.columns().iter().map(|it| moved(encode(it, scratch_bytes))));
        assert_eq!(scan(&values).unwrap(), expected);
    }
}

#[test]
fn damaged_bytes_give_an_error_or_valid_arrays() {
    let whole = Vec::from_iter(rows().columns().iter().map(|it| encode(it, usize::MAX)));
    let (mut rng, mut refusals) = (fastrand::Rng::with_seed(2), 0);
    for _ in 0..200 {
        let (mut values, column) = (whole.clone(), rng.usize(..3));
        let mut bytes = values[column].to_vec();
        let at = rng.usize(..bytes.len());
        if rng.bool() {
            bytes.truncate(at)
        } else {
            bytes[at] ^= 1 << rng.u8(..8)
        }
        values[column] = bytes.into();
        match scan(&values) {
            Ok(batches) => batches
                .iter()
                .flat_map(RecordBatch::columns)
                .for_each(|it| it.to_data().validate_full().unwrap()),
            Err(_) => refusals += 1,
        }
    }
    assert!(refusals > 50, "{refusals}");
}

#[test]
fn a_nan_of_either_sign_is_found() {
    for (value, is_nan) in
        [(f64::NAN, true), (-f64::NAN, true), (f64::INFINITY, false), (f64::NEG_INFINITY, false)]
    {
        let array: ArrayRef = Arc::new(Float64Array::from(vec![Some(1.), None, Some(value)]));
        assert_eq!(has_nan(array.data_type(), &encode(&array, usize::MAX)), is_nan);
    }
}

#[test]
fn a_column_past_its_limit_is_refused() {
    let words = rows().column(2).clone();
    let refusal = ColumnWriter::new(words.data_type(), 10_000).push(&words).unwrap_err();
    assert_eq!(refusal.kind(), ErrorKind::TooLarge);
}
