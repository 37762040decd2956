//! What readers cost, and what they know without decoding.

use arrow_array::{StringViewArray, cast::AsArray};

use super::*;
use crate::encodings::ints::{self, ReadContext, SearchOptions};
use crate::encodings::lengths::Lengths;
use crate::predicate::Predicate;
use crate::test_alloc::measure;

/// By how much a reader's report of its heap is over what it keeps.
fn margin<T>(encoded: &[u8], open: impl FnOnce(&mut Cursor) -> T) -> isize {
    // The first clone of a `Bytes` moves its count to the heap.
    let encoded = aligned([encoded]).clone();
    let mut cursor = Cursor::new(&encoded, Trust::Known);
    let (_reader, usage) = measure(|| open(&mut cursor));
    cursor.heap_bytes() as isize - usage.kept
}

#[test]
fn frames_and_starts_are_reported_exactly() {
    let packed = |blocks: usize| {
        let encoded = [vec![2], [0, 0].repeat(blocks)].concat();
        margin(&encoded, |cursor| open_standalone(blocks * 1024, cursor).unwrap())
    };
    assert!(packed(1) >= 0 && packed(1) == packed(64));
    let constant = margin(&[1, 2], |cursor| open_standalone(1, cursor).unwrap());
    for rows in [5, 1 << 16] {
        assert_eq!(margin(&[1, 2], |cursor| Lengths::open(rows, None, cursor).unwrap()), constant);
    }
}

#[test]
fn a_decoder_reports_little_more_heap_than_it_keeps() {
    let mut rng = seeded();
    let words = prose(&mut rng, 3000, 2);
    let picks = (0..60_000).map(|_| words.as_string::<i32>().value(rng.usize(..3000)));
    let coded: ArrayRef = Arc::new(StringViewArray::from_iter_values(picks));
    for (array, encoding) in
        [(coded, Encoding::Dictionary), (prose(&mut rng, 60_000, 6), Encoding::OnPair)]
    {
        let (encoded, test) =
            (encode(&array, Layout::Compact), Arc::new(Predicate::substrings(&[b"e"])));
        let stored = stored_form(&encoded).clone();
        let (decoder, usage) = measure(|| {
            let mut decoder =
                open_unchecked(array.data_type(), array.len(), stored.clone()).unwrap();
            let untested = decoder.heap_bytes();
            decoder.test(&test, 0..array.len(), None).unwrap();
            assert!(encoding != Encoding::Dictionary || decoder.heap_bytes() > untested);
            decoder
        });
        let (kept, reported) = (usage.kept as usize, decoder.heap_bytes());
        assert_eq!(encoded.encoding, encoding);
        assert!((kept..kept + kept / 4 + 1024).contains(&reported), "{reported} for {kept}");
    }
}

#[test]
fn a_base_counts_in_the_heap_of_the_column_that_is_stored_against_it() {
    let base = aligned([&[1, 0, 2][..], &[0, 0].repeat(64)]).into();
    let encoded = aligned([&[1, 0, 13, 0, 1, 0][..]]);
    let stored = StoredColumn { base: Some(Box::new((DataType::Int64, base))), ..encoded.into() };
    let (decoder, usage) = measure(|| open_unchecked(&DataType::Int64, 1 << 16, stored.clone()));
    assert!((usage.kept as usize..8192).contains(&decoder.unwrap().heap_bytes()));
}

#[test]
fn many_children_are_reported() {
    let fields = (0..200).map(|at| Field::new(at.to_string(), DataType::Int64, true));
    let encoded = aligned([&[3, 0, 16][..], &[4, 1, 0, 1, 0].repeat(200)]);
    let data_type = DataType::Struct(fields.collect());
    let (decoder, usage) = measure(|| open_unchecked(&data_type, 1, encoded.clone()));
    assert!((usage.kept as usize..200 * 1500).contains(&decoder.unwrap().heap_bytes()));
}

#[test]
fn expanding_tokens_reserves_about_the_text_and_keeps_exactly_that() {
    let array = prose(&mut seeded(), 30_000, 6);
    let (decoder, text) =
        (open(&array, &encode(&array, Layout::Compact)), array.as_string::<i32>());
    let (read, usage) = measure(|| decoder.read(0..array.len()).unwrap());
    let bytes = text.value_data().len();
    assert_eq!(read.as_string::<i32>().value_data().len(), bytes);
    // This allocator counts a block twice while it shrinks.
    assert!(usage.peak < 2 * bytes + bytes / 10 + 4 * array.len(), "{usage:?} for {bytes}");
}

#[test]
fn bounds_entries_and_layers_are_known_without_decoding() {
    let ends = |node: &IntList| node.bounds(0).map(|it| (it.low, it.high()));
    let base = open_ints(vec![2, 2, 20, 0b0100], 2);
    assert_eq!((ends(&base), ends(&open_ints(vec![1, 14], 2))), (Some((10, 13)), Some((7, 7))));
    let (encoded, context) = (
        Bytes::from_static(&[13, 0, 1, 14]),
        ReadContext { base: Some(&base), ..ReadContext::default() },
    );
    let sum = ints::open(2, context, &mut Cursor::new(&encoded, Trust::Known)).unwrap();
    assert_eq!(ends(&sum), Some((17, 20)));

    let mut rng = seeded();
    let entries = [(); 4].map(|()| rng.i64(..));
    let values = Vec::from_iter((0..2000).map(|_| entries[rng.usize(..4)]));
    let coded = open_ints(ints::encode(values, SearchOptions::new(4)).bytes, 2000);
    assert_eq!((coded.entries().map(<[i64]>::len), coded.layers().count()), (Some(4), 2));
}
