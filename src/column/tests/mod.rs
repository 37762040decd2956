//! Tests of staging, encoding and decoding together, and the steps that they share.

#[path = "../../../tests/support/arrays.rs"]
mod arrays;
mod damage;
#[path = "../../../tests/support/equality.rs"]
mod equality;
mod heap;
mod round_trips;
mod segments;
mod sizes;

use std::slice;
use std::sync::Arc;

use bytes::Bytes;
use fastrand::Rng;

use self::equality::{assert_same, same};
use super::{Decoder, Encoder, Layout, Piece, Staging, validate};
use crate::arrow::array::{Array, ArrayRef, StringArray};
use crate::arrow::schema::{DataType, Field};

const LAYOUTS: [Layout; 2] = [Layout::Compact, Layout::Plain];

/// A generator whose seed is printed, and can be set with `FOREBAY_SEED`.
pub(super) fn seeded() -> Rng {
    let given = std::env::var("FOREBAY_SEED").ok().map(|seed| seed.parse().unwrap());
    let seed = given.unwrap_or(1);
    println!("FOREBAY_SEED={seed}");
    Rng::with_seed(seed)
}

/// The parts end to end, aligned as in a chunk.
pub(super) fn aligned<'a>(parts: impl IntoIterator<Item = &'a [u8]>) -> Bytes {
    let content = parts.into_iter().collect::<Vec<_>>().concat();
    let mut block = vec![0; content.len() + 64];
    let start = block.as_ptr().align_offset(64);
    let range = start..start + content.len();
    block[range.clone()].copy_from_slice(&content);
    Bytes::from(block).slice(range)
}

fn staging_for(data_type: &DataType) -> Staging {
    Staging::new(&vec![Field::new("column", data_type.clone(), true)].into())
}

/// The segments that a writer would make of these batches of one column.
fn segments(batches: &[ArrayRef], max_rows: usize, max_bytes: usize) -> Vec<ArrayRef> {
    let mut staging = staging_for(batches[0].data_type());
    let mut segments = Vec::new();
    for batch in batches {
        let (columns, mut done) = (slice::from_ref(batch), 0);
        while done < batch.len() {
            let fit = staging.fit(columns, done..batch.len(), max_rows, max_bytes);
            if fit.rows == 0 {
                assert!(staging.rows() > 0);
                segments.extend(staging.take().unwrap().map(Result::unwrap));
                continue;
            }
            let allowed = staging.heap_bytes() + fit.bytes;
            staging.push(columns, done..done + fit.rows).unwrap();
            assert!(staging.heap_bytes() <= allowed && staging.rows() <= max_rows);
            done += fit.rows;
        }
    }
    segments.extend(staging.take().unwrap().map(Result::unwrap));
    segments
}

fn encode(array: &ArrayRef, layout: Layout) -> Piece {
    Encoder::new(array.data_type(), layout).encode(array).unwrap()
}

fn open(array: &ArrayRef, piece: &Piece) -> Decoder {
    let bytes = aligned(piece.parts());
    assert_eq!(bytes.len(), piece.len());
    let valid = validate(array.data_type(), array.len(), &bytes).unwrap();
    assert_eq!((valid.encoding, valid.nulls), (piece.encoding(), array.null_count()));
    Decoder::open(array.data_type(), array.len(), bytes).unwrap()
}

/// Encodes the array, and checks that it comes back.
fn checked(array: &ArrayRef, layout: Layout) -> Piece {
    let piece = encode(array, layout);
    assert_same(&open(array, &piece).read(0..array.len()).unwrap(), array);
    piece
}

/// Rows of `words` words each, from a vocabulary of 200 that `rng` makes up.
fn prose(rng: &mut Rng, rows: usize, words: usize) -> ArrayRef {
    let word = |_| (0..rng.usize(3..9)).map(|_| rng.lowercase()).chain([' ']).collect();
    let vocabulary: Vec<String> = (0..200).map(word).collect();
    let row = |_| (0..words).map(|_| &*vocabulary[rng.usize(..200)]).collect::<String>();
    Arc::new(StringArray::from_iter_values((0..rows).map(row)))
}
