//! Parquet's `INT96` timestamps and `INTERVAL`s keep their values.

use std::{fs, sync::Arc};

use arrow_array::{
    ArrayRef, IntervalDayTimeArray, IntervalMonthDayNanoArray, ListArray,
    TimestampMicrosecondArray, TimestampNanosecondArray,
    types::{IntervalDayTime, IntervalMonthDayNano},
};
use arrow_buffer::OffsetBuffer;
use arrow_schema::Field;
use parquet::{
    data_type::{DataType, FixedLenByteArrayType, Int96, Int96Type},
    file::writer::SerializedFileWriter,
    schema::parser::parse_message_type,
};

use crate::{
    run::{Folder, assert_round_trip, assert_stream_holds},
    tables::{parquet, table},
};

const JULIAN_DAY_OF_1970: u32 = 2_440_588;
/// 9999-12-31, in days since 1970.
const LAST_DAY: u32 = 2_932_896;
const MICROS_IN_DAY: i64 = 86_400_000_000;

/// A file with one leaf column, no nulls, no Arrow schema, and a row group for each value.
fn file<T: DataType>(column: &str, values: &[T::T]) -> Vec<u8> {
    let schema = parse_message_type(&format!("message table {{ {column} }}")).unwrap();
    let mut writer =
        SerializedFileWriter::new(Vec::new(), schema.into(), Default::default()).unwrap();
    let defined = [writer.schema_descr().column(0).max_def_level()];
    for value in values {
        let mut group = writer.next_row_group().unwrap();
        let mut column = group.next_column().unwrap().unwrap();
        let value = std::slice::from_ref(value);
        column.typed::<T>().write_batch(value, Some(&defined), Some(&[0])).unwrap();
        column.close().unwrap();
        group.close().unwrap();
    }
    writer.into_inner().unwrap()
}

/// A column `at`, from days since 1970 and nanoseconds within the day.
fn timestamps(values: &[(u32, u32)]) -> Vec<u8> {
    let int96 = |&(day, nanos): &(u32, u32)| Int96::from(vec![nanos, 0, JULIAN_DAY_OF_1970 + day]);
    file::<Int96Type>("optional int96 at;", &Vec::from_iter(values.iter().map(int96)))
}

/// From months, days and milliseconds.
fn intervals(column: &str, values: &[[u32; 3]]) -> Vec<u8> {
    let bytes = values.iter().map(|parts| parts.map(u32::to_le_bytes).concat().into());
    file::<FixedLenByteArrayType>(column, &Vec::from_iter(bytes))
}

const SPAN: &str = "optional fixed_len_byte_array(12) span (INTERVAL);";

fn month_day_nanos(values: &[(i32, i32, i64)]) -> ArrayRef {
    let values =
        values.iter().map(|&(months, days, nanos)| IntervalMonthDayNano::new(months, days, nanos));
    Arc::new(IntervalMonthDayNanoArray::from_iter_values(values))
}

#[test]
fn timestamps_that_fit_nanoseconds_keep_them() {
    let expected = TimestampNanosecondArray::from(vec![1, 86_400_000_000_002]);
    assert_round_trip(&timestamps(&[(0, 1), (1, 2)]), &[table([("at", Arc::new(expected))])]);
}

#[test]
fn one_timestamp_in_the_year_9999_makes_the_column_microseconds_in_every_file() {
    let last = i64::from(LAST_DAY) * MICROS_IN_DAY + 2;
    let expected = table([("at", Arc::new(TimestampMicrosecondArray::from(vec![1, last])))]);
    let expected = [expected];
    let folder = Folder::with_input(&timestamps(&[(0, 1000), (LAST_DAY, 2000)]));
    let run = folder.command("sort", "input --by at --output out").output().unwrap();
    assert!(run.status.success(), "{run:?}");
    assert_stream_holds(&folder.path("out"), &expected);

    fs::create_dir(folder.path("parts")).unwrap();
    fs::write(folder.path("parts/a"), timestamps(&[(0, 1000)])).unwrap();
    fs::write(folder.path("parts/b"), timestamps(&[(LAST_DAY, 2000)])).unwrap();
    folder.succeeds("parts --output out");
    assert_stream_holds(&folder.path("out"), &expected);
}

#[test]
fn timestamps_that_no_unit_holds_are_refused_by_column() {
    for values in [&[(0, 1), (LAST_DAY, 0)][..], &[(2_000_000_000, 0)]] {
        let message = Folder::with_input(&timestamps(values)).fails("input --output out");
        assert!(message.contains("column \"at\"") && !message.contains("damaged"), "{message}");
    }
}

#[test]
fn intervals_without_months_stay_days_and_milliseconds() {
    let spans = |days, millis| {
        let values = vec![IntervalDayTime::new(days, millis)];
        table([("span", Arc::new(IntervalDayTimeArray::from(values)))])
    };
    assert_round_trip(&intervals(SPAN, &[[0, 2, 3]]), &[spans(2, 3)]);
    // Arrow's own writer stores negative parts.
    assert_round_trip(&parquet(&spans(-2, -3), Default::default()), &[spans(-2, -3)]);
}

#[test]
fn intervals_keep_their_months_also_through_parquet_output() {
    let expected = [table([("span", month_day_nanos(&[(0, 1, 0), (14, 2, 3_000_000)]))])];
    let folder = Folder::with_input(&intervals(SPAN, &[[0, 1, 0], [14, 2, 3]]));
    folder.succeeds("input --output out");
    assert_stream_holds(&folder.path("out"), &expected);

    folder.succeeds("input --output copy.parquet");
    folder.succeeds("copy.parquet --output out");
    assert_stream_holds(&folder.path("out"), &expected);
}

#[test]
fn six_hundred_hours_in_a_list_do_not_turn_negative() {
    let column = "optional group spans (LIST) { repeated group list {
        optional fixed_len_byte_array(12) element (INTERVAL); } }";
    let millis = 600 * 3_600_000;
    let items = month_day_nanos(&[(0, 0, i64::from(millis) * 1_000_000)]);
    let item = Field::new("element", items.data_type().clone(), true);
    let lists = ListArray::new(item.into(), OffsetBuffer::from_lengths([1]), items, None);
    let expected = table([("spans", Arc::new(lists))]);
    assert_round_trip(&intervals(column, &[[0, 0, millis]]), &[expected]);
}
