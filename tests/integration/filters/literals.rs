//! Literals of other types than their columns, and filters that are refused.

use super::{ids, partitioned, store, with_ids};
use arrow_array::types::{Int8Type, Int32Type};
use arrow_array::*;
use arrow_schema::{DataType, Field, Schema, TimeUnit::*};
use forebay::{ErrorKind, Filter, Layout, Literal, col};
use std::sync::Arc;
use std::time::{Duration, SystemTime};

/// For a column that ascends: the rows before `equal` are less than each literal, and those after
/// it greater.
#[track_caller]
fn assert_places<const N: usize>(column: impl Array + 'static, cases: [(Literal, (i64, i64)); N]) {
    let (store, rows) = (store(), column.len());
    let batch = with_ids(vec![Arc::new(column)]);
    // One row a segment leaves it all to statistics.
    for table in [1, rows].map(|rows| partitioned(&store, Layout::Compact, &batch, rows)) {
        for (literal, (start, end)) in cases.clone() {
            let compare = [
                col(0).lt(literal.clone()),
                col(0).eq(literal.clone()),
                col(0).gt(literal.clone()),
            ];
            let found = compare.map(|filter| ids(table.scan().filter(filter)));
            assert_eq!(
                found,
                [0..start, start..end, end..rows as i64].map(Vec::from_iter),
                "{literal:?}"
            );
        }
    }
}

fn number(text: &str) -> Literal {
    Literal::number(text).unwrap()
}

#[test]
fn integers_are_never_wrapped_or_rounded() {
    assert_places(
        Int8Array::from(vec![-128, -3, 0, 2, 44, 127]),
        [
            (300.into(), (6, 6)),
            ((-129).into(), (0, 0)),
            (127u64.into(), (5, 6)),
            (2.5.into(), (4, 4)),
            ((-2.5).into(), (2, 2)),
            ((-0.).into(), (2, 3)),
            (127.5f32.into(), (6, 6)),
            (number("-128.5"), (0, 0)),
            (number("-1e-400"), (2, 2)),
            (number("0.44e2"), (4, 5)),
            (number("1e999"), (6, 6)),
            (f64::NAN.copysign(1.).into(), (6, 6)),
            (f64::NAN.copysign(-1.).into(), (6, 6)),
            (f64::NEG_INFINITY.into(), (0, 0)),
        ],
    );
    assert_places(
        UInt64Array::from(vec![0, (1 << 53) + 1, 1 << 63, u64::MAX]),
        [
            ((-1).into(), (0, 0)),
            (2f64.powi(53).into(), (1, 1)),
            (i64::MAX.into(), (2, 2)),
            (u64::MAX.into(), (3, 4)),
            (2f64.powi(64).into(), (4, 4)),
        ],
    );
}

#[test]
fn decimals_compare_at_any_scale() {
    let decimals =
        |scale| Decimal128Array::from(vec![-7, 5, 7, 50]).with_precision_and_scale(9, scale);
    assert_places(
        decimals(2).unwrap(),
        [
            (Literal::decimal(700, 4), (2, 3)),
            (Literal::decimal(699, 4), (2, 2)),
            (number("-0.0700000000000000000000000000000000000000000000001"), (0, 0)),
            (0.5.into(), (3, 4)),
            // The float is a little more than seven hundredths.
            (0.07.into(), (3, 3)),
            (i128::MAX.into(), (4, 4)),
        ],
    );
    assert_places(decimals(-2).unwrap(), [(500.into(), (1, 2)), (501.into(), (2, 2))]);
}

#[test]
fn floats_are_in_sql_order_whatever_the_literal() {
    let nan = f32::NAN.copysign(1.);
    assert_places(
        Float32Array::from(vec![
            -1.,
            0.,
            -0.,
            0.1,
            16_777_216.,
            f32::MAX,
            f32::INFINITY,
            -nan,
            nan,
        ]),
        [
            (0.into(), (1, 3)),
            ((-0f64).into(), (1, 3)),
            (number("-1e-400"), (1, 1)),
            (1e-60.into(), (3, 3)),
            (0.1f32.into(), (3, 4)),
            (0.1f64.into(), (3, 3)),
            (number("0.100000001490116119384765625"), (3, 4)),
            (16_777_217.into(), (5, 5)),
            (1e300.into(), (6, 6)),
            (number("1e999"), (6, 6)),
            (f64::NAN.copysign(1.).into(), (7, 9)),
            (f64::NAN.copysign(-1.).into(), (7, 9)),
        ],
    );
}

