//! The rows that jobs work on, in the shapes that strain a budget.
//!
//! Each row is there twice: in an Arrow batch, and as a byte record of a like size. Both start with the
//! row's number, so whatever comes out of the store can be compared with what went in.

use crate::arrow::array::cast::AsArray;
use crate::arrow::array::types::Int64Type;
use crate::arrow::array::{
    ArrayRef, BinaryArray, DictionaryArray, Int32Array, Int64Array, ListArray, RecordBatch,
    StringArray, StringViewArray, StructArray, UInt64Array,
};
use crate::arrow::buffer::OffsetBuffer;
use crate::arrow::schema::{Field, Schema, SchemaRef};
use crate::arrow::select::take::take_record_batch;
use crate::{KIB, MIB};
use fastrand::Rng;
use std::ops::Range;
use std::sync::{Arc, LazyLock};

/// Values cost far more time than bytes do, so shapes of small values have at most so many.
const MAX_VALUES: usize = 12_000;
/// The most runs that the rows are cut into.
pub const MAX_RUNS: usize = 10;
const NUMBER_BYTES: usize = size_of::<u64>();

/// Bytes that do not compress. Rows copy from here, which is much faster than drawing them.
static NOISE: LazyLock<Vec<u8>> = LazyLock::new(|| {
    let mut bytes = vec![0; 2 * MIB];
    Rng::with_seed(0).fill(&mut bytes);
    bytes
});

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Shape {
    /// Nothing but the row's number.
    Tiny,
    Text,
    Wide,
    /// Wide, and 99% null.
    Sparse,
    Dictionary,
    OrderedDictionary,
    /// Lists of structs.
    Nested,
    /// Rows of up to a few KiB, which fill a budget quickly.
    Bulky,
    /// Rows of just over half a buffer's block, which make the longest index for their size.
    HalfBlock,
    /// Small rows, and some that are larger than a block or a segment.
    Huge,
}

impl Shape {
    pub const ALL: [Self; 10] = {
        use Shape::*;
        [Tiny, Text, Wide, Sparse, Dictionary, OrderedDictionary, Nested, Bulky, HalfBlock, Huge]
    };
}

pub struct Rows {
    pub shape: Shape,
    batch: RecordBatch,
    /// Where each record's bytes are in the noise.
    payloads: Vec<Range<usize>>,
}

/// A number in the range, with each order of magnitude as likely as the next.
pub fn draw_scale(rng: &mut Rng, range: Range<usize>) -> usize {
    (range.start as f64 * (range.end as f64 / range.start as f64).powf(rng.f64())) as usize
}

impl Rows {
    /// Rows of about so many bytes, or fewer if their values are small.
    pub fn draw(rng: &mut Rng, shape: Shape, bytes: usize) -> Self {
        let width = draw_scale(rng, 20..300);
        let (row_bytes, max_rows) = match shape {
            Shape::Tiny => (NUMBER_BYTES, MAX_VALUES),
            Shape::Text | Shape::Dictionary | Shape::OrderedDictionary => (60, MAX_VALUES / 3),
            Shape::Nested => (100, MAX_VALUES / 8),
            Shape::Wide | Shape::Sparse => (width * NUMBER_BYTES, 2 * MAX_VALUES / width),
            Shape::Bulky => (draw_scale(rng, 400..8 * KIB), MAX_VALUES / 6),
            Shape::HalfBlock => (33 * KIB, MAX_VALUES),
            Shape::Huge => (draw_scale(rng, 16 * KIB..128 * KIB), MAX_VALUES),
        };
        let count = (bytes / row_bytes).clamp(2, max_rows);
        let payloads = Vec::from_iter((0..count).map(|_| {
            let len = match shape {
                Shape::Tiny => 0,
                Shape::HalfBlock => row_bytes,
                Shape::Huge if rng.bool() => rng.usize(..100),
                Shape::Huge => rng.usize(row_bytes..3 * row_bytes),
                _ => rng.usize(..2 * row_bytes),
            };
            let start = rng.usize(..NOISE.len() - len);
            start..start + len
        }));

        let mut columns: Vec<ArrayRef> =
            vec![Arc::new(Int64Array::from_iter_values(0..count as i64))];
        match shape {
            Shape::Tiny => {}
            Shape::Text => columns.extend([text(rng, count), integers(rng, count)]),
            Shape::Wide => columns.extend((0..width).map(|_| integers(rng, count))),
            Shape::Sparse => columns.extend((0..width).map(|_| sparse_integers(rng, count))),
            Shape::Dictionary | Shape::OrderedDictionary => columns.push(dictionary(rng, count)),
            Shape::Nested => columns.push(lists_of_structs(rng, count)),
            Shape::Bulky | Shape::HalfBlock | Shape::Huge => {
                let values = payloads.iter().map(|payload| &NOISE[payload.clone()]);
                columns.push(Arc::new(BinaryArray::from_iter_values(values)));
            }
        }
        let fields = columns.iter().enumerate().map(|(position, column)| {
            Field::new(format!("c{position}"), column.data_type().clone(), position > 0)
                .with_dict_is_ordered(shape == Shape::OrderedDictionary)
        });
        let schema = Arc::new(Schema::new(Vec::from_iter(fields)));
        Self { shape, batch: RecordBatch::try_new(schema, columns).unwrap(), payloads }
    }

