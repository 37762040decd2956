//! Templates and zstd: the encodings for logs, JSON and identifiers.

use arrow_array::cast::AsArray;
use arrow_array::{FixedSizeBinaryArray, StringViewArray};

use super::damage::survivors;
use super::encodings::logs_and_identifiers;
use super::heap::assert_within_bounds;
use super::*;
use crate::Predicate;

fn text(rows: usize, mut value: impl FnMut(usize) -> String) -> ArrayRef {
    Arc::new(StringArray::from_iter_values((0..rows).map(&mut value)))
}

fn digests(rng: &mut Rng, rows: usize) -> ArrayRef {
    text(rows, |_| format!("{:032x}", rng.u128(..)))
}

/// Lines of a few formats, in which the words have hex letters and the numbers have any length.
fn log(rng: &mut Rng, rows: usize) -> ArrayRef {
    text(rows, |row| {
        let time = format!("2031-04-09 {:02}:{:02}:{:02}", row / 3600, row / 60 % 60, row % 60);
        let number = rng.u64(..) >> rng.u32(20..64);
        match rng.u8(..4) {
            0 => format!("{time} INFO added face {number} to the cache of the gate at the weir"),
            1 => format!(
                "{time} ERROR bad id {:04x}: the écluse did not answer in time",
                rng.u16(..)
            ),
            2 => format!("{time} DEBUG the level is now {}.{}", rng.u8(..), rng.u8(..10)),
            _ => String::new(),
        }
    })
}

/// Rows of long phrases that recur, each with a name of its own.
fn phrases(rng: &mut Rng, rows: usize) -> ArrayRef {
    let all = prose(rng, 20, 25);
    text(rows, |_| {
        let name: String = (0..6).map(|_| rng.char('g'..='z')).collect();
        format!("{name} {}", all.as_string::<i32>().value(rng.usize(..20)))
    })
}

fn paths(rng: &mut Rng, rows: usize) -> ArrayRef {
    let mut path = String::new();
    text(rows, |_| {
        // Some share more than a byte can count.
        path.truncate(path.len().saturating_sub(rng.usize(..8)).min(400));
        path.extend((0..rng.usize(..9)).map(|_| rng.char('g'..='z')));
        path.clone()
    })
}

/// Each is long enough for several blocks of its encoding.
fn cases(rng: &mut Rng) -> [(ArrayRef, Encoding); 4] {
    [
        (digests(rng, 5000), Encoding::Template),
        (log(rng, 9000), Encoding::Template),
        (phrases(rng, 7000), Encoding::Zstd),
        (paths(rng, 6000), Encoding::Zstd),
    ]
}

#[test]
fn any_rows_can_be_read_with_and_without_nulls() {
    let mut rng = seeded();
    for (array, encoding) in cases(&mut rng) {
        let strings = array.as_string::<i32>();
        let some = |share: f64, rng: &mut Rng| -> ArrayRef {
            Arc::new(StringViewArray::from_iter(
                strings.iter().map(|it| it.filter(|_| rng.f64() < share)),
            ))
        };
        for array in [array.clone(), some(0.9, &mut rng), some(0.3, &mut rng)] {
            let encoded = checked(&array, Layout::Compact);
            assert_eq!(encoded.encoding, encoding);
            let decoder = open(&array, &encoded);
            (0..8).for_each(|_| assert_reads(&mut rng, &decoder, &array));
            let one_by_one = (1000..1100).map(|row| (decoder.read(row..row + 1).unwrap(), row));
            assert!(one_by_one.into_iter().all(|(found, row)| same(&found, 0, &array, row)));
        }
    }
}

#[test]
fn a_null_of_a_fixed_width_keeps_its_bytes() {
    let mut rng = seeded();
    let values = (0..2000).map(|row| (row % 7 > 0).then(|| format!("{:020}", rng.u32(..))));
    let array: ArrayRef =
        Arc::new(FixedSizeBinaryArray::try_from_sparse_iter_with_size(values, 20).unwrap());
    assert_eq!(checked(&array, Layout::Compact).encoding, Encoding::Template);
}

