//! Stored columns written by hand, on each side of a rule of the format.

use arrow_array::builder::{Int64Builder, MapBuilder};
use arrow_array::types::Int64Type;
use arrow_array::{cast::AsArray, *};

use super::*;
use crate::wire::{MAX_DECODED, put_length_prefixed, put_signed};

fn verdict(data_type: &DataType, rows: usize, encoded: &[u8], table: Option<&[u8]>) -> String {
    let stored = StoredColumn { table: table.map(|it| aligned([it])), ..aligned([encoded]).into() };
    validate(data_type, rows, &stored).map_or_else(|error| error.to_string(), |_| "valid".into())
}

#[track_caller]
fn assert_verdict(data_type: &DataType, rows: usize, encoded: &[u8], expected: &str) {
    let found = verdict(data_type, rows, encoded, None);
    assert!(found.contains(expected), "{encoded:?}: {found}");
}

fn constant(value: i64) -> Vec<u8> {
    let mut ints = vec![Encoding::Constant as u8];
    put_signed(&mut ints, value);
    ints
}

#[test]
fn numbers_keep_to_their_rules() {
    let cases: [(&[u8], &str); 9] = [
        (&[3, 0, 1, 2, 1, 0, 1, 0], "valid"),
        (&[3, 0, 2, 2, 1, 0, 1, 0], "too many entries"),
        (&[3, 0, 0, 0, 1, 0], "dictionary is empty"),
        (&[4, 8, 17, 0, 1, 0, 1, 0], "valid"),
        (&[4, 8, 18, 0, 1, 0, 1, 0], "exponent is too large"),
        (&[10, 0, 4, 1, 0], "valid"),
        (&[10, 0, 2, 1, 0], "less than 2"),
        (&[9, 0, 1, 1, 0], "valid"),
        (&[9, 0, 0, 1, 0], "no values"),
    ];
    for (ints, expected) in cases {
        assert_verdict(&DataType::Float64, 1, &[&[1, 0], ints].concat(), expected);
    }
    assert_verdict(&DataType::Utf8, 1, &[1, 0, 1, 0], "does not suit its type");
}

#[test]
fn a_shared_table_serves_a_base_and_never_a_dictionarys_codes() {
    let (shared, seven) = ([3, 1, 0, 0], constant(7));
    let encoded = [&[1, 0], &shared[..], &constant(0)].concat();
    let base =
        StoredColumn { table: Some(aligned([&seven[..]])), ..aligned([&encoded[..]]).into() };
    let above = aligned([&[1, 0, 13, 0][..], &constant(1)]);
    let stored = StoredColumn { base: Some(Box::new((DataType::Int64, base))), ..above.into() };
    let read = open_unchecked(&DataType::Int64, 1, stored).unwrap().read(0..1).unwrap();
    assert_eq!(read.as_primitive::<Int64Type>().values(), &[8]);

    let twice = [&[1, 0], &shared[..], &shared, &constant(0)].concat();
    assert!(verdict(&DataType::Int64, 1, &twice, Some(&constant(0))).contains("table is missing"));
}

#[test]
fn lengths_are_neither_negative_nor_past_an_offset() {
    let text = |lengths: &[u8]| [&[2, 0, 6], lengths].concat();
    // Two bits a row above a base of -1: the lengths -1, 2 and then -1, -1, 2.
    for (rows, packed) in [(2, 0b1100), (3, 0b11_0000)] {
        assert_verdict(&DataType::Binary, rows, &text(&[2, 2, 1, packed]), "lengths are too large");
    }
    assert_verdict(&DataType::Binary, 1024, &text(&constant(1 << 21)), "lengths are too large");
}

#[test]
fn tokens_keep_to_their_rules() {
    let encoded = |token: &[u8], codes_a_row, code| {
        let mut encoded = vec![2, 0, 5];
        put_length_prefixed(&mut encoded, &[&[1, token.len() as u8 - 1], token].concat());
        [encoded, constant(codes_a_row), constant(code)].concat()
    };
    let (binary, long) = (DataType::Binary, &[b'a'; 16]);
    assert_verdict(&binary, 1, &encoded(b"ab", 2, 1), "no token");
    assert_verdict(&DataType::FixedSizeBinary(4), 1, &encoded(b"ab", 2, 0), "valid");
    assert_verdict(&DataType::FixedSizeBinary(3), 1, &encoded(b"ab", 2, 0), "width of its type");
    assert_verdict(&DataType::Utf8, 1, &encoded(b"\xff", 1, 0), "not UTF-8");
    assert_verdict(&binary, 1024, &encoded(long, 4097, 0), "decodes to more");
    assert_verdict(&binary, 1024, &encoded(b"a", (1 << 15) + 1, 0), "too many codes");
    assert_verdict(&DataType::FixedSizeBinary(1025), 1 << 16, &[2, 0], "decodes to more");
    assert_verdict(&DataType::FixedSizeBinary(1024), 1 << 16, &[2, 0], "ends early");
}

