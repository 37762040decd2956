//! The heap that is reported covers the heap that is used.

use arrow_array::BinaryArray;

use super::arrays::{random_array, random_type};
use super::*;
use crate::test_alloc::measure;

const FULL: Option<SearchEffort> = Some(SearchEffort::Full);

pub(super) fn assert_within_bounds(array: &ArrayRef, effort: Option<SearchEffort>) {
    let mut encoder = Encoder::default();
    let mut encode =
        || effort.map_or_else(|| EncodedColumn::plain(array), |it| encoder.encode(array, it, true));
    let bound = match effort {
        Some(effort) => Encoder::scratch_bound(array, effort),
        None => EncodedColumn::plain_scratch_bound(array),
    };
    let ((), first) = measure(|| drop(encode()));
    let ((), second) = measure(|| drop(encode()));
    let encoded = stored_form(&encode());
    assert!(
        first.peak.max(second.peak) <= bound,
        "{first:?} over {bound} for {}",
        array.data_type()
    );
    assert!(first.kept <= encoder.heap_bytes() as isize, "{first:?}, {}", encoder.heap_bytes());

    // The first clone of a `Bytes` moves its count to the heap.
    let shared = encoded.clone();
    let (decoder, usage) = measure(|| open_unchecked(array.data_type(), array.len(), shared));
    assert!(usage.kept <= decoder.unwrap().heap_bytes() as isize, "{}", array.data_type());
}

#[test]
fn codecs_stay_within_their_bounds_for_any_type() {
    let mut rng = seeded();
    for round in 0..240 {
        let (depth, len) = if round % 3 == 0 { (2, 50) } else { (0, 1 << rng.u32(..14)) };
        let data_type = random_type(&mut rng, depth);
        let array = random_array(&mut rng, &data_type, len);
        assert_within_bounds(&array, [None, Some(SearchEffort::Light), FULL, FULL][round % 4]);
    }
}

#[test]
fn codecs_stay_within_their_bounds_for_any_text() {
    let mut rng = seeded();
    for bytes in [4 << 10, 33 << 10, 250 << 10, 580 << 10, 1100 << 10] {
        assert_within_bounds(&prose(&mut rng, bytes / 50, 8), FULL);
        for (length, symbols) in [(3, 255), (40, 255), (40, 15), (3000, 2)] {
            let row = |_| (0..length).map(|_| rng.u8(..=symbols)).collect::<Vec<_>>();
            let array = BinaryArray::from_iter_values((0..(bytes / length).min(1 << 16)).map(row));
            assert_within_bounds(&(Arc::new(array) as ArrayRef), FULL);
        }
    }
}

#[test]
fn codecs_stay_within_their_bounds_for_repeated_and_nested_text() {
    use arrow_array::{ListArray, StructArray, UInt32Array};
    let mut rng = seeded();
    // Every other row repeats, so a dictionary is held while OnPair is tried. The last case has more
    // text than training takes memory.
    for (rows, length, symbols) in [(30_000, 6, 15), (2000, 300, 60), (40, 100_000, 20)] {
        let mut row = |_| (0..length).map(|_| rng.u8(..=symbols)).collect::<Vec<_>>();
        let long = Vec::from_iter((0..rows / 2 - 1).map(&mut row));
        let short = std::iter::repeat_n(Vec::new(), rows / 2 + 1);
        let skewed: ArrayRef =
            Arc::new(BinaryArray::from_iter_values(long.into_iter().chain(short)));
        assert_within_bounds(&skewed, FULL);
        if length < 1000 {
            let picks = UInt32Array::from_iter_values((0..rows as u32).map(|row| row / 3));
            assert_within_bounds(&arrow_select::take::take(&skewed, &picks, None).unwrap(), FULL);
        }
    }
    let fields = ["a", "b", "c", "d"].map(|name| (name, prose(&mut rng, 2100, 8)));
    let items: ArrayRef = Arc::new(StructArray::try_from(fields.to_vec()).unwrap());
    let item = Arc::new(Field::new_list_field(items.data_type().clone(), true));
    let offsets = arrow_buffer::OffsetBuffer::from_lengths([3; 700]);
    assert_within_bounds(&(Arc::new(ListArray::new(item, offsets, items, None)) as ArrayRef), FULL);
}

#[test]
fn a_small_column_keeps_nothing_between_segments() {
    let mut encoder = Encoder::default();
    encoder.encode(&prose(&mut seeded(), 1000, 8), SearchEffort::Full, true);
    assert_eq!(encoder.heap_bytes(), 0);
}

#[test]
fn staging_reports_all_that_it_keeps_alive() {
    let mut rng = seeded();
    for _ in 0..150 {
        let data_type = random_type(&mut rng, 2);
        let fields = vec![Field::new("column", data_type.clone(), true)].into();
        let (staging, usage) = measure(|| {
            let mut staging = Staging::new(&fields);
            for _ in 0..3 {
                let start = rng.usize(..100);
                let columns = [random_array(&mut rng, &data_type, 200)];
                let fit = staging.fit(&columns, start..100, usize::MAX, usize::MAX);
                staging.push(&columns, start..start + fit.rows).unwrap();
            }
            staging
        });
        let (kept, reported) = (usage.kept as usize, staging.heap_bytes());
        assert!((kept..kept + 1024).contains(&reported), "{reported} for {kept}: {data_type}");
    }
}

#[test]
fn staging_foresees_and_reports_the_heap_of_ordered_dictionaries() {
    use arrow_array::{DictionaryArray, Int8Array};
    let mut rng = seeded();
    for _ in 0..200 {
        let value_type = random_type(&mut rng, 1);
        let values = random_array(&mut rng, &value_type, 120);
        // Each batch has more of the same values, so that they have to merge.
        let batches = [40..80, 20..80, 0..120].map(|range| -> [ArrayRef; 1] {
            let keys = Int8Array::from_iter_values(0..range.len() as i8);
            [Arc::new(DictionaryArray::new(keys, values.slice(range.start, range.len())))]
        });
        let field = Field::new("column", batches[0][0].data_type().clone(), true);
        let fields = vec![field.with_dict_is_ordered(true)].into();
        let (staging, usage) = measure(|| {
            let mut staging = Staging::new(&fields);
            for columns in &batches {
                let before = staging.heap_bytes();
                let fit = staging.fit(columns, 0..40, usize::MAX, usize::MAX);
                staging.push(columns, 0..fit.rows).unwrap();
                assert!(staging.heap_bytes() <= before + fit.bytes, "{value_type}");
            }
            staging
        });
        assert!(usage.kept as usize <= staging.heap_bytes(), "{usage:?} for {value_type}");
    }
}
