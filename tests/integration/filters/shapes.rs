//! Columns in the shapes that encodings look for.

use arrow_array::*;
use arrow_cast::cast;
use arrow_schema::{DataType, TimeUnit};
use arrow_select::nullif::nullif;
use fastrand::Rng;
use std::sync::Arc;

const SHAPES: usize = 9;

/// Integers in one of the shapes.
fn integers(rng: &mut Rng, shape: usize, rows: usize) -> Vec<i64> {
    let base = rng.i64(-40..40);
    let few: Vec<_> = (0..5).map(|_| rng.i64(..) >> rng.u32(8..60)).collect();
    let mut next = |last: i64| match shape {
        0 => base,
        1 => last + rng.i64(0..4),
        2 => {
            if rng.u8(..40) == 0 {
                rng.i64(-100..100)
            } else {
                last
            }
        }
        3 => {
            if rng.u8(..60) == 0 {
                rng.i64(1..100)
            } else {
                0
            }
        }
        4 => {
            if rng.u8(..100) == 0 {
                rng.i64(..) >> 2
            } else {
                base + rng.i64(0..16)
            }
        }
        5 => rng.i64(-30..30) * 3600,
        6 => few[rng.usize(..few.len())],
        7 => rng.i64(..) >> 2,
        _ => base + rng.i64(0..80),
    };
    std::iter::successors(Some(base), |&last| Some(next(last))).take(rows).collect()
}

fn text(value: i64, free: bool) -> String {
    const WORDS: [&str; 8] = [
        "weir ",
        "sluice ",
        "écluse ",
        "水門",
        "the long penstock of the mill, ",
        "a",
        "",
        "spill",
    ];
    let mut rng = Rng::with_seed(value as u64);
    match free {
        true => (0..rng.usize(..8)).map(|_| WORDS[rng.usize(..WORDS.len())]).collect(),
        false => format!("{value:06}"),
    }
}

/// The integers as some type. Those that it cannot hold become null.
fn typed(rng: &mut Rng, values: &[i64]) -> ArrayRef {
    use DataType::*;
    let (numbers, each) = (Int64Array::from(values.to_vec()), || values.iter().copied());
    let to = |array: &dyn Array, types: &[DataType], choice: usize| {
        cast(array, &types[choice % types.len()]).unwrap()
    };
    let (choice, free) = (rng.usize(..), rng.bool());
    match rng.u8(..8) {
        0 | 1 => to(&numbers, &[Int8, Int16, Int32, Int64, UInt8, UInt16, UInt32, UInt64], choice),
        2 => to(
            &numbers,
            &[Decimal32(9, 2), Decimal64(18, 0), Decimal128(38, 2), Decimal256(76, 1)],
            choice,
        ),
        3 => to(&numbers, &[Date32, Date64, Timestamp(TimeUnit::Second, None), Boolean], choice),
        4 | 5 => {
            let odd = [-0., f64::NAN, -f64::NAN, f64::INFINITY, 1. / 3.];
            let float = |value| {
                if free && rng.u8(..50) == 0 { odd[rng.usize(..5)] } else { value as f64 / 100. }
            };
            to(&Float64Array::from_iter_values(each().map(float)), &[Float32, Float64], choice)
        }
        _ => {
            let keyed = Dictionary(Int32.into(), Utf8.into());
            let strings = StringArray::from_iter_values(each().map(|value| text(value, free)));
            to(&strings, &[Utf8, Utf8View, LargeUtf8, Binary, BinaryView, keyed], choice)
        }
    }
}

fn with_nulls(rng: &mut Rng, array: ArrayRef) -> ArrayRef {
    let (share, stretch) = ([0., 0., 0.02, 0.9][rng.usize(..4)], [1, 1, 700][rng.usize(..3)]);
    let stretches: Vec<_> = (0..array.len()).map(|_| rng.f32() < share).collect();
    let nulls = (0..array.len()).map(|row| Some(stretches[row / stretch]));
    nullif(&array, &nulls.collect()).unwrap()
}

/// A column of each shape, two that differ by a little, and two of which one determines the other.
pub fn columns(rng: &mut Rng, rows: usize) -> Vec<ArrayRef> {
    let mut columns = Vec::new();
    for shape in 0..SHAPES {
        let values = integers(rng, shape, rows);
        columns.push(typed(rng, &values));
    }
    let days: Vec<_> = (0..rows).map(|_| rng.i32(8000..12_000)).collect();
    let later: Vec<_> = days.iter().map(|day| day + rng.i32(1..8)).collect();
    columns.extend([days, later].map(|days| Arc::new(Date32Array::from(days)) as ArrayRef));
    let keys = integers(rng, SHAPES - 1, rows);
    let lookup = |&key: &i64| if rng.u8(..200) == 0 { rng.i64(0..100) } else { key * key % 101 };
    let determined: Vec<_> = keys.iter().map(lookup).collect();
    columns.extend([typed(rng, &keys), typed(rng, &determined)]);
    columns.into_iter().map(|column| with_nulls(rng, column)).collect()
}
