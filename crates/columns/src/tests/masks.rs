//! Sets of rows.

use super::*;
use crate::encodings::mask::RowMask;
use crate::kernels::BLOCK;
use crate::test_alloc::measure;

fn from(len: usize, first: usize) -> RowMask {
    RowMask::from_bits(&BooleanBuffer::collect_bool(len, |row| row >= first))
}

#[test]
fn offsets_stop_at_the_end_of_their_range() {
    assert_eq!(from(300, 103).offsets(100..105, &mut [0; BLOCK + 8]), [3, 4]);
}

#[test]
fn rows_before_the_first_inside_get_its_value() {
    let mut values = Vec::from_iter(0..200);
    from(200, 131).fill_outside(&mut values);
    assert!(values.into_iter().eq((0..200).map(|row| row.max(131))));
}

#[test]
fn its_heap_is_known_from_its_length() {
    for len in [1, 64, 5000, 1 << 16] {
        let none = Bytes::from_static(&[1, 0]);
        let open = || Arc::new(RowMask::open(len, &mut Cursor::new(&none, Trust::Known)).unwrap());
        assert_eq!(measure(open).1.kept as usize, RowMask::heap_bytes(len));
    }
}
