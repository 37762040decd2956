//! Null counts and bounds of tables and partitions.

use super::oracle::{flattened, is_ordered};
use super::scans::spilled;
use super::{ids, partitioned, seeds, store, with_ids};
use crate::support::arrays::{random_array, random_type};
use crate::support::tables::LAYOUTS;
use arrow_array::cast::AsArray;
use arrow_array::{Array, ArrayRef, Scalar, StringArray};
use arrow_ord::cmp;
use fastrand::Rng;
use forebay::{ColumnStatistics, FloatOrder, Layout, col};
use std::sync::Arc;

fn check(known: &ColumnStatistics, column: &ArrayRef, seed: u64) {
    let case = format!("seed {seed}, {}: {known:?}", column.data_type());
    assert_eq!(known.null_count, Some(column.logical_null_count() as u64), "{case}");
    if !is_ordered(column.data_type()) || column.logical_null_count() == column.len() {
        return assert!(known.min.is_none() && known.max.is_none(), "{case}");
    }
    let values = flattened(column);
    for (bound, beyond) in [(&known.min, cmp::lt as fn(&_, &_) -> _), (&known.max, cmp::gt)] {
        let bound = bound.as_ref().expect(&case);
        let value = Scalar::new(&bound.value);
        assert_eq!(beyond(&values, &value).unwrap().true_count(), 0, "{case}");
        assert!(!bound.exact || cmp::eq(&values, &value).unwrap().true_count() > 0, "{case}");
        assert!(bound.exact || !values.data_type().is_primitive(), "{case}");
    }
}

#[test]
fn the_bounds_of_any_type_hold_every_value() {
    let store = store();
    for seed in seeds(400) {
        let mut rng = Rng::with_seed(seed);
        let data_type = random_type(&mut rng, [0, 0, 1, 2][seed as usize % 4]);
        let column = random_array(&mut rng, &data_type, 200);
        let table =
            partitioned(&store, LAYOUTS[rng.usize(..2)], &with_ids(vec![column.clone()]), 150);
        check(&table.statistics_in(FloatOrder::Total)[0], &column, seed);
        let last = table.partition(150).unwrap();
        check(&last.statistics_in(FloatOrder::Total)[0], &column.slice(150, 50), seed);
    }
}

#[test]
fn long_strings_have_inexact_bounds_and_are_still_found() {
    let long = |last| format!("{}é{last}", "a".repeat(23));
    let (store, column) = (store(), StringArray::from_iter_values(["x", "y", "z"].map(long)));
    let table = partitioned(&store, Layout::Compact, &with_ids(vec![Arc::new(column)]), 2);
    let ColumnStatistics { min, max, .. } = table.statistics().remove(0);
    let shown = [min, max]
        .map(Option::unwrap)
        .map(|it| (it.value.as_string::<i32>().value(0).to_owned(), it.exact));
    assert_eq!(shown, [("a".repeat(23), false), ("a".repeat(22) + "b", false)]);
    assert_eq!(ids(table.scan().filter(col(0).ge(long("y")))), [1, 2]);
}

#[test]
fn statistics_load_nothing() {
    let (store, table) = spilled(Layout::Compact);
    assert!(table.statistics().iter().all(|it| it.null_count == Some(0) && it.max.is_some()));
    assert_eq!(store.stats().disk_bytes_read, 0);
}
