//! Zeros and NaNs in filters, deletes and statistics, in both orders.

use super::{ids, partitioned, store, with_ids};
use crate::support::equality::assert_same;
use crate::support::floats::{NAN, SPECIAL, TYPES, encoded_forms, floats, sql_cmp};
use crate::support::tables::{LAYOUTS, assert_same_rows};
use arrow_array::cast::AsArray;
use arrow_array::types::Float64Type;
use arrow_array::{RecordBatch, Scalar};
use arrow_schema::DataType;
use fastrand::Rng;
use forebay::{Column, Extreme, Filter, FloatOrder, Layout, Literal, Store, Table, col};
use std::cmp::Ordering;
use std::collections::BTreeSet;

type Comparison = (fn(Column, Literal) -> Filter, fn(Ordering) -> bool);

const COMPARISONS: [Comparison; 6] = [
    (Column::eq, Ordering::is_eq),
    (Column::ne, Ordering::is_ne),
    (Column::lt, Ordering::is_lt),
    (Column::le, Ordering::is_le),
    (Column::gt, Ordering::is_gt),
    (Column::ge, Ordering::is_ge),
];

fn doubles(values: &[f64]) -> RecordBatch {
    let values: Vec<_> = values.iter().copied().map(Some).collect();
    with_ids(vec![floats(&DataType::Float64, &values)])
}

/// Tries every comparison with every special value, and some lists, in both orders.
fn assert_filters(table: &Table, data_type: &DataType, values: &[Option<f64>]) {
    let literal = |value| Literal::from(Scalar::new(floats(data_type, &[Some(value)])));
    for order in [FloatOrder::Sql, FloatOrder::Total] {
        let cmp = |a, b| if order == FloatOrder::Sql { sql_cmp(a, b) } else { a.total_cmp(&b) };
        let check = |filter: Filter, passes: &dyn Fn(f64) -> bool| {
            let rows = (0..).zip(values).filter(|(_, value)| value.is_some_and(passes));
            let expected: Vec<i64> = rows.map(|(id, _)| id).collect();
            // SQL's order must hold with nothing said.
            let filter = if order == FloatOrder::Sql { filter } else { filter.float_order(order) };
            let found = ids(table.scan().filter(filter.clone()));
            assert!(found == expected, "{filter:?} on {}", table.schema().field(0));
        };
        for special in SPECIAL {
            for (filter, holds) in COMPARISONS {
                check(filter(col(0), literal(special)), &|value| holds(cmp(value, special)));
            }
            check(col(0).between(literal(0.), literal(special)), &|value| {
                cmp(value, 0.).is_ge() && cmp(value, special).is_le()
            });
            // Long enough for a hash set.
            let list = [special, 1., 2., 3., 4., 5., 6., 8.];
            let is_listed = |value| list.iter().any(|&member| cmp(value, member).is_eq());
            check(col(0).is_in(list.map(literal)), &is_listed);
            check(!col(0).is_in(list.map(literal)), &|value| !is_listed(value));
        }
    }
}

#[test]
fn zeros_and_nans_compare_alike_in_every_width_and_form() {
    let store = store();
    let values: Vec<_> =
        SPECIAL.map(Some).into_iter().chain([None, Some(-NAN), Some(3.)]).collect();
    for data_type in &TYPES {
        for column in encoded_forms(&floats(data_type, &values)) {
            let batch = with_ids(vec![column]);
            // Statistics alone decide a segment of one row, and some segments of two.
            for (layout, rows) in [(Layout::Compact, 1), (Layout::Compact, 2), (Layout::Plain, 15)]
            {
                assert_filters(&partitioned(&store, layout, &batch, rows), data_type, &values);
            }
        }
    }
}

#[test]
fn zeros_and_nans_compare_alike_in_every_encoding() {
    let store = store();
    let shapes: [fn(&mut Rng, usize) -> Option<f64>; 6] = [
        |_, _| Some(-0.),
        |rng, _| rng.choice(SPECIAL),
        |_, row| Some(SPECIAL[row / 200]),
        |rng, row| if row % 50 == 0 { rng.choice(SPECIAL) } else { None },
        |rng, row| {
            if row % 99 == 0 { rng.choice(SPECIAL) } else { Some(rng.i16(..) as f64 / 100.) }
        },
        |rng, row| if row % 99 == 0 { rng.choice(SPECIAL) } else { Some(rng.f64()) },
    ];
    let mut encodings = BTreeSet::new();
    for shape in shapes {
        let mut rng = Rng::with_seed(1);
        let values: Vec<_> = (0..2400).map(|row| shape(&mut rng, row)).collect();
        let batch = with_ids(vec![floats(&DataType::Float64, &values)]);
        let table = partitioned(&store, Layout::Compact, &batch, values.len());
        encodings.extend(table.column_sizes().remove(0).encodings);
        assert_filters(&table, &DataType::Float64, &values);
    }
    assert!(encodings.len() >= 4, "{encodings:?}");
}

