//! Stored columns and arguments that are wrong give errors.

use arrow_array::builder::make_view;
use arrow_array::{BinaryViewArray, Int32Array};

use super::arrays::{random_array, random_type};
use super::*;
use crate::ErrorKind;
use crate::wire::{put_length_prefixed, put_signed};

#[test]
fn a_column_of_the_wrong_length_is_corrupt() {
    let mut rng = seeded();
    for round in 0..120 {
        let (data_type, len) = (random_type(&mut rng, round % 2), rng.usize(..2000));
        let whole =
            aligned(encode(&random_array(&mut rng, &data_type, len), Layout::Compact).parts());
        let cuts = (0..whole.len().min(24)).chain([rng.usize(..whole.len()), whole.len() - 1]);
        for encoded in cuts.map(|cut| whole.slice(..cut)).chain([aligned([&whole[..], &[0]])]) {
            let error = open_unchecked(&data_type, len, encoded).err().unwrap();
            assert_eq!(error.kind(), ErrorKind::Corrupt, "{error}");
        }
    }
}

#[test]
fn impossible_headers_are_corrupt() {
    let chain: Vec<u8> = [1, 0].into_iter().chain([10, 0, 4].repeat(50)).chain([1, 0]).collect();
    let cases: [(&[u8], &str); 10] = [
        (&[31], "kind is unknown"),
        (&[1, 0, 31], "encoding is unknown"),
        (&[0, 0xff, 0xff, 0xff, 0xff, 0xff, 0xff, 0xff, 0xff, 0xff, 0xff], "does not end"),
        (&[1, 1, 2, 2, 1, 0], "more rows than"),
        (&[1, 1, 2, 1, 1, 2], "past its end"),
        (&[1, 0, 2, 65, 0], "over 64"),
        (&[1, 0, 11, 1, 0], "not which"),
        (&[1, 0, 13, 0, 1, 0], "stored against is missing"),
        (&[1, 0, 3, 1, 0, 0, 1, 0], "table is missing"),
        (&chain, "too deeply"),
    ];
    for (encoded, cause) in cases {
        let error = open_unchecked(&DataType::Int32, 1, aligned([encoded])).err().unwrap();
        assert_eq!(error.kind(), ErrorKind::Corrupt);
        assert!(error.to_string().contains(cause), "{error}");
    }
}

#[test]
fn rows_past_the_end_are_refused() {
    let array: ArrayRef = Arc::new(Int32Array::from_iter_values(0..100));
    for layout in LAYOUTS {
        let error = open(&array, &encode(&array, layout)).read(50..101).unwrap_err();
        assert_eq!(error.kind(), ErrorKind::InvalidInput);
    }
}

/// Changes a few bytes, most often near an end, where the headers and tables are.
pub(super) fn mutated(rng: &mut Rng, encoded: &[u8]) -> Bytes {
    let mut bytes = encoded.to_vec();
    for _ in 0..rng.usize(1..3) {
        let reach = bytes.len().min(1 << rng.u32(2..20));
        let at = if rng.u8(..4) == 0 {
            bytes.len() - 1 - rng.usize(..reach)
        } else {
            rng.usize(..reach)
        };
        match rng.u8(..12) {
            0..3 => bytes[at] ^= 1 << rng.u8(..8),
            3..5 => bytes[at] = bytes[at].wrapping_add(1),
            5..7 => bytes[at] = bytes[at].wrapping_sub(1),
            7 => bytes[at] = 0,
            8..11 => bytes[at] = rng.u8(..),
            _ => bytes[at..].iter_mut().take(rng.usize(1..10)).for_each(|byte| *byte = 0xff),
        }
    }
    aligned([&bytes[..]])
}

/// How many of `rounds` mutations pass validation. Each that does must read as valid arrays.
pub(super) fn survivors(rng: &mut Rng, array: &ArrayRef, layout: Layout, rounds: usize) -> usize {
    let (data_type, rows) = (array.data_type(), array.len());
    let whole = aligned(encode(array, layout).parts());
    let survives = |_: &usize| {
        let encoded = StoredColumn::from(mutated(rng, &whole));
        let decoder = match validate(data_type, rows, &encoded) {
            Ok(valid) => Decoder::open(&valid.column).unwrap(),
            Err(error) => {
                assert_eq!(error.kind(), ErrorKind::Corrupt, "{error}");
                return false;
            }
        };
        let cut = rng.usize(..=rows);
        for range in [cut..rows, 0..cut] {
            let found = decoder.read(range.clone()).unwrap();
            assert_eq!(found.len(), range.len());
            found.to_data().validate_full().unwrap();
        }
        true
    };
    (0..rounds).filter(survives).count()
}

