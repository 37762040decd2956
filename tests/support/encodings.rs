//! Rows that call for each encoding.

use arrow_array::types::{Int8Type, Int32Type};
use arrow_array::*;
use arrow_schema::DataType;
use std::sync::Arc;

/// A full block and a short one of each encoding. The committed samples hold these rows.
pub fn every_encoding(len: i64) -> RecordBatch {
    let rows = || 0..len;
    let mixed = |row: i64| {
        (row + 1).wrapping_mul(0x2545_f491_4f6c_dd1d).rotate_left(29).wrapping_mul(row | 1)
    };
    let words = ["weir ", "sluice ", "écluse ", "水門", "penstock, ", "tailrace ", "spillway. "];
    let word = |row: i64| words[mixed(row).rem_euclid(7) as usize];
    let double =
        |row| if row % 97 == 0 { 1. / (row as f64 + 3.) } else { (row * 7 - 900) as f64 / 100. };
    let single = |row| if row % 97 == 0 { f32::INFINITY } else { (row * 3 - 900) as f32 / 10. };
    let letters = |row| (0..row % 9).map(|at| mixed(row * 9 + at) as u8).collect::<Vec<_>>();
    let prose = |row| (0..6).map(|at| word(row * 6 + at)).collect::<String>();
    let items = |row| (row % 4 > 0).then(|| (0..row % 3).map(|item| Some(item as i32)));
    let ints = |value: &dyn Fn(i64) -> i64| -> ArrayRef {
        Arc::new(Int64Array::from_iter_values(rows().map(value)))
    };
    let seldom = |row| (row % 31 == 0).then(|| mixed(row + 3) >> 20);
    let fraction = |row| (mixed(row + 11) >> 11) as f64 / 9_007_199_254_740_991.;
    let long = rows().map(|row| Some((0..len / 18).map(move |_| Some(row as i32 / 400))));
    let pair = [("a", ints(&|row| row % 3)), ("b", ints(&|row| mixed(mixed(row + 1))))];
    let columns: [(_, ArrayRef); 26] = [
        ("constant", Arc::new(Int16Array::from_iter_values(rows().map(|_| -7)))),
        (
            "constant text",
            Arc::new(StringViewArray::from_iter_values(rows().map(|_| "one \"long\" string"))),
        ),
        ("all null", new_null_array(&DataType::Date32, len as usize)),
        (
            "narrow",
            Arc::new(Int32Array::from_iter(
                rows().map(|row| (row % 5 > 0).then_some((mixed(row) >> 53) as i32)),
            )),
        ),
        ("wide", Arc::new(Int64Array::from_iter_values(rows().map(|row| mixed(row) >> 27)))),
        (
            "decimal",
            Arc::new(Decimal128Array::from_iter_values(rows().map(|row| (row - 500).into()))),
        ),
        (
            "few numbers",
            Arc::new(UInt64Array::from_iter_values(rows().map(|row| mixed(row % 5) as u64))),
        ),
        ("few words", Arc::new(LargeStringArray::from_iter_values(rows().map(word)))),
        ("doubles", Arc::new(Float64Array::from_iter_values(rows().map(double)))),
        ("singles", Arc::new(Float32Array::from_iter_values(rows().map(single)))),
        ("prose", Arc::new(StringArray::from_iter_values(rows().map(prose)))),
        ("bytes", Arc::new(BinaryArray::from_iter_values(rows().map(letters)))),
        ("flags", Arc::new(BooleanArray::from_iter(rows().map(|row| Some(mixed(row) < 0))))),
        ("lists", Arc::new(ListArray::from_iter_primitive::<Int32Type, _, _>(rows().map(items)))),
        ("sorted", ints(&|row| row * 1000 + (mixed(row) & 3))),
        ("runs", ints(&|row| mixed(row / 90))),
        ("multiples", ints(&|row| (mixed(row + 7) >> 58) * 3600 + 1)),
        ("outliers", ints(&|row| mixed(row + 9) >> if row % 50 == 0 { 9 } else { 60 })),
        ("near wide", ints(&|row| (mixed(row) >> 27) + (mixed(row + 5) & 7))),
        ("by word", ints(&|row| mixed(mixed(row).rem_euclid(7) % 5))),
        ("noise", ints(&|row| mixed(mixed(row)))),
        ("seldom", Arc::new(Int64Array::from_iter(rows().map(seldom)))),
        ("fractions", Arc::new(Float64Array::from_iter_values(rows().map(fraction)))),
        ("long list", Arc::new(ListArray::from_iter_primitive::<Int32Type, _, _>(long))),
        ("pairs", Arc::new(StructArray::try_from(pair.to_vec()).unwrap())),
        ("keys", Arc::new(DictionaryArray::<Int8Type>::from_iter(rows().map(word)))),
    ];
    RecordBatch::try_from_iter(columns).unwrap()
}