#[test]
fn each_part_of_a_filter_keeps_its_own_order() {
    let store = store();
    let table = partitioned(&store, Layout::Compact, &doubles(&[-NAN, -1., -0., 0., NAN]), 5);
    let found = |filter: Filter| ids(table.scan().filter(filter));
    let signed = || col(0).lt(0.).float_order(FloatOrder::Total);

    assert_eq!(found(signed()), [0, 1, 2]);
    assert_eq!(found(!signed()), [3, 4]);
    assert_eq!(found(signed().and(col(0).ge(0.))), [0, 2]);
    assert_eq!(found((!signed()).or(col(0).eq(0.))), [2, 3, 4]);
    assert_eq!(found(Filter::all([col(0).eq(NAN), signed()])), [0]);
    assert_eq!(found(signed().and(true).float_order(FloatOrder::Sql)), [1]);
}

#[test]
fn segments_are_skipped_by_the_order_of_the_filter() {
    let store = store();
    let table = partitioned(&store, Layout::Compact, &doubles(&[-NAN, -2., -0., 3., NAN]), 1);
    for (order, skipped) in [(FloatOrder::Sql, 4), (FloatOrder::Total, 2)] {
        let mut batches = table.scan().filter(col(0).lt(0).float_order(order)).open().unwrap();
        assert_eq!(batches.by_ref().count() as u64, 5 - skipped);
        assert_eq!(batches.counters().segments_skipped, skipped);
    }
}

#[test]
fn a_delete_of_negative_numbers_spares_zeros_and_nans_with_their_bits() {
    let store = store();
    for layout in LAYOUTS {
        let batch = doubles(&[-1., -NAN, -0., 0., NAN]);
        let table = partitioned(&store, layout, &batch, 5);
        assert_eq!(table.delete_where(col(0).lt(0)).unwrap(), 1);
        assert_same_rows(table.scan().open().unwrap(), &[batch.slice(1, 4)]);
    }
}

/// A copy of a table, by way of export streams.
fn imported(store: &Store, table: &Table) -> Table {
    let copy =
        store.unnamed_dataset().layout(table.layout()).table(table.schema().clone()).unwrap();
    for partition in table.partitions() {
        let mut stream = Vec::new();
        partition.export(&mut stream).unwrap();
        copy.import(partition.index(), &stream[..]).unwrap();
    }
    copy
}

#[test]
fn statistics_have_nans_greatest_also_after_an_import() {
    let store = store();
    // The rows, and then the minimum and the maximum.
    let cases: [(&[Option<f64>], f64, f64); 5] = [
        (&[Some(7.), Some(-NAN), None, Some(0.25), Some(-NAN)], 0.25, -NAN),
        (&[Some(-NAN), Some(-NAN), Some(-1.5), Some(7.)], -1.5, -NAN),
        (&[Some(f64::NEG_INFINITY), Some(NAN), Some(7.)], f64::NEG_INFINITY, NAN),
        (&[Some(-NAN), None], -NAN, -NAN),
        (&[Some(-0.), Some(-NAN)], -0., -NAN),
    ];
    for data_type in &TYPES {
        for (values, min, max) in cases {
            // A column in front makes sure that each finds its own minimum.
            let mut decoys = vec![Some(-0.25); values.len()];
            decoys[0] = Some(-NAN);
            for column in encoded_forms(&floats(data_type, values)) {
                let batch = with_ids(vec![floats(data_type, &decoys), column]);
                for (layout, rows) in LAYOUTS.into_iter().zip([5, 2]) {
                    let table = partitioned(&store, layout, &batch, rows);
                    for table in [imported(&store, &table), table] {
                        let known = table.statistics().remove(1);
                        for (bound, expected) in [(known.min, min), (known.max, max)] {
                            let bound = bound.unwrap();
                            assert_same(&bound.value, &floats(data_type, &[Some(expected)]));
                            assert!(bound.exact);
                        }
                    }
                }
            }
        }
    }
}

#[test]
fn the_minimum_behind_a_negative_nan_is_found_late_in_an_imported_segment() {
    let store = store();
    let mut values: Vec<f64> = (0..10_000).rev().map(f64::from).collect();
    values[0] = -NAN;
    let table = partitioned(&store, Layout::Compact, &doubles(&values), values.len());
    let Extreme { value, exact, .. } = imported(&store, &table).statistics().remove(0).min.unwrap();
    assert_eq!((value.as_primitive::<Float64Type>().value(0), exact), (0., true));
}
