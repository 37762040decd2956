//! Fields of structs, selected and tested as columns.

use super::{ids, partitioned, store, with_ids};
use crate::support::arrays::{random_array, random_type};
use crate::support::encodings::nested_structs;
use crate::support::equality::same;
use crate::support::seeds;
use crate::support::shapes::integers;
use crate::support::tables::{LAYOUTS, assert_same_rows};
use arrow_array::cast::AsArray;
use arrow_array::types::Int64Type;
use arrow_array::{Array, ArrayRef, Int64Array, RecordBatch, StructArray};
use arrow_schema::{DataType, Field};
use forebay::buffer::{SortKey, Sorter};
use forebay::{Column, ErrorKind, Layout, col};
use std::slice;
use std::sync::Arc;

#[test]
fn a_field_is_null_where_a_struct_around_it_is() {
    let (store, batch) = (store(), nested_structs(100));
    let has_b = |id: &i64| id % 5 != 0 && id % 7 != 0;
    for layout in LAYOUTS {
        let table = partitioned(&store, layout, &batch, 25);
        let found = table.scan().columns(["a.b.c", "a.b"]).fetch(&Vec::from_iter(0..100)).unwrap();
        assert_eq!(found.schema().field(0), &Field::new("a.b.c", DataType::Int64, true));
        let wanted = Int64Array::from_iter((0..100).map(|id| Some(id).filter(has_b)));
        assert_eq!(found["a.b.c"].as_primitive::<Int64Type>(), &wanted);
        assert_eq!(found["a.b"].nulls(), wanted.nulls());

        let passing = |filter| ids(table.scan().filter(filter));
        assert_eq!(passing(col("a").field("b").field("c").lt(12)), [1, 2, 3, 4, 6, 8, 9, 11]);
        assert_eq!(passing(!col(1).field("b").field("c").lt(96)), [96, 97, 99]);
        assert_eq!(passing(col("a.b").is_not_null()), Vec::from_iter((0..100).filter(has_b)));
        assert_eq!(passing(col("a.b.d").eq("ash").and(col("a.e").lt(8.))), [3, 6, 9, 12]);
        assert_eq!(table.statistics()[1].null_count, Some(15));
    }
}

#[test]
fn a_fields_statistics_skip_segments_and_a_delete_can_test_it() {
    let (store, batch) = (store(), nested_structs(100));
    let table = partitioned(&store, Layout::Compact, &batch, 25);
    let mut rows = table.scan().filter(col("a.b.c").eq(61)).open().unwrap();
    assert_same_rows(&mut rows, &[batch.slice(61, 1)]);
    assert_eq!((rows.counters().segments_read, rows.counters().segments_skipped), (1, 3));

    assert_eq!(table.delete_where(col("a.e").is_null().or(col("a.e").gt(3.))).unwrap(), 94);
    table.compact().unwrap();
    assert_same_rows(table.scan().open().unwrap(), &[batch.slice(1, 6)]);
}

#[test]
fn one_field_of_a_hundred_loads_what_a_flat_column_does() {
    let flat = integers(1, 100, 20_000, 1, i64::MAX);
    let nested =
        RecordBatch::try_from_iter([("s", Arc::new(StructArray::from(flat.clone())) as ArrayRef)])
            .unwrap();
    let name = flat.schema().field(50).name().clone();
    for layout in LAYOUTS {
        let bytes_loaded = |batch: &RecordBatch, column: Column| {
            let store = store();
            let table = partitioned(&store, layout, batch, usize::MAX);
            table.account().spill().unwrap();
            let mut rows = table.scan().columns([column]).open().unwrap();
            assert_eq!(rows.by_ref().map(|it| it.unwrap().num_rows()).sum::<usize>(), 20_000);
            rows.counters().disk_bytes_read
        };
        let of_column = bytes_loaded(&flat, col(&name));
        let of_field = bytes_loaded(&nested, col("s").field(&name));
        assert!(of_column > 0 && of_field * 10 <= of_column * 12, "{of_field} and {of_column}");
    }
}

#[test]
fn fields_of_any_type_come_back_alone_and_together() {
    for seed in seeds(60) {
        let (store, rng) = (store(), &mut fastrand::Rng::with_seed(seed));
        let struct_of = |types: Vec<DataType>| {
            let fields = types
                .into_iter()
                .enumerate()
                .map(|(at, it)| Field::new(format!("f{at}"), it, true));
            DataType::Struct(fields.collect())
        };
        let inner = struct_of(vec![random_type(rng, 0), random_type(rng, 2)]);
        let batch = with_ids(vec![random_array(rng, &struct_of(vec![inner]), 90).slice(3, 80)]);
        let table = partitioned(&store, LAYOUTS[seed as usize % 2], &batch, 80);
        assert_same_rows(table.scan().open().unwrap(), slice::from_ref(&batch));

        let outer = batch["c0"].as_struct();
        let inner = outer.column(0).as_struct();
        let given = inner.column(1);
        let found = table.scan().columns(["c0.f0.f1"]).fetch(&Vec::from_iter(0..80));
        if matches!(given.data_type(), DataType::Union(..) | DataType::RunEndEncoded(..)) {
            assert_eq!(found.unwrap_err().kind(), ErrorKind::InvalidInput, "seed {seed}");
            continue;
        }
        let found = found.unwrap().column(0).clone();
        let nulls = found.logical_nulls();
        for row in 0..80 {
            let is_right = match outer.is_valid(row) && inner.is_valid(row) {
                true => same(&found, row, given, row),
                false => nulls.as_ref().is_some_and(|nulls| nulls.is_null(row)),
            };
            assert!(is_right, "seed {seed}, row {row}");
        }
    }
}

#[test]
fn a_column_with_dots_in_its_name_comes_first_and_a_wrong_path_is_named() {
    let (store, nested) = (store(), nested_structs(10));
    let columns = [("a", nested["a"].clone()), ("a.e", nested["id"].clone())];
    let batch = RecordBatch::try_from_iter(columns).unwrap();
    let table = partitioned(&store, Layout::Compact, &batch, 10);
    let type_of = |column: Column| {
        table.scan().columns([column]).open().map(|it| it.schema().field(0).data_type().clone())
    };
    assert_eq!(type_of(col("a.e")).unwrap(), DataType::Int64);
    assert_eq!(type_of(col("a").field("e")).unwrap(), DataType::Float64);
    for (column, why) in [
        (col("a.x"), r#"no column "a.x""#),
        (col("a").field("b").field("x"), r#"no column "a.b.x""#),
        (col("a.e").field("x"), r#""a.e" is Int64, not a struct"#),
    ] {
        let error = type_of(column).unwrap_err();
        assert!(error.kind() == ErrorKind::NotFound && error.to_string().contains(why), "{error}");
    }
    let error = col("a.b").gt(1).check(&batch.schema()).unwrap_err().to_string();
    assert!(error.contains(r#""a.b" is a struct, and cannot be compared"#), "{error}");

    let by_field = [SortKey::ascending(col("a").field("e"))];
    let error = Sorter::builder(store.account()).batches(batch.schema(), by_field).unwrap_err();
    assert!(error.to_string().contains("a whole column is needed"), "{error}");
}
