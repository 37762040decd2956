//! Tests of staging, encoding and decoding together, and the steps that they share.

#[path = "../../../../tests/support/arrays.rs"]
mod arrays;
mod crafted;
mod damage;
#[path = "../../../../tests/support/encodings.rs"]
#[allow(dead_code, reason = "the root crate's tests use the rest")]
mod encodings;
#[path = "../../../../tests/support/equality.rs"]
mod equality;
mod heap;
mod ints;
mod large_dictionaries;
mod logs;
mod masks;
mod pages;
mod readers;
mod relations;
mod round_trips;
mod segments;
mod sharing;
mod sizes;
mod trust;

use std::slice;
use std::sync::Arc;

use arrow_array::{Array, ArrayRef, StringArray};
use arrow_buffer::BooleanBuffer;
use arrow_schema::{DataType, Field};
use bytes::Bytes;
use fastrand::Rng;

use self::equality::{assert_same, same};
use super::encodings::ints::{IntList, open_standalone};
use super::wire::{Cursor, Trust};
use super::{
    Decoder, EncodedColumn, Encoder, Encoding, Layout, SearchEffort, Staging, StoredColumn,
    validate,
};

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

/// Its pages are tiny, so that most buffers move to them.
fn staging_for(data_type: &DataType) -> Staging {
    Staging::in_pages(&vec![Field::new("column", data_type.clone(), true)].into(), pages::TinyPages)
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
                segments.extend(staging.take().map(Result::unwrap));
                continue;
            }
            let allowed = staging.heap_bytes() + fit.bytes;
            staging.push(columns, done..done + fit.rows).unwrap();
            assert!(staging.heap_bytes() <= allowed && staging.rows() <= max_rows);
            done += fit.rows;
        }
    }
    segments.extend(staging.take().map(Result::unwrap));
    segments
}

/// Opens a list of integers, with every check.
pub(super) fn open_ints(encoded: Vec<u8>, len: usize) -> IntList {
    let encoded = Bytes::from(encoded);
    let mut cursor = Cursor::new(&encoded, Trust::Unknown);
    let node = open_standalone(len, &mut cursor).unwrap();
    cursor.finish().unwrap();
    node
}

fn encode(array: &ArrayRef, layout: Layout) -> EncodedColumn {
    match layout {
        Layout::Compact => Encoder::default().encode(array, SearchEffort::Full, false),
        Layout::Plain => EncodedColumn::plain(array),
    }
}

fn stored_form(encoded: &EncodedColumn) -> StoredColumn {
    let bytes = aligned(encoded.parts());
    assert_eq!(bytes.len(), encoded.len());
    StoredColumn { table: encoded.table.clone(), ..bytes.into() }
}

fn open_stored(array: &ArrayRef, encoded: &EncodedColumn, stored: StoredColumn) -> Decoder {
    let valid = validate(array.data_type(), array.len(), &stored).unwrap();
    assert_eq!((valid.encoding, valid.nulls), (encoded.encoding, array.null_count()));
    Decoder::open(&valid.column).unwrap()
}

/// Opens bytes as [`Decoder::open`] does, but with no proof that they are valid.
fn open_unchecked(
    data_type: &DataType,
    rows: usize,
    stored: impl Into<StoredColumn>,
) -> crate::Result<Decoder> {
    Decoder::open_as(data_type, rows, &stored.into(), Trust::Known)
}

fn open(array: &ArrayRef, encoded: &EncodedColumn) -> Decoder {
    open_stored(array, encoded, stored_form(encoded))
}

/// Checks a range of rows, and some of that range.
fn assert_reads(rng: &mut Rng, decoder: &Decoder, array: &ArrayRef) {
    let start = rng.usize(..=array.len());
    let rows = start..rng.usize(start..=array.len());
    let expected = array.slice(start, rows.len());
    assert_same(&decoder.read(rows.clone()).unwrap(), &expected);

    let (share, offset) = ([0., 0.01, 0.3, 0.97][rng.usize(..4)], rng.usize(..9));
    let keep = BooleanBuffer::collect_bool(offset + rows.len(), |_| rng.f64() < share);
    let keep = keep.slice(offset, rows.len());
    let found = decoder.read_selected(rows, &keep).unwrap();
    assert_eq!((found.len(), found.data_type()), (keep.count_set_bits(), array.data_type()));
    found.to_data().validate_full().unwrap();
    assert!(keep.set_indices().enumerate().all(|(at, row)| same(&found, at, &expected, row)));
}

/// Encodes the array, and checks that it comes back.
fn checked(array: &ArrayRef, layout: Layout) -> EncodedColumn {
    let encoded = encode(array, layout);
    assert_same(&open(array, &encoded).read(0..array.len()).unwrap(), array);
    encoded
}

/// Rows of `words` words each, from a vocabulary of 200 that `rng` makes up.
fn prose(rng: &mut Rng, rows: usize, words: usize) -> ArrayRef {
    let word = |_| (0..rng.usize(3..9)).map(|_| rng.lowercase()).chain([' ']).collect();
    let vocabulary: Vec<String> = (0..200).map(word).collect();
    let row = |_| (0..words).map(|_| &*vocabulary[rng.usize(..200)]).collect::<String>();
    Arc::new(StringArray::from_iter_values((0..rows).map(row)))
}