#[test]
fn identifiers_take_little_more_than_their_information() {
    let (mut rng, rows) = (seeded(), 8192);
    let mut uuid = |_| {
        let [a, b, c] = [32, 16, 12].map(|bits| rng.u64(..1 << bits));
        format!(
            "{a:08X}-{b:04X}-4{c:03X}-{:04X}-{:012X}",
            rng.u16(0x8000..0xc000),
            rng.u64(..1 << 48)
        )
    };
    let cases = [
        (text(rows, &mut uuid), 122),
        (digests(&mut rng, rows), 128),
        (text(rows, |row| format!("order-{:09}", 5_000_000 + row)), 0),
        (
            text(rows, |_| {
                format!(
                    "1999-{:02}-{:02}T{:02}:{:02}",
                    rng.u8(1..13),
                    rng.u8(1..29),
                    rng.u8(..24),
                    rng.u8(..60)
                )
            }),
            20,
        ),
    ];
    for (array, bits_per_row) in cases {
        let encoded = checked(&array, Layout::Compact);
        assert!(
            encoded.len() < bits_per_row * rows / 8 + 600,
            "{} for {bits_per_row}",
            encoded.len()
        );
    }
}

#[test]
fn a_search_of_templates_finds_what_a_search_of_the_text_does() {
    let mut rng = seeded();
    let lines = log(&mut rng, 3000);
    let with_nulls = StringArray::from_iter(
        lines.as_string::<i32>().iter().map(|it| it.filter(|_| rng.u8(..9) > 0)),
    );
    assert_searches_agree(&mut rng, lines);
    assert_searches_agree(&mut rng, Arc::new(with_nulls));
}

#[test]
fn fields_that_are_opened_late_read_the_same_and_count_as_much_heap() {
    let array = log(&mut seeded(), 3000);
    let column = crate::TrustedColumn::encode(&array, crate::SearchEffort::Full).unwrap();
    let whole = Decoder::open(&column).unwrap().heap_bytes();
    let mut decoder = Decoder::open_lazily(&column).unwrap();
    let absent = Arc::new(Predicate::substrings(&[&b"no such text"[..]]));
    assert_eq!(decoder.test(&absent, 0..3000, None).unwrap().true_count(), 0);
    assert!(decoder.heap_bytes() < whole);
    assert_same(&decoder.read(7..3000).unwrap(), &array.slice(7, 2993));
    assert_eq!(decoder.heap_bytes(), whole);

    let decoder = Decoder::open_lazily(&column).unwrap();
    decoder.finish_opening();
    assert_eq!(decoder.heap_bytes(), whole);
}

fn assert_searches_agree(rng: &mut Rng, array: ArrayRef) {
    let strings = array.as_string::<i32>();
    let encoded = encode(&array, Layout::Compact);
    assert_eq!(encoded.encoding, Encoding::Template);
    let mut decoder = open(&array, &encoded);
    for round in 0..300 {
        // Parts of two rows: within a template's text, within a field, across both, or in no row in that order.
        let mut part = || {
            let line = strings.value(rng.usize(..3000)).as_bytes();
            let start = rng.usize(..=line.len());
            &line[start..line.len().min(start + rng.usize(..12))]
        };
        let parts = [part(), part()];
        let predicate = Arc::new(Predicate::substrings(&parts[..1 + round % 2]));
        let rows = rng.usize(..1500)..rng.usize(1500..=3000);
        let expected = predicate.matches(&array.slice(rows.start, rows.len()));
        let is_candidate =
            |row| array.is_valid(rows.start + row) && (round % 3 > 0 || rng.u8(..9) == 0);
        let candidates = BooleanBuffer::collect_bool(rows.len(), is_candidate);
        let found = decoder.test(&predicate, rows, Some(&candidates)).unwrap();
        assert_eq!(found.values() & &candidates, &expected & &candidates, "{parts:?}");
    }
}

#[test]
fn a_column_takes_about_the_sum_of_its_parts_in_any_order() {
    let mut rng = seeded();
    let names = prose(&mut rng, 50, 3);
    let few = text(4000, |_| names.as_string::<i32>().value(rng.usize(..50)).into());
    let mut parts = [
        few,
        prose(&mut rng, 4000, 8),
        phrases(&mut rng, 2000),
        log(&mut rng, 4000),
        digests(&mut rng, 4000),
    ];
    let size = |parts: &[ArrayRef]| {
        let mut encoder = Encoder::default();
        let encode = |part: &ArrayRef| {
            let encoded = encoder.encode(part, SearchEffort::Full, true);
            encoded.len() + encoded.table.map_or(0, |table| table.len())
        };
        parts.iter().map(encode).sum::<usize>()
    };
    let apart: usize = parts.chunks(1).map(size).sum();
    for _ in 0..10 {
        rng.shuffle(&mut parts);
        assert!(size(&parts) < apart * 21 / 20, "{} of {apart}", size(&parts));
    }
}

