//! Headers and arguments that are wrong give errors.

use super::arrays::{random_array, random_type};
use super::*;
use crate::ErrorKind;
use crate::arrow::array::Int32Array;

#[test]
fn a_piece_of_the_wrong_length_is_corrupt() {
    let mut rng = seeded();
    for round in 0..120 {
        let (data_type, len) = (random_type(&mut rng, round % 2), rng.usize(..2000));
        let whole =
            aligned(encode(&random_array(&mut rng, &data_type, len), Layout::Compact).parts());
        let cuts = (0..whole.len().min(24)).chain([rng.usize(..whole.len()), whole.len() - 1]);
        for piece in cuts.map(|cut| whole.slice(..cut)).chain([aligned([&whole[..], &[0]])]) {
            let error = Decoder::open(&data_type, len, piece).err().unwrap();
            assert_eq!(error.kind(), ErrorKind::Corrupt, "{error}");
        }
    }
}

#[test]
fn impossible_headers_are_corrupt() {
    let unknown_encoding = &[31][..];
    let endless_count = &[&[0][..], &[0xff; 20]].concat()[..];
    let more_nulls_than_rows = &[1, 0, 2, 0, 0, 0, 0, 0, 0, 0, 0][..];
    let excess_width = &[2, 0, 0, 65, 0, 0, 0, 0, 0, 0, 0, 0][..];
    let floats_for_integers = &[4, 0, 0, 0, 0][..];
    for piece in
        [unknown_encoding, endless_count, more_nulls_than_rows, excess_width, floats_for_integers]
    {
        let error = Decoder::open(&DataType::Int32, 1, aligned([piece])).err().unwrap();
        assert_eq!(error.kind(), ErrorKind::Corrupt);
    }
}

#[test]
fn rows_past_the_end_and_arrays_of_another_type_are_refused() {
    let array: ArrayRef = Arc::new(Int32Array::from_iter_values(0..100));
    for layout in LAYOUTS {
        let error = open(&array, &encode(&array, layout)).read(50..101).unwrap_err();
        assert_eq!(error.kind(), ErrorKind::InvalidInput);
        let error = Encoder::new(&DataType::Int64, layout).encode(&array).err().unwrap();
        assert_eq!(error.kind(), ErrorKind::TypeMismatch);
    }
}