#[test]
fn a_changed_column_is_refused_or_reads_as_valid_arrays() {
    let (mut rng, mut passed) = (seeded(), 0);
    for round in 0..600 {
        let (depth, most_rows) = [(0, 1500), (0, 100), (3, 20)][round % 3];
        let (data_type, len) = (random_type(&mut rng, depth), rng.usize(1..most_rows));
        let staged = segments(&[random_array(&mut rng, &data_type, len)], len, 1 << 24);
        passed += survivors(&mut rng, &staged[0], LAYOUTS[usize::from(round % 5 == 0)], 40);
    }
    assert!((2000..22_000).contains(&passed), "{passed}");
}

#[test]
fn changed_tokens_are_refused_or_read_as_valid_text() {
    let mut rng = seeded();
    let words = ["weir ", "écluse ", "水門", "penstock, "];
    let row = |_| (0..12).map(|_| words[rng.usize(..4)]).collect::<String>();
    let mixed: ArrayRef = Arc::new(StringArray::from_iter_values((0..1100).map(row)));
    for array in [mixed, prose(&mut rng, 1100, 6)] {
        assert_eq!(checked(&array, Layout::Compact).encoding, Encoding::OnPair);
        assert!((1..300).contains(&survivors(&mut rng, &array, Layout::Compact, 300)));
    }
}

#[test]
fn a_small_column_cannot_decode_to_gigabytes() {
    let (rows, long) = (1024, 1 << 20);
    let mut entries = vec![6, 1];
    put_signed(&mut entries, long as i64);
    entries.resize(entries.len() + long, b'a');
    let mut encoded = vec![2, 0, 3, 0, 1];
    put_length_prefixed(&mut encoded, &entries);
    let encoded = StoredColumn::from(aligned([&encoded[..], &[1, 0]]));
    let error = validate(&DataType::Utf8, rows, &encoded).err().unwrap();
    assert!(error.to_string().contains("decodes to more"), "{error}");
    assert_eq!(validate(&DataType::Utf8View, rows, &encoded).unwrap().nulls, 0);

    let mut list = vec![3, 0, 16, 1];
    put_signed(&mut list, 100_000);
    put_length_prefixed(&mut list, &[1, 0, 1, 0]);
    let items = DataType::new_list(DataType::Int64, true);
    assert!(validate(&items, 10, &aligned([&list[..]]).into()).is_ok());
    let error = validate(&items, rows, &aligned([&list[..]]).into()).err().unwrap();
    assert!(error.to_string().contains("decodes to more"), "{error}");
}

#[test]
fn a_string_that_views_share_is_checked_once() {
    let text = "é".repeat(1 << 21);
    let views = vec![make_view(text.as_bytes(), 0, 0); 1 << 16];
    let binary = BinaryViewArray::new(views.into(), vec![text.into_bytes().into()], None);
    let encoded = aligned(encode(&(Arc::new(binary) as ArrayRef), Layout::Plain).parts());
    assert!(validate(&DataType::Utf8View, 1 << 16, &encoded.into()).is_ok());
}

#[test]
fn a_string_cannot_end_within_a_character() {
    let text = "é".repeat(20);
    let halves = [&text.as_bytes()[..19], &text.as_bytes()[19..]];
    let binary: ArrayRef = Arc::new(BinaryViewArray::from_iter_values(halves));
    let lengths = aligned([&[2, 0, 6, 2, 2, 38, 0b1000][..], text.as_bytes()]);
    for encoded in
        [aligned(encode(&binary, Layout::Plain).parts()), lengths].map(StoredColumn::from)
    {
        assert!(validate(&DataType::BinaryView, 2, &encoded).is_ok());
        let error = validate(&DataType::Utf8View, 2, &encoded).err().unwrap();
        assert!(error.to_string().contains("UTF-8"), "{error}");
    }
}