/// About 1 MiB of rows, whose segments share their entries and tokens.
pub fn shared_tables() -> RecordBatch {
    let mixed = |seed: u64| seed.wrapping_mul(0x2545_f491_4f6c_dd1d).rotate_left(29) % 1_000_003;
    let place =
        |row| format!("{:x} upon {:x}", mixed(mixed(row) % 150), mixed(mixed(row) % 150 + 1));
    let words = ["the weir at the head of the ", "écluse de la Roche, ", "penstock and tailrace. "];
    let prose =
        |row| (0..8).map(|at| words[mixed(mixed(row * 8 + at)) as usize % 3]).collect::<String>();
    let rows = || 0..5000;
    let places: ArrayRef = Arc::new(StringArray::from_iter_values(rows().map(place)));
    let prose: ArrayRef = Arc::new(StringArray::from_iter_values(rows().map(prose)));
    RecordBatch::try_from_iter([("place", places), ("prose", prose)]).unwrap()
}

/// Templates and zstd, in each of their forms. A committed sample holds these rows.
pub fn logs_and_identifiers() -> RecordBatch {
    let mixed = |seed: u64| {
        (seed + 1).wrapping_mul(0x2545_f491_4f6c_dd1d).rotate_left(29).wrapping_mul(seed | 1)
    };
    let name = |seed: u64| -> String {
        mixed(seed).to_le_bytes().iter().map(|byte| char::from(b'g' + byte % 20)).collect()
    };
    let text = |value: &dyn Fn(u64) -> Option<String>| -> ArrayRef {
        Arc::new(StringArray::from_iter((0..1100).map(value)))
    };
    let line = |row: u64| {
        let time = format!("07:{:02}:{:02}", row / 60, row % 60);
        Some(match row % 3 {
            0 => format!("{time} INFO the écluse has opened for vessel {}", mixed(row) % 2000),
            _ => format!(
                "{time} WARN the level at the weir is {}.{} metres",
                row % 7,
                mixed(row) % 10
            ),
        })
    };
    let sentence = |row: u64| {
        let ending =
            "has passed the weir, the sluice and the penstock, and is waiting at the écluse";
        format!("{} {ending}", name(row))
    };
    let path =
        |row: u64| format!("/srv/{}/{}/{}", name(row / 200), name(row / 20 + 7), &name(row)[..2]);
    let columns = [
        ("lines", text(&line)),
        ("digests", text(&|row| (row % 9 > 0).then(|| format!("sha:{:016x}", mixed(row))))),
        ("serials", text(&|row| Some(format!("{:06X}-Z", mixed(row) >> 40)))),
        ("sentences", text(&|row| (row % 5 > 0).then(|| sentence(row)))),
        ("with zeros", text(&|row| Some(sentence(row).replace(',', "\0")))),
        ("paths", text(&|row| Some(path(row)))),
        ("paths with zeros", text(&|row| Some(path(row).replace('/', "\0")))),
    ];
    RecordBatch::try_from_iter(columns).unwrap()
}

/// About 1 MiB of words in no order, which suits tokens better than it does zstd.
pub fn prose() -> RecordBatch {
    let mut rng = fastrand::Rng::with_seed(1);
    let word = |_| (0..rng.usize(3..9)).map(|_| rng.lowercase()).chain([' ']).collect();
    let words: Vec<String> = (0..200).map(word).collect();
    let row = |_| (0..30).map(|_| &*words[rng.usize(..200)]).collect::<String>();
    let prose: ArrayRef = Arc::new(StringArray::from_iter_values((0..5000).map(row)));
    RecordBatch::try_from_iter([("prose", prose)]).unwrap()
}

/// `id`, and a struct `a { b { c, d }, e }`. Both structs have nulls, with values hidden beneath
/// them. `c` is not nullable, and equals `id`.
pub fn nested_structs(rows: i64) -> RecordBatch {
    let struct_of = |fields: Vec<(&str, ArrayRef, bool)>, null_every: i64| {
        let declared = fields.iter().map(|(name, array, is_nullable)| {
            arrow_schema::Field::new(*name, array.data_type().clone(), *is_nullable)
        });
        let arrays = fields.iter().map(|(_, array, _)| array.clone()).collect();
        let valid = (0..rows).map(|row| row % null_every != 0).collect();
        Arc::new(StructArray::new(declared.collect(), arrays, Some(valid))) as ArrayRef
    };
    let ids = Arc::new(Int64Array::from_iter_values(0..rows)) as ArrayRef;
    let words = (0..rows).map(|row| [Some("ash"), Some("birch"), None][row as usize % 3]);
    let b = struct_of(
        vec![("c", ids.clone(), false), ("d", Arc::new(StringArray::from_iter(words)), true)],
        5,
    );
    let halves = Arc::new(Float64Array::from_iter_values((0..rows).map(|row| row as f64 / 2.)));
    let a = struct_of(vec![("b", b, true), ("e", halves, false)], 7);
    RecordBatch::try_from_iter([("id", ids), ("a", a)]).unwrap()
}