#[test]
fn they_stay_within_their_bounds() {
    let mut rng = seeded();
    let digits = text(60_000, |_| format!("{}.{}.{}", rng.u8(..10), rng.u8(..10), rng.u8(..100)));
    let long = text(3, |row| "a weir and a sluice ".repeat(40_000 + row));
    for array in cases(&mut rng).map(|(array, _)| array).into_iter().chain([digits, long]) {
        assert_within_bounds(&array, Some(SearchEffort::Full));
        // A reader may keep a block from one read to the next.
        let stored = stored_form(&encode(&array, Layout::Compact));
        let shared = stored.clone();
        let (decoder, usage) = crate::test_alloc::measure(|| {
            let decoder = open_unchecked(array.data_type(), array.len(), shared).unwrap();
            drop(decoder.read(1..2));
            decoder
        });
        assert!(usage.kept as usize <= decoder.heap_bytes(), "{usage:?}");
    }
}

#[test]
fn a_changed_column_is_refused_or_reads_as_valid_text() {
    let mut rng = seeded();
    for (number, array) in logs_and_identifiers().columns().iter().enumerate() {
        let expected = if number < 3 { Encoding::Template } else { Encoding::Zstd };
        assert_eq!(checked(array, Layout::Compact).encoding, expected, "column {number}");
        assert!(survivors(&mut rng, array, Layout::Compact, 300) < 300);
    }
}

#[test]
fn a_block_must_hold_exactly_its_strings() {
    let verdict = |rows: u8, text: u8, form: u8, contents: &[u8]| -> crate::Result<String> {
        let mut encoded = vec![2, 0, Encoding::Zstd as u8, rows, text, form];
        crate::wire::put_length_prefixed(&mut encoded, &zstd::bulk::compress(contents, 1).unwrap());
        let valid = validate(&DataType::Utf8, 2, &aligned([&encoded[..]]).into())?;
        let found = Decoder::open(&valid.column)?.read(0..2)?;
        Ok(Vec::from_iter(found.as_string::<i32>().iter().flatten()).join("|"))
    };
    assert_eq!(verdict(2, 5, 0, b"ab\0abc\0").unwrap(), "ab|abc");
    assert_eq!(verdict(2, 5, 1, b"\x01ab\0\x03c\0").unwrap(), "ab|abc");
    assert_eq!(verdict(2, 4, 3, b"\x01\x02\0\0\0a\0\x02\x01\0\0\0c").unwrap(), "a\0|ac");
    let faults: [(u8, u8, u8, &[u8]); 10] = [
        (2, 4, 0, b"ab\0abc\0"),
        (2, 6, 0, b"ab\0abc\0"),
        (2, 5, 0, b"ab\0abc"),
        (2, 5, 0, b"ab\0abc\0d"),
        (3, 5, 0, b"ab\0ab\0c\0"),
        (2, 6, 1, b"\x01ab\0\x04c\0"),
        (2, 2, 1, b"\x01ab\0\0"),
        (2, 9, 2, b"\x01\0\0\0a\x08\0\0\0b"),
        (2, 5, 4, b"ab\0abc\0"),
        (2, 4, 1, b"\x01\xc3\xa9\0\x02c\0"),
    ];
    for (rows, text, form, contents) in faults {
        let error = verdict(rows, text, form, contents).unwrap_err();
        assert_eq!(error.kind(), crate::ErrorKind::Corrupt, "{contents:?}");
    }
}

#[test]
fn rows_of_many_fields_are_read_with_little_scratch() {
    let mut rng = seeded();
    let array = text(3000, |_| (0..200).map(|_| format!("{}, ", rng.u8(..4))).collect());
    let encoded = encode(&array, Layout::Compact);
    assert_eq!(encoded.encoding, Encoding::Template);
    let decoder = open(&array, &encoded);
    let keep = BooleanBuffer::collect_bool(3000, |row| row % 500 == 0);
    let (_, usage) = crate::test_alloc::measure(|| decoder.read_selected(0..3000, &keep).unwrap());
    assert!(usage.peak < 3 << 19, "{usage:?}");
    (0..4).for_each(|_| assert_reads(&mut rng, &decoder, &array));
}
