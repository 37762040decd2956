//! Columns that are stored against others.

use arrow_array::types::Int16Type;
use arrow_array::{Date32Array, DictionaryArray, Float64Array, Int64Array};
use arrow_schema::Fields;

use super::*;
use crate::CrossColumnEncoder;
use crate::test_alloc::measure;

const ROWS: usize = 6000;

fn stored_with_base(
    columns: &[ArrayRef],
    encoded_columns: &[EncodedColumn],
    column: usize,
) -> StoredColumn {
    let base = |base: usize| {
        Box::new((columns[base].data_type().clone(), stored_form(&encoded_columns[base])))
    };
    StoredColumn {
        base: encoded_columns[column].base.map(base),
        ..stored_form(&encoded_columns[column])
    }
}

/// Encodes a segment, and checks that it comes back and that no base has a base.
fn related(relations: &mut CrossColumnEncoder, columns: &[ArrayRef]) -> Vec<EncodedColumn> {
    let fields: Fields =
        columns.iter().map(|it| Field::new("", it.data_type().clone(), true)).collect();
    let mut encoded_columns: Vec<_> =
        columns.iter().map(|array| encode(array, Layout::Compact)).collect();
    let alone: Vec<_> = encoded_columns.iter().map(EncodedColumn::len).collect();
    let bound = relations.scratch_bound(ROWS, columns.len()).unwrap();
    let ((), usage) = measure(|| relations.apply(&fields, ROWS, &mut encoded_columns));
    assert!(usage.peak <= bound, "{usage:?} over {bound}");
    let mut rng = seeded();
    for (column, (array, encoded)) in columns.iter().zip(&encoded_columns).enumerate() {
        assert!(
            encoded.len() <= alone[column]
                && encoded.base.is_none_or(|it| encoded_columns[it].base.is_none())
        );
        let decoder =
            open_stored(array, encoded, stored_with_base(columns, &encoded_columns, column));
        assert_same(&decoder.read(0..ROWS).unwrap(), array);
        assert_reads(&mut rng, &decoder, array);
    }
    encoded_columns
}

fn noise(rng: &mut Rng, limit: i64) -> Vec<i64> {
    (0..ROWS).map(|_| rng.i64(0..limit)).collect()
}

fn ints(values: impl IntoIterator<Item = i64>) -> ArrayRef {
    Arc::new(Int64Array::from_iter_values(values))
}

/// Pairs of columns, of which one should be stored against the other, in so many bits a row.
fn pairs(rng: &mut Rng) -> [([ArrayRef; 2], Encoding, usize); 5] {
    let (days, delays, keys) = (noise(rng, 60_000), noise(rng, 8), noise(rng, 100));
    let rows = || 0..ROWS;
    let sent = rows().map(|row| (row % 211 > 0).then_some(days[row] as i32));
    let arrived = rows().map(|row| (row % 3 > 0).then_some((days[row] + delays[row]) as i32));
    let price = |add: i64| {
        let cents = rows().map(|row| (days[row] + add * delays[row]) as f64 / 100.);
        Arc::new(Float64Array::from_iter_values(cents))
    };
    let names: Vec<_> = (0..40).map(|name| format!("a town called {}", name * 7919)).collect();
    let town = |row: usize| {
        &*names[if row.is_multiple_of(97) { row % 40 } else { keys[row] as usize % 40 }]
    };
    let codes = || ints(keys.iter().map(|key| key * key * 1_000_003));
    let latitudes = rows().map(|row| (row % 5 > 0).then(|| (keys[row] as f64 / 4.).floor().cos()));
    [
        (
            [Arc::new(Date32Array::from_iter(sent)), Arc::new(Date32Array::from_iter(arrived))],
            Encoding::Difference,
            5,
        ),
        ([price(0), price(1)], Encoding::Difference, 4),
        ([Arc::new(StringArray::from_iter_values(rows().map(town))), codes()], Encoding::Lookup, 2),
        (
            [Arc::new(DictionaryArray::<Int16Type>::from_iter(rows().map(town))), codes()],
            Encoding::Lookup,
            2,
        ),
        ([Arc::new(Float64Array::from_iter(latitudes)), codes()], Encoding::Lookup, 2),
    ]
}

#[test]
fn a_column_that_follows_another_takes_few_bits() {
    for (columns, encoding, bits) in pairs(&mut seeded()) {
        let encoded_columns = related(&mut CrossColumnEncoder::default(), &columns);
        let dependent = encoded_columns.iter().find(|encoded| encoded.base.is_some()).unwrap();
        assert_eq!(dependent.encoding, encoding);
        assert!(
            dependent.len() < ROWS * bits / 8,
            "{}: {}",
            columns[0].data_type(),
            dependent.len()
        );
    }
}

#[test]
fn unrelated_columns_stay_alone() {
    let mut rng = seeded();
    let columns: Vec<_> = [3, 10, 50, 1000, 1000].map(|limit| ints(noise(&mut rng, limit))).into();
    assert!(
        related(&mut CrossColumnEncoder::default(), &columns)
            .iter()
            .all(|encoded| encoded.base.is_none())
    );
}

#[test]
fn a_relation_that_ends_is_given_up_and_costs_nothing() {
    let (mut rng, mut relations) = (seeded(), CrossColumnEncoder::default());
    let [first, second] = [(); 2].map(|()| noise(&mut rng, 1 << 20));
    let mut bases = |other: &[i64]| {
        let encoded_columns = related(&mut relations, &[ints(first.clone()), ints(other.to_vec())]);
        encoded_columns.iter().filter(|encoded| encoded.base.is_some()).count()
    };
    assert_eq!([bases(&first), bases(&first), bases(&second)], [1, 1, 0]);
}

#[test]
fn a_wide_table_of_copies_has_no_chains() {
    let columns = vec![ints(noise(&mut seeded(), 1 << 20)); 150];
    let encoded_columns = related(&mut CrossColumnEncoder::default(), &columns);
    let bases: Vec<usize> = encoded_columns.iter().filter_map(|encoded| encoded.base).collect();
    assert!(bases.len() >= columns.len() / 2, "{}", bases.len());
    assert!(bases.iter().all(|&base| encoded_columns[base].base.is_none()));
}

#[test]
fn a_changed_column_or_base_is_refused_or_reads_as_valid_arrays() {
    let (mut rng, mut passed) = (seeded(), 0);
    for (columns, ..) in pairs(&mut rng) {
        let encoded_columns = related(&mut CrossColumnEncoder::default(), &columns);
        let column = encoded_columns.iter().position(|encoded| encoded.base.is_some()).unwrap();
        for round in 0..200 {
            let mut stored = stored_with_base(&columns, &encoded_columns, column);
            let base = &mut stored.base.as_mut().unwrap().1;
            let changed = if round % 2 == 0 { &mut stored.bytes } else { &mut base.bytes };
            *changed = damage::mutated(&mut rng, changed);
            if let Ok(valid) = validate(columns[column].data_type(), ROWS, &stored) {
                let decoder = Decoder::open(&valid.column).unwrap();
                decoder.read(0..ROWS).unwrap().to_data().validate_full().unwrap();
                passed += 1;
            }
        }
    }
    assert!((50..950).contains(&passed), "{passed}");
}
