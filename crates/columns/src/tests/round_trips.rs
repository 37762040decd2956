//! What goes in comes out.

use std::collections::HashSet;
use std::fs::File;
use std::path::PathBuf;

use arrow_array::types::Int32Type;
use arrow_array::{Float32Array, Float64Array, Int64Array, ListArray, new_empty_array};

use super::arrays::{random_array, random_type};
use super::*;
use crate::is_plain;

fn assert_segments_hold(batches: &[ArrayRef], max_rows: usize, max_bytes: usize, layout: Layout) {
    let mut expected =
        batches.iter().flat_map(|batch| (0..batch.len()).map(move |row| (batch, row)));
    for segment in segments(batches, max_rows, max_bytes) {
        assert_eq!(segment.data_type(), batches[0].data_type());
        checked(&segment, layout);
        for row in 0..segment.len() {
            let (batch, source) = expected.next().unwrap();
            assert!(same(&segment, row, batch, source), "{}", segment.data_type());
        }
    }
    assert!(expected.next().is_none());
}

#[test]
fn batches_of_any_type_come_back_through_segments() {
    let mut rng = seeded();
    for round in 0..300 {
        let data_type = random_type(&mut rng, 3);
        let mut batches = Vec::new();
        for _ in 0..rng.usize(1..4) {
            let (len, cut) = (rng.usize(5..60), rng.usize(..5));
            let array = random_array(&mut rng, &data_type, len);
            batches.extend([array.slice(cut, len - cut), array.slice(0, cut)]);
        }
        let (max_rows, max_bytes) = (rng.usize(1..200), 1 << rng.u32(5..20));
        assert_segments_hold(&batches, max_rows, max_bytes, LAYOUTS[round % 2]);
    }
}

#[test]
fn slices_and_empty_arrays_come_back_without_staging() {
    let mut rng = seeded();
    for round in 0..200 {
        let (data_type, len) = (random_type(&mut rng, 2), rng.usize(..40));
        checked(&random_array(&mut rng, &data_type, len), LAYOUTS[round % 2]);
        checked(&segments(&[new_empty_array(&data_type)], 1, 1)[0], LAYOUTS[round % 2]);
    }
}

#[test]
fn any_rows_of_any_type_can_be_read() {
    let mut rng = seeded();
    let mut seen = HashSet::new();
    for round in 0..400 {
        let (depth, most) = if round % 2 == 0 { (0, 3500) } else { (2, 300) };
        let (data_type, len) = (random_type(&mut rng, depth), rng.usize(1..most));
        let array = random_array(&mut rng, &data_type, len);
        let effort = if round % 7 == 0 { SearchEffort::Light } else { SearchEffort::Full };
        let encoded = Encoder::default().encode(&array, effort, false);
        seen.insert(encoded.encoding);
        let decoder = open(&array, &encoded);
        (0..3).for_each(|_| assert_reads(&mut rng, &decoder, &array));
    }
    use Encoding::*;
    let expected = [Plain, Constant, BitPacked, Dictionary, PackedLengths, Nested];
    assert!(expected.iter().all(|encoding| seen.contains(encoding)), "{seen:?}");
}

#[test]
fn a_list_with_more_items_than_a_segment_has_rows_comes_back() {
    let mut rng = seeded();
    let row = |row: i32| Some((0..70).map(move |item| (item != 5).then_some(row * 3 + item)));
    let array: ArrayRef =
        Arc::new(ListArray::from_iter_primitive::<Int32Type, _, _>((0..2000).map(row)));
    let encoded = checked(&array, Layout::Compact);
    assert!(encoded.len() < 2000 * 70 * 3 / 2, "{}", encoded.len());
    (0..4).for_each(|_| assert_reads(&mut rng, &open(&array, &encoded), &array));
}

#[test]
fn null_rows_do_not_repeat_a_long_entry() {
    let long = "w".repeat(100_000);
    let rows = (0..5000).map(|row| (row < 4).then_some(&*long));
    let array: ArrayRef = Arc::new(StringArray::from_iter(rows));
    let encoded = Encoder::default().encode(&array, SearchEffort::Light, false);
    assert_eq!(encoded.encoding, Encoding::Dictionary);
    assert!(open(&array, &encoded).read(0..5000).unwrap().get_buffer_memory_size() < 450_000);
}

#[test]
fn odd_floats_among_decimals_keep_their_bits() {
    let doubles = [0x7ff8_0000_dead_beef, 0xfff0_0000_0000_0001, 1 << 63, 1].map(f64::from_bits);
    let singles = [0x7fc0_beef, 0xff80_0001, 1 << 31, 1].map(f32::from_bits);
    let rows = || (0..3000).map(|row| (row % 100, row as f64 / 4.));
    let doubles = rows().map(|(odd, usual)| *doubles.get(odd).unwrap_or(&usual));
    let singles = rows().map(|(odd, usual)| *singles.get(odd).unwrap_or(&(usual as f32)));
    let arrays: [ArrayRef; 2] = [
        Arc::new(Float64Array::from_iter_values(doubles)),
        Arc::new(Float32Array::from_iter_values(singles)),
    ];
    for array in arrays {
        let encoded = checked(&array, Layout::Compact);
        assert_eq!(encoded.encoding, Encoding::Alp);
        let found = open(&array, &encoded).read(0..3000).unwrap();
        assert_eq!(found.to_data().buffers(), array.to_data().buffers());
    }
}

#[test]
fn strings_longer_than_a_fragment_come_back_from_tokens() {
    let array = prose(&mut seeded(), 40, 600);
    assert_eq!(checked(&array, Layout::Compact).encoding, Encoding::OnPair);
}

#[test]
fn only_plain_arrays_keep_their_column() {
    let numbers: ArrayRef =
        Arc::new(Int64Array::from_iter((0..5000).map(|n| (n > 9).then_some(n))));
    for array in [numbers, prose(&mut seeded(), 5000, 1)] {
        for layout in LAYOUTS {
            let encoded = aligned(encode(&array, layout).parts());
            let decoder = open_unchecked(array.data_type(), 5000, encoded.clone()).unwrap();
            let found = decoder.read(0..5000).unwrap().to_data();
            drop(decoder);
            let inside = encoded.as_ptr_range().contains(&found.buffers()[0].as_ptr());
            let plain = layout == Layout::Plain;
            assert_eq!([is_plain(&encoded), !encoded.is_unique(), inside], [plain; 3]);
        }
    }
}

#[test]
#[ignore = "needs FOREBAY_TEST_DATA"]
fn arrows_gold_files_come_back() {
    let folder = PathBuf::from(std::env::var_os("FOREBAY_TEST_DATA").unwrap()).join("arrow-gold");
    let mut files = 0;
    for entry in folder.read_dir().unwrap() {
        let path = entry.unwrap().path();
        if path.extension().is_none_or(|extension| extension != "arrow_file") {
            continue;
        }
        let reader = arrow_ipc::reader::FileReader::try_new(File::open(path).unwrap(), None);
        let batches: Vec<_> = reader.unwrap().map(Result::unwrap).collect();
        for column in 0..batches.first().map_or(0, |batch| batch.num_columns()) {
            let arrays: Vec<_> = batches.iter().map(|batch| batch.column(column).clone()).collect();
            for (layout, max_rows) in LAYOUTS.into_iter().flat_map(|it| [(it, 5), (it, 1 << 16)]) {
                assert_segments_hold(&arrays, max_rows, 1 << 20, layout);
            }
        }
        files += 1;
    }
    assert_eq!(files, 32);
}