    pub fn len(&self) -> usize {
        self.payloads.len()
    }

    pub fn schema(&self) -> SchemaRef {
        self.batch.schema()
    }

    /// Whether a buffer may need more than its minimum for these rows.
    pub fn may_pass_minimum(&self) -> bool {
        matches!(self.shape, Shape::Huge | Shape::OrderedDictionary)
    }

    /// Cuts all the rows into a few runs, of which some may be empty.
    pub fn draw_runs(&self, rng: &mut Rng) -> Vec<Range<usize>> {
        let mut cuts = Vec::from_iter((0..rng.usize(..MAX_RUNS)).map(|_| rng.usize(..=self.len())));
        cuts.extend([0, self.len()]);
        cuts.sort_unstable();
        cuts.windows(2).map(|pair| pair[0]..pair[1]).collect()
    }

    pub fn slice(&self, rows: Range<usize>) -> RecordBatch {
        self.batch.slice(rows.start, rows.len())
    }

    pub fn take(&self, numbers: &[usize]) -> RecordBatch {
        if !numbers.is_empty() && numbers.windows(2).all(|pair| pair[0] + 1 == pair[1]) {
            return self.batch.slice(numbers[0], numbers.len());
        }
        let numbers = UInt64Array::from_iter_values(numbers.iter().map(|&it| it as u64));
        take_record_batch(&self.batch, &numbers).unwrap()
    }

    /// Checks that each row of `found` is one of these, and gives their numbers.
    #[track_caller]
    pub fn check(&self, found: &RecordBatch) -> Vec<usize> {
        let numbers = numbers_in(found.column(0));
        assert!(found.columns() == self.take(&numbers).columns(), "a row has changed");
        if self.shape == Shape::OrderedDictionary {
            let values = |batch: &RecordBatch| batch.column(1).as_any_dictionary().values().clone();
            assert!(values(found) == values(&self.batch), "an ordered dictionary has changed");
        }
        numbers
    }

    /// A record without the number that it starts with.
    pub fn payload(&self, number: usize) -> &'static [u8] {
        &NOISE[self.payloads[number].clone()]
    }

    pub fn record(&self, number: usize) -> Vec<u8> {
        [&(number as u64).to_be_bytes(), self.payload(number)].concat()
    }

    /// Checks that `found` is one of these records, and gives its number.
    #[track_caller]
    pub fn check_record(&self, found: &[u8]) -> usize {
        let (number, payload) = found.split_first_chunk::<NUMBER_BYTES>().unwrap();
        let number = u64::from_be_bytes(*number) as usize;
        assert!(payload == self.payload(number), "record {number} has changed");
        number
    }
}

/// The rows' numbers, from the first column of a batch.
pub fn numbers_in(column: &ArrayRef) -> Vec<usize> {
    column.as_primitive::<Int64Type>().values().iter().map(|&it| it as usize).collect()
}

fn integers(rng: &mut Rng, count: usize) -> ArrayRef {
    let shift = rng.u32(..64);
    Arc::new(Int64Array::from_iter_values((0..count).map(|_| rng.i64(..) >> shift)))
}

fn sparse_integers(rng: &mut Rng, count: usize) -> ArrayRef {
    Arc::new(Int64Array::from_iter((0..count).map(|_| (rng.u8(..100) == 0).then(|| rng.i64(..)))))
}

fn text(rng: &mut Rng, count: usize) -> ArrayRef {
    const LINE: &str = "the weir feeds the forebay, the forebay the penstock, and that the turbine";
    let has_views = rng.bool();
    let mut line = || &LINE[rng.usize(..LINE.len() / 2)..rng.usize(LINE.len() / 2..LINE.len())];
    let lines = (0..count).map(|row| (row % 7 > 0).then(&mut line));
    if has_views {
        Arc::new(StringViewArray::from_iter(lines))
    } else {
        Arc::new(StringArray::from_iter(lines))
    }
}

/// Its values may be few, or far more than the rows use.
fn dictionary(rng: &mut Rng, count: usize) -> ArrayRef {
    let entries = draw_scale(rng, 2..3000);
    let values =
        StringArray::from_iter_values((0..entries).map(|_| format!("{:040}", rng.u64(..))));
    let keys = (0..count).map(|row| (row % 9 > 0).then(|| rng.i32(0..entries as i32)));
    Arc::new(DictionaryArray::new(Int32Array::from_iter(keys), Arc::new(values)))
}

fn lists_of_structs(rng: &mut Rng, count: usize) -> ArrayRef {
    let offsets = OffsetBuffer::<i32>::from_lengths((0..count).map(|_| rng.usize(..5)));
    let items = offsets[count] as usize;
    let members = vec![("size", sparse_integers(rng, items)), ("label", text(rng, items))];
    let structs: ArrayRef = Arc::new(StructArray::try_from(members).unwrap());
    let field = Arc::new(Field::new_list_field(structs.data_type().clone(), false));
    let validity = (0..count).map(|row| row % 11 > 0).collect();
    Arc::new(ListArray::new(field, offsets, structs, Some(validity)))
}
