//! What is stored is no larger than it should be.

use arrow_array::types::{Int8Type, Int32Type};
use arrow_array::{
    Decimal128Array, Decimal256Array, DictionaryArray, Float64Array, Int32Array, Int64Array,
    ListArray, ListViewArray, StringViewArray, TimestampSecondArray, UInt64Array,
};
use arrow_buffer::{OffsetBuffer, i256};

use super::*;

fn stored(batches: &[ArrayRef], layout: Layout) -> usize {
    segments(batches, 1 << 16, 16 << 20).iter().map(|array| encode(array, layout).len()).sum()
}

fn noise(rng: &mut Rng, rows: usize, length: usize) -> Vec<String> {
    (0..rows).map(|_| (0..length).map(|_| rng.alphanumeric()).collect()).collect()
}

#[test]
fn a_hundredth_of_an_array_stores_a_hundredth() {
    let (mut rng, rows) = (seeded(), 20_000);
    let strings = noise(&mut rng, rows, 40);
    let item = Arc::new(Field::new_list_field(DataType::UInt64, false));
    let items = Arc::new(UInt64Array::from_iter_values((0..rows * 4).map(|_| rng.u64(..))));
    let offsets = OffsetBuffer::from_lengths(vec![4; rows]);
    let sample_positions = || (0..rows as i32).map(|row| row * 7919 % rows as i32);
    let (starts, sizes) = (sample_positions().map(|row| row * 4).collect(), vec![4; rows].into());
    let entries = Arc::new(StringArray::from(strings.clone()));
    let arrays: [ArrayRef; 4] = [
        Arc::new(StringViewArray::from(strings)),
        Arc::new(ListArray::new(item.clone(), offsets, items.clone(), None)),
        Arc::new(ListViewArray::new(item, starts, sizes, items, None)),
        Arc::new(DictionaryArray::new(Int32Array::from_iter_values(sample_positions()), entries)),
    ];
    for array in arrays {
        let whole = encode(&array, Layout::Plain).len();
        for layout in LAYOUTS {
            let part = stored(&[array.slice(7000, rows / 100)], layout);
            assert!(part < whole / 95, "{part} of {whole} for {}", array.data_type());
        }
    }
}

#[test]
fn a_million_views_of_a_thousand_strings_are_not_expanded() {
    let mut rng = seeded();
    let (views, buffers, _) = StringViewArray::from(noise(&mut rng, 1000, 100)).into_parts();
    let views = (0..1_000_000).map(|_| views[rng.usize(..1000)]).collect();
    let array: ArrayRef = Arc::new(StringViewArray::new(views, buffers, None));
    let segments = segments(slice::from_ref(&array), 1 << 16, 2 << 20);
    assert_eq!(segments.len(), 16);
    for layout in LAYOUTS {
        let (mut stored, mut decoded) = (0, 0);
        for segment in &segments {
            let encoded = encode(segment, layout);
            stored += encoded.len();
            let found = open(segment, &encoded).read(0..segment.len()).unwrap();
            decoded += found.get_buffer_memory_size();
        }
        assert!(stored.max(decoded) < array.get_buffer_memory_size() * 11 / 10);
    }
}

#[test]
fn a_dictionary_that_batches_share_is_stored_once() {
    let entries: ArrayRef = Arc::new(StringArray::from(noise(&mut seeded(), 100, 500)));
    let batch = DictionaryArray::<Int8Type>::new((0..100).collect(), entries);
    let batches = vec![Arc::new(batch) as ArrayRef; 50];
    for layout in LAYOUTS {
        assert!(stored(&batches, layout) < 100 * 504 + 5000 + 200);
    }
}

#[test]
fn plain_adds_only_a_header_to_arrows_buffers() {
    let list = ListArray::from_iter_primitive::<Int32Type, _, _>(
        (0..3000).map(|row| (row % 9 > 0).then_some([Some(row), None])),
    );
    for array in [Arc::new(list), prose(&mut seeded(), 3000, 2)] {
        let arrow = array.to_data().get_slice_memory_size().unwrap();
        assert!(stored(&[array], Layout::Plain) < arrow * 101 / 100);
    }
}

