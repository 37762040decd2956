//! Files whose columns differ are joined by name.

use std::sync::Arc;

use arrow_array::{
    types::{Int8Type, Int32Type, Int64Type},
    *,
};
use arrow_schema::Field;

use crate::{
    run::{Folder, assert_stream_holds, folder},
    tables::{parquet, stream, table},
};

fn pair(first: RecordBatch, second: RecordBatch) -> Folder {
    folder(&[("a", stream(&[first])), ("b", stream(&[second]))])
}

fn number(value: i32) -> ArrayRef {
    Arc::new(Int32Array::from(vec![value]))
}

fn text(value: &str) -> ArrayRef {
    Arc::new(StringArray::from(vec![value]))
}

#[test]
fn columns_may_differ_in_order_and_presence_and_files_in_format() {
    let first = RecordBatch::try_from_iter([("x", number(2)), ("y", text("two"))]).unwrap();
    let second = RecordBatch::try_from_iter([("z", text("new")), ("x", number(3))]).unwrap();
    let folder = folder(&[
        ("a", stream(&[first])),
        ("b", parquet(&second, Default::default())),
        ("c.csv", b"y,x\none,1\n".to_vec()),
        ("d.jsonl", b"{\"x\":4000000000}\n".to_vec()),
    ]);
    assert_eq!(folder.csv("parts"), "x,y,z\n2,two,\n3,,new\n1,one,\n4000000000,,\n");

    let sort = folder.command("sort", "parts --by x --output sorted.csv").output().unwrap();
    assert!(sort.status.success(), "{sort:?}");
    assert_eq!(folder.csv("sorted.csv"), "x,y,z\n1,one,\n2,two,\n3,,new\n4000000000,,\n");
}

#[test]
fn a_column_gets_a_type_that_holds_the_values_of_both_files() {
    fn column(array: impl Array + 'static) -> RecordBatch {
        table([("x", Arc::new(array))])
    }
    let decimal = |values: Vec<i128>, precision, scale| {
        column(Decimal128Array::from(values).with_precision_and_scale(precision, scale).unwrap())
    };
    for (first, second, expected) in [
        (
            column(Int8Array::from(vec![-1])),
            column(UInt32Array::from(vec![u32::MAX])),
            column(Int64Array::from(vec![-1, u32::MAX.into()])),
        ),
        (
            column(Int64Array::from(vec![-1])),
            column(UInt64Array::from(vec![u64::MAX])),
            decimal(vec![-1, u64::MAX.into()], 20, 0),
        ),
        (
            column(Int64Array::from(vec![3])),
            column(Float32Array::from(vec![0.5])),
            column(Float64Array::from(vec![3., 0.5])),
        ),
        (
            decimal(vec![11 * 10_i128.pow(17)], 38, 18),
            column(Float64Array::from(vec![0.5])),
            column(Float64Array::from(vec![1.1, 0.5])),
        ),
        (decimal(vec![12345], 5, 1), decimal(vec![1], 4, 3), decimal(vec![1_234_500, 1], 7, 3)),
        (
            column(DictionaryArray::<Int8Type>::from_iter(["a"])),
            column(LargeStringArray::from(vec!["b"])),
            column(LargeStringArray::from(vec!["a", "b"])),
        ),
        (
            column(TimestampSecondArray::from(vec![1])),
            column(TimestampMillisecondArray::from(vec![1])),
            column(TimestampMillisecondArray::from(vec![1000, 1])),
        ),
        (
            column(NullArray::new(1)),
            column(BooleanArray::from(vec![true])),
            column(BooleanArray::from(vec![None, Some(true)])),
        ),
        (
            column(ListArray::from_iter_primitive::<Int32Type, _, _>([Some([Some(1)])])),
            column(LargeListArray::from_iter_primitive::<Int64Type, _, _>([Some([None])])),
            column(LargeListArray::from_iter_primitive::<Int64Type, _, _>([
                Some([Some(1)]),
                Some([None]),
            ])),
        ),
    ] {
        let folder = pair(first, second);
        folder.succeeds("parts --output out");
        assert_stream_holds(&folder.path("out"), &[expected]);
    }
}

#[test]
fn the_fields_of_structs_are_joined_by_name_too() {
    let with_fields = |fields: [(&str, ArrayRef); 2]| {
        let fields = fields
            .map(|(name, it)| (Arc::new(Field::new(name, it.data_type().clone(), false)), it));
        table([("s", Arc::new(StructArray::from(fields.to_vec())))])
    };
    let folder = pair(
        with_fields([("a", number(1)), ("b", number(2))]),
        with_fields([("c", number(3)), ("a", number(4))]),
    );
    let expected = "{\"s\":{\"a\":1,\"b\":2,\"c\":null}}\n{\"s\":{\"a\":4,\"b\":null,\"c\":3}}\n";
    assert_eq!(folder.jsonl("parts"), expected);
}

#[test]
fn what_pandas_noted_about_a_type_that_was_widened_is_dropped() {
    let first = table([("x", number(1))]);
    let noted =
        first.schema_ref().as_ref().clone().with_metadata([("pandas".into(), "{}".into())].into());
    let wide = |values: Vec<i64>| table([("x", Arc::new(Int64Array::from(values)))]);
    let folder = pair(first.with_schema(noted.into()).unwrap(), wide(vec![2]));
    folder.succeeds("parts --output out");
    assert_stream_holds(&folder.path("out"), &[wide(vec![1, 2])]);
}

#[test]
fn a_conflict_names_the_files_and_the_column() {
    let file = |columns| stream(&[table::<1>(columns)]);
    let files = [
        ("a", file([("x", number(1))])),
        ("b", file([("y", number(1))])),
        ("c", file([("y", text("1"))])),
    ];
    let message = folder(&files).fails("parts");
    assert!(message.contains("parts/b and parts/c"), "{message}");
    assert!(message.contains(r#"column "y" is Int32 in the first, and Utf8"#), "{message}");
}

#[test]
fn a_value_that_the_joined_type_would_change_is_refused() {
    let cases: [(ArrayRef, ArrayRef); 2] = [
        (Arc::new(Int64Array::from(vec![(1 << 53) + 1])), Arc::new(Float64Array::from(vec![0.5]))),
        (
            Arc::new(TimestampSecondArray::from(vec![1 << 40])),
            Arc::new(TimestampNanosecondArray::from(vec![0])),
        ),
    ];
    for (first, second) in cases {
        let message = pair(table([("x", first)]), table([("x", second)])).fails("parts");
        assert!(message.contains("parts/a") && message.contains("column \"x\""), "{message}");
    }
}

#[test]
fn a_column_is_nullable_if_it_is_in_any_file() {
    let column = |value| Arc::new(Int32Array::from(vec![value])) as ArrayRef;
    let file = |value| RecordBatch::try_from_iter([("x", column(value))]).unwrap();
    let folder = pair(file(Some(1)), file(None));
    folder.succeeds("parts --output out");
    assert_stream_holds(&folder.path("out"), &[Some(1), None].map(|it| table([("x", column(it))])));
}