#[test]
fn times_compare_across_units() {
    assert_places(
        TimestampSecondArray::from(vec![-1, 0, 86_400, i64::MAX]).with_timezone("+02:00"),
        [
            (Literal::timestamp(-1, Nanosecond), (1, 1)),
            (Literal::timestamp(86_400_000, Millisecond), (2, 3)),
            (Literal::date(1), (2, 3)),
            ((SystemTime::UNIX_EPOCH - Duration::from_secs(1)).into(), (0, 1)),
        ],
    );
    assert_places(
        TimestampNanosecondArray::from(vec![0, i64::MAX]),
        [(Literal::date(i32::MAX), (2, 2))],
    );
    assert_places(
        Date32Array::from(vec![-1, 0, 1]),
        [
            (Literal::timestamp(-1, Second), (1, 1)),
            (Date64Array::new_scalar(86_400_000).into(), (2, 3)),
        ],
    );
    assert_places(
        Time32SecondArray::from(vec![1, 2]),
        [(Literal::time(1500, Millisecond), (1, 1))],
    );
    assert_places(
        DurationMillisecondArray::from(vec![1, 2]),
        [(Duration::from_micros(2000).into(), (1, 2))],
    );
}

#[test]
fn a_list_can_be_an_array_and_a_null_in_it_is_unknown() {
    let (store, names) = (store(), StringArray::from(vec![Some("a"), Some("b"), None]));
    let table = partitioned(&store, Layout::Compact, &with_ids(vec![Arc::new(names)]), 3);
    let list = DictionaryArray::<Int8Type>::from_iter([Some("b"), None]);
    let passing = |filter| ids(table.scan().filter(filter));
    assert_eq!(passing(col(0).is_in_array(&list)), [1]);
    assert_eq!(passing(!col(0).is_in_array(&list)), [0; 0]);
    assert_eq!(passing(!col(0).is_in_array(&list.slice(0, 1))), [0]);
    assert_eq!(passing(!col(0).between(Literal::NULL, "a")), [1]);
}

#[test]
fn a_filter_that_does_not_suit_the_schema_names_the_cause() {
    let list = ListArray::from_iter_primitive::<Int32Type, _, _>([Some([Some(1)])]);
    let columns =
        [("n", DataType::Int32), ("text", DataType::Utf8), ("list", list.data_type().clone())];
    let fields = columns.into_iter().chain([("twin", DataType::Int8), ("twin", DataType::Int8)]);
    let schema = Arc::new(Schema::new(
        fields.map(|(name, it)| Field::new(name, it, true)).collect::<Vec<_>>(),
    ));
    let table = store().unnamed_dataset().table(schema.clone()).unwrap();
    for (filter, kind, cause) in [
        (col("m").is_null(), ErrorKind::NotFound, r#"no column "m""#),
        (col(5).is_null(), ErrorKind::NotFound, "no column 5"),
        (col("twin").eq(1), ErrorKind::InvalidInput, "several columns"),
        (col("list").eq(Scalar::new(list)), ErrorKind::InvalidInput, "only be tested for null"),
        (
            col("n").eq("1"),
            ErrorKind::TypeMismatch,
            r#""n" is Int32, and cannot be compared with the text"#,
        ),
        (col("n").lt(Literal::date(1)), ErrorKind::TypeMismatch, "a date"),
        (col("text").eq(b"a"), ErrorKind::TypeMismatch, "bytes"),
        (col("n").contains("1"), ErrorKind::TypeMismatch, "cannot be searched"),
        (Filter::from(false).and(col("n")), ErrorKind::TypeMismatch, "not a condition"),
    ] {
        for error in [filter.check(&schema).err(), table.scan().filter(filter).open().err()] {
            let error = error.expect(cause);
            assert!(error.kind() == kind && error.to_string().contains(cause), "{error:?}");
        }
    }
    for text in ["", "-", ".", "1e", "1_000", "1.-5", "0x10", "1e10000"] {
        assert_eq!(Literal::number(text).unwrap_err().kind(), ErrorKind::InvalidInput, "{text}");
    }
}

#[test]
fn chains_have_any_length_and_nesting_has_a_limit() {
    let (store, values) = (store(), Int32Array::from_iter_values(0..50));
    let table = partitioned(&store, Layout::Compact, &with_ids(vec![Arc::new(values)]), 50);
    let pair = |at: i32| col(0).eq(at * 7).and(col("id").ge(at));
    let sevens = Vec::from_iter((0..50).step_by(7));
    let to_the_right =
        (0..10_000).fold(false.into(), |rest: Filter, at| col(0).eq(at * 7).or(rest));
    for filter in [to_the_right, Filter::any((0..10_000).map(pair))] {
        assert_eq!(ids(table.scan().filter(filter)), sevens);
    }

    let nested = |depth| {
        (0..depth).fold(col(0).lt(5), |inner, level| match level % 2 {
            0 => inner.and(col("id").ne(3)),
            _ => inner.or(col("id").eq(9)),
        })
    };
    assert_eq!(ids(table.scan().filter(nested(Filter::MAX_DEPTH))), [0, 1, 2, 4, 9]);
    for depth in [Filter::MAX_DEPTH + 1, 100_000] {
        assert_eq!(
            nested(depth).check(table.schema()).unwrap_err().kind(),
            ErrorKind::InvalidInput
        );
    }
}