#[test]
fn each_kind_of_data_finds_its_encoding() {
    let (mut rng, rows) = (seeded(), 0..8192);
    let random: Vec<i64> = rows.clone().map(|_| rng.i64(..)).collect();
    let small = |row: i64, limit: i64| random[row as usize].rem_euclid(limit);
    let ints = |value: &dyn Fn(i64) -> i64| {
        Arc::new(Int64Array::from_iter_values(rows.clone().map(value)))
    };
    let floats = |value: &dyn Fn(i64) -> f64| {
        Arc::new(Float64Array::from_iter_values(rows.clone().map(value)))
    };
    let seldom = rows.clone().map(|row| (small(row, 101) == 0).then(|| small(row, 1 << 30)));
    let cents = || rows.clone().map(|row| i128::from(small(row, 1000)) - 500);
    let wide = Decimal256Array::from_iter_values(cents().map(i256::from_i128));
    let huge = rows.clone().map(|row| i128::MAX - i128::from(small(row, 4)));
    let items = rows.clone().map(|row| Some((0..small(row, 4)).map(|item| Some(item as i32))));
    let keys = rows.clone().map(|row| ["weir", "sluice"][small(row, 2) as usize]);
    let cases: [(ArrayRef, Encoding, usize); 18] = [
        (ints(&|row| random[row as usize]), Encoding::Plain, 64),
        (Arc::new(Int64Array::new_null(8192)), Encoding::Constant, 0),
        (Arc::new(StringArray::from(vec!["weir"; 8192])), Encoding::Dictionary, 0),
        (Arc::new(Decimal128Array::from_iter_values(cents())), Encoding::BitPacked, 10),
        (Arc::new(wide), Encoding::BitPacked, 10),
        (ints(&|row| 1_700_000_000 + row * 60 + small(row, 2)), Encoding::Delta, 2),
        (ints(&|row| random[row as usize / 400]), Encoding::Runs, 0),
        (ints(&|row| 7 + small(row, 16) * 3600), Encoding::Divisor, 4),
        (ints(&|row| small(row, if row % 99 == 0 { 1 << 40 } else { 8 })), Encoding::Exceptions, 4),
        (Arc::new(TimestampSecondArray::from_iter(seldom)), Encoding::Sparse, 1),
        (ints(&|row| random[small(row, 16) as usize]), Encoding::Dictionary, 4),
        (Arc::new(Decimal128Array::from_iter_values(huge)), Encoding::Dictionary, 2),
        (floats(&|row| small(row, 1 << 16) as f64 / 100.), Encoding::Alp, 17),
        (floats(&|row| (small(row, 1 << 60) as f64).cos()), Encoding::SplitBits, 57),
        (floats(&|row| (small(row, 1 << 60) as f64).cos() as f32 as f64), Encoding::SplitBits, 28),
        (Arc::new(ListArray::from_iter_primitive::<Int32Type, _, _>(items)), Encoding::Nested, 5),
        (Arc::new(DictionaryArray::<Int32Type>::from_iter(keys)), Encoding::Nested, 1),
        (prose(&mut rng, 8192, 8), Encoding::OnPair, 200),
    ];
    for (array, encoding, bits_per_row) in cases {
        let encoded = checked(&array, Layout::Compact);
        assert_eq!(encoded.encoding, encoding, "{}", array.data_type());
        assert!(encoded.len() < bits_per_row * 1024 + 320, "{encoding:?}: {}", encoded.len());
    }
}

#[test]
fn views_that_start_out_different_are_still_not_expanded() {
    let (views, buffers, _) = StringViewArray::from(noise(&mut seeded(), 5000, 100)).into_parts();
    let views = (0..60_000).map(|row| views[row % 5000]).collect();
    let array: ArrayRef = Arc::new(StringViewArray::new(views, buffers, None));
    let batches: Vec<_> = (0..15).map(|batch| array.slice(batch * 4000, 4000)).collect();
    assert!(stored(&batches, Layout::Plain) < array.get_buffer_memory_size() * 3 / 2);
    assert!(stored(&batches, Layout::Compact) < 5000 * 100 * 2);
}
