//! Lists of integers in every shape, read in every way.

use std::collections::HashSet;

use arrow_array::{Float64Array, Int64Array};

use super::*;
use crate::encodings::ints::{self, FloatWidth, Interval, SearchOptions};
use crate::encodings::mask::RowMask;
use crate::selection::{Selection, blocks};

/// Shapes within shapes, so that the encodings meet in every order.
fn shaped(rng: &mut Rng, len: usize, depth: u8) -> Vec<i64> {
    let any = |rng: &mut Rng| rng.i64(..) >> rng.u32(..64);
    if depth == 0 {
        let (base, shift) = (any(rng), [63, 61, 56, 44, 20, 0][rng.usize(..6)]);
        return (0..len).map(|_| base.wrapping_add(rng.i64(..) >> shift)).collect();
    }
    let mut values = shaped(rng, len, depth - 1);
    let (other, share) = (any(rng), [0.002, 0.05, 0.3, 0.9, 0.99][rng.usize(..5)]);
    let entries: Vec<i64> = (0..rng.usize(1..200)).map(|_| any(rng)).collect();
    let (shape, mut before) = (rng.u8(..8), 0i64);
    for value in &mut values {
        before = match shape {
            0 => before.wrapping_add(*value),
            1 if rng.f64() < share => before,
            2 => value.wrapping_mul(other),
            3 if rng.f64() < share / 3. => any(rng),
            4 if rng.f64() < share => other,
            5 => entries[value.unsigned_abs() as usize % entries.len()],
            6 => ((*value % 100_000) as f64 / 100.).to_bits() as i64,
            7 => (*value as f64).sin().to_bits() as i64,
            _ => *value,
        };
        *value = before;
    }
    values
}

#[test]
fn every_shape_is_read_picked_and_compared() {
    let (mut rng, mut seen) = (seeded(), HashSet::new());
    for round in 0..500 {
        let len = if round % 100 == 0 { 70_000 } else { rng.usize(1..3500) };
        let values = shaped(&mut rng, len, round as u8 % 4);
        let search = SearchOptions::new(4).with_float(rng.bool().then_some(FloatWidth::Double));
        let encoded = ints::encode(values.clone(), search).bytes;
        assert!(encoded.len() <= len * 8 + len / 80 + 16, "{} for {len}", encoded.len());
        let node = open_ints(encoded, len);
        seen.extend(node.layers().map(|layer| layer.encoding));
        assert_eq!(node.to_vec(len), values);
        for _ in 0..4 {
            let start = rng.usize(..len);
            let mut out = vec![0; rng.usize(1..=1024.min(len - start))];
            node.read(start, &mut out);
            assert_eq!(out, values[start..][..out.len()]);
            let (mut shorts, mut words) = (vec![0; out.len()], vec![0; out.len()]);
            node.read_u16(start, &mut shorts);
            node.read_u32(start, &mut words);
            assert!(out.iter().map(|&it| (it as u16, it as u32)).eq(shorts.into_iter().zip(words)));

            let share = rng.f64().powi(4);
            let keep = BooleanBuffer::collect_bool(len - start, |_| rng.f64() < share);
            let expected: Vec<_> = keep.set_indices().map(|at| values[start + at]).collect();
            assert_eq!(node.collect(&Selection::some(start..len, keep), |it: i64| it), expected);

            let [low, high] =
                [(); 2].map(|()| values[rng.usize(..len)].wrapping_add(rng.i64(-1..2)));
            let interval = Interval::between(low, high);
            for rows in blocks(start..len).take(3) {
                let mut flags = vec![2; rows.len()];
                node.compare(rows.start, interval, &mut flags);
                if let Some(bounds) = node.bounds(rows.start) {
                    assert!(values[rows.clone()].iter().all(|&it| bounds.contains(it)));
                }
                assert!(values[rows].iter().map(|&it| u8::from(interval.contains(it))).eq(flags));
            }
        }
    }
    use Encoding::*;
    let all =
        [Constant, BitPacked, Dictionary, Alp, Exceptions, Delta, Runs, Divisor, SplitBits, Parts];
    assert_eq!(seen, all.into());
}

fn shaped_mask(rng: &mut Rng, len: usize) -> BooleanBuffer {
    let (share, stay) =
        ([0., 0.003, 0.1, 0.5, 0.99, 1.][rng.usize(..6)], [0., 0.99][rng.usize(..2)]);
    let mut bit = rng.bool();
    BooleanBuffer::collect_bool(len, |_| {
        bit = if rng.f64() < stay { bit } else { rng.f64() < share };
        bit
    })
}

#[test]
fn a_mask_comes_back_in_no_more_than_a_bitmap() {
    let (mut rng, mut forms) = (seeded(), HashSet::new());
    for round in 0..300 {
        let len = if round % 5 == 0 { 64 << (round % 6) } else { rng.usize(1..5000) };
        let (bits, mut written) = (shaped_mask(&mut rng, len), Vec::new());
        RowMask::from_bits(&bits).write(SearchOptions::new(4), &mut written);
        assert!(written.len() <= len.div_ceil(8) + 1);
        forms.insert(written[0]);
        let mask = RowMask::open(len, &mut Cursor::new(&written.into(), Trust::Unknown)).unwrap();
        let row = rng.usize(..=len);
        assert_eq!(mask.bits(row..len), bits.slice(row, len - row));
        assert_eq!(mask.rank(row), bits.slice(0, row).count_set_bits());
    }
    assert_eq!(forms.len(), 4);
}

fn with_nulls(rng: &mut Rng, round: usize) -> ArrayRef {
    let len = rng.usize(1..3500);
    let values = shaped(rng, len, round as u8 % 4);
    let nulls = Some(shaped_mask(rng, len).into());
    match round % 3 {
        0 => Arc::new(Float64Array::new(bytemuck::cast_vec(values).into(), nulls)),
        _ => Arc::new(Int64Array::new(values.into(), nulls)),
    }
}

#[test]
fn every_shape_comes_back_among_nulls_and_within_its_scratch() {
    let mut rng = seeded();
    for round in 0..300 {
        let array = with_nulls(&mut rng, round);
        let encoded = checked(&array, Layout::Compact);
        assert!(encoded.len() <= EncodedColumn::plain(&array).len());
        assert_reads(&mut rng, &open(&array, &encoded), &array);
        heap::assert_within_bounds(
            &array,
            Some([SearchEffort::Full, SearchEffort::Light][round % 2]),
        );
    }
}

#[test]
fn every_shape_is_refused_or_read_once_changed() {
    let (mut rng, mut passed) = (seeded(), 0);
    for round in 0..150 {
        let array = with_nulls(&mut rng, round);
        let whole = stored_form(&encode(&array, Layout::Compact)).bytes;
        for _ in 0..30 {
            let encoded = StoredColumn::from(damage::mutated(&mut rng, &whole));
            if let Ok(valid) = validate(array.data_type(), array.len(), &encoded) {
                let decoder = Decoder::open(&valid.column).unwrap();
                let found = decoder.read(0..array.len()).unwrap();
                assert_reads(&mut rng, &decoder, &found);
                passed += 1;
            }
        }
    }
    assert!((500..4000).contains(&passed), "{passed}");
}