#[test]
fn children_must_fit_their_parent() {
    let item = |nullable| Arc::new(Field::new("item", DataType::Int64, nullable));
    let values = |last| Arc::new(Int64Array::from(vec![Some(1), last])) as ArrayRef;
    let bytes = |array: ArrayRef, layout| aligned(encode(&array, layout).parts());

    let structs = StructArray::new(vec![item(true)].into(), vec![values(None)], None);
    let fixed = FixedSizeListArray::new(item(true), 1, values(None), None);
    for array in [Arc::new(structs) as ArrayRef, Arc::new(fixed)] {
        let mut encoded = bytes(array.clone(), Layout::Plain).to_vec();
        assert_verdict(array.data_type(), 2, &encoded, "valid");
        encoded[1] = 1;
        assert_verdict(array.data_type(), 1, &encoded, "does not match its parent");
    }
    for (last, expected) in [(Some(2), "valid"), (None, "does not match its parent")] {
        let views =
            ListViewArray::new(item(true), vec![0].into(), vec![2].into(), values(last), None);
        let encoded = bytes(Arc::new(views), Layout::Plain);
        assert_verdict(&DataType::ListView(item(false)), 1, &encoded, expected);
    }
    for (validity, expected) in [(&[0][..], "valid"), (&[1, 0, 0], "non-nullable")] {
        let mut encoded = [&[3, 0, 16][..], &constant(1)].concat();
        put_length_prefixed(&mut encoded, &[&[1], validity, &constant(5)].concat());
        assert_verdict(&DataType::List(item(false)), 1, &encoded, expected);
    }
}

#[test]
fn large_lists_and_maps_are_encoded() {
    let lists = (0..1000).map(|_| Some([Some(7)]));
    let mut maps = MapBuilder::new(None, Int64Builder::new(), Int64Builder::new());
    for _ in 0..1000 {
        maps.keys().append_value(1);
        maps.values().append_value(2);
        maps.append(true).unwrap();
    }
    let lists = LargeListArray::from_iter_primitive::<Int64Type, _, _>(lists);
    for array in [Arc::new(lists) as ArrayRef, Arc::new(maps.finish())] {
        assert_eq!(checked(&array, Layout::Compact).encoding, Encoding::Nested);
    }
}

#[test]
fn only_an_unknown_column_has_a_limit_on_its_tables() {
    let encoded = Bytes::new();
    let mut cursor = Cursor::new(&encoded, Trust::Unknown);
    assert!(cursor.count_heap(2 * MAX_DECODED).is_ok() && cursor.count_heap(2).is_err());
    assert!(Cursor::new(&encoded, Trust::Known).count_heap(usize::MAX).is_ok());
}

#[test]
fn a_list_is_read_across_its_parts() {
    let node = open_ints([vec![15], constant(1), constant(2), constant(3)].concat(), 140_000);
    for (start, expected) in [(65_535, [1, 2]), (131_070, [2, 2]), (131_071, [2, 3])] {
        let mut out = [0; 2];
        node.read(start, &mut out);
        assert_eq!(out, expected);
    }
    assert!(node.all_below(0, 0) && !node.all_below(1, 0));
}

#[test]
fn encodings_nest_forty_deep_and_siblings_do_not_add_up() {
    for (divisors, expected) in [(39, "valid"), (40, "too deeply")] {
        let encoded = [vec![1, 0], [10, 0, 4].repeat(divisors), constant(0)].concat();
        assert_verdict(&DataType::Int64, 1, &encoded, expected);
    }
    assert_eq!(open_ints([vec![15], constant(3).repeat(50)].concat(), 50 << 16).to_vec(1), [3]);
}

#[test]
fn numbers_count_at_their_width_against_what_a_column_may_decode_to() {
    let encoded = [&[1, 0][..], &constant(0)].concat();
    assert_verdict(&DataType::Int64, MAX_DECODED / 8, &encoded, "valid");
    assert_verdict(&DataType::Int64, MAX_DECODED / 8 + 1, &encoded, "decodes to more");
}

#[test]
fn a_plain_buffer_of_4096_bytes_or_more_starts_on_a_cache_line() {
    for (len, start) in [(4095, 16), (4096, 64)] {
        assert_eq!(
            EncodedColumn::plain(&(Arc::new(UInt8Array::from(vec![1; len])) as ArrayRef)).len(),
            start + len
        );
    }
}
