//! An array's buffers, arranged to be read a row at a time.

use crate::arrow::buffer::{Buffer, NullBuffer, bit_util};
use crate::arrow::data::{ArrayData, ByteView, MAX_INLINE_VIEW_LEN};
use crate::arrow::schema::{DataType, UnionMode};
use std::{hint::black_box, ops::Range};

pub(crate) struct Column<'a> {
    pub(super) data_type: &'a DataType,
    /// Whether a row's value says if it is null.
    pub(super) nullable: bool,
    nulls: Option<&'a NullBuffer>,
    pub(super) values: Values<'a>,
}

/// Where there is a number beside the data, it is Arrow's offset.
pub(super) enum Values<'a> {
    Null,
    Bits(Bits<'a>),
    Fixed(Fixed<'a>),
    Bytes(Spans<'a>, &'a [u8]),
    Views(Views<'a>),
    List(Spans<'a>, Box<Column<'a>>),
    Struct(usize, Vec<Column<'a>>),
    Dictionary(Fixed<'a>, Box<Column<'a>>),
    Runs(RunEnds<'a>, Box<Column<'a>>),
    /// The type ids, the offsets if it is dense, and the children with their ids.
    Union(usize, &'a [u8], Option<Fixed<'a>>, Vec<(u8, Column<'a>)>),
}

impl<'a> Column<'a> {
    pub(crate) fn new(data: &'a ArrayData, nullable: bool) -> Self {
        use DataType::*;
        let (data_type, offset) = (data.data_type(), data.offset());
        let fixed = |buffer: usize, width| Fixed::new(data, buffer, width);
        let children = || data.child_data().iter().map(|child| Self::new(child, true));
        let child = |index: usize| Box::new(Self::new(&data.child_data()[index], true));
        let values = match data_type {
            Null => Values::Null,
            Boolean => Values::Bits(Bits(&data.buffers()[0], offset)),
            Utf8 | Binary => Values::Bytes(Spans::Offsets(fixed(0, 4)), &data.buffers()[1]),
            LargeUtf8 | LargeBinary => {
                Values::Bytes(Spans::Offsets(fixed(0, 8)), &data.buffers()[1])
            }
            Utf8View | BinaryView => {
                Values::Views(Views(fixed(0, 16).bytes.as_chunks().0, &data.buffers()[1..]))
            }
            List(_) | Map(..) => Values::List(Spans::Offsets(fixed(0, 4)), child(0)),
            LargeList(_) => Values::List(Spans::Offsets(fixed(0, 8)), child(0)),
            ListView(_) => Values::List(Spans::Sized(fixed(0, 4), fixed(1, 4)), child(0)),
            LargeListView(_) => Values::List(Spans::Sized(fixed(0, 8), fixed(1, 8)), child(0)),
            FixedSizeList(_, size) => Values::List(Spans::Even(offset, *size as usize), child(0)),
            Struct(_) => Values::Struct(offset, children().collect()),
            Dictionary(key, _) => Values::Dictionary(fixed(0, width(key)), child(0)),
            RunEndEncoded(..) => {
                let ends = &data.child_data()[0];
                let values = Fixed::new(ends, 0, width(ends.data_type()));
                Values::Runs(RunEnds { ends: values, runs: ends.len(), offset }, child(1))
            }
            Union(fields, mode) => Values::Union(
                offset,
                fixed(0, 1).bytes,
                (*mode == UnionMode::Dense).then(|| fixed(1, 4)),
                fields.iter().map(|(id, _)| id as u8).zip(children()).collect(),
            ),
            _ => Values::Fixed(fixed(0, width(data_type))),
        };
        Self { data_type, nullable, nulls: data.nulls(), values }
    }

    /// Whether the array's own bitmap says so. A dictionary's or a run's value may be null too.
    #[inline]
    pub(super) fn is_null(&self, row: usize) -> bool {
        self.nulls.is_some_and(|nulls| nulls.is_null(row))
    }

    /// Brings some rows of a flat column into the processor's cache. Read a row at a time, the
    /// columns of a batch would each wait for memory in turn.
    pub(crate) fn fetch(&self, rows: Range<usize>) {
        let slots = match &self.values {
            Values::Fixed(slots) => &slots.bytes[rows.start * slots.width..rows.end * slots.width],
            Values::Views(Views(views, _)) => views[rows].as_flattened(),
            _ => return,
        };
        black_box(slots.iter().step_by(64).fold(0, |sum, byte| sum ^ byte));
    }
}

/// The bytes in a value of a primitive or fixed-size binary type.
pub(super) fn width(data_type: &DataType) -> usize {
    match data_type {
        DataType::FixedSizeBinary(width) => *width as usize,
        _ => data_type.primitive_width().expect("every other type has a layout of its own"),
    }
}

pub(super) struct Bits<'a>(&'a [u8], usize);

impl Bits<'_> {
    #[inline]
    pub(super) fn get(&self, row: usize) -> u8 {
        bit_util::get_bit(self.0, self.1 + row).into()
    }
}

pub(super) struct Fixed<'a> {
    bytes: &'a [u8],
    width: usize,
}

impl<'a> Fixed<'a> {
    fn new(data: &'a ArrayData, buffer: usize, width: usize) -> Self {
        Self { bytes: &data.buffers()[buffer][data.offset() * width..], width }
    }

    #[inline]
    pub(super) fn get(&self, row: usize) -> &'a [u8] {
        &self.bytes[row * self.width..][..self.width]
    }

    /// An offset, a size or a key, none of which is negative.
    #[inline]
    pub(super) fn index(&self, row: usize) -> usize {
        match *self.get(row) {
            [a, b, c, d] => u32::from_le_bytes([a, b, c, d]) as usize,
            ref bytes => bytes.iter().rev().fold(0, |sum, &byte| sum << 8 | usize::from(byte)),
        }
    }
}

/// Which bytes or items belong to each row.
pub(super) enum Spans<'a> {
    Offsets(Fixed<'a>),
    Sized(Fixed<'a>, Fixed<'a>),
    /// Arrow's offset, and the size of every row.
    Even(usize, usize),
}

impl Spans<'_> {
    #[inline]
    pub(super) fn get(&self, row: usize) -> Range<usize> {
        match self {
            Self::Offsets(offsets) => offsets.index(row)..offsets.index(row + 1),
            Self::Sized(starts, sizes) => starts.index(row)..starts.index(row) + sizes.index(row),
            Self::Even(offset, size) => (offset + row) * size..(offset + row + 1) * size,
        }
    }
}

pub(super) struct Views<'a>(&'a [[u8; 16]], &'a [Buffer]);

impl<'a> Views<'a> {
    #[inline]
    pub(super) fn get(&self, row: usize) -> &'a [u8] {
        let view = &self.0[row];
        let ByteView { length, buffer_index, offset, .. } = u128::from_le_bytes(*view).into();
        let from = match length {
            ..=MAX_INLINE_VIEW_LEN => &view[4..],
            _ => &self.1[buffer_index as usize][offset as usize..],
        };
        &from[..length as usize]
    }
}

pub(super) struct RunEnds<'a> {
    ends: Fixed<'a>,
    runs: usize,
    offset: usize,
}

impl RunEnds<'_> {
    /// The run that `row` is in.
    pub(super) fn find(&self, row: usize) -> usize {
        let (mut low, mut high) = (0, self.runs);
        while low < high {
            let middle = low.midpoint(high);
            if self.ends.index(middle) <= self.offset + row {
                low = middle + 1;
            } else {
                high = middle;
            }
        }
        low
    }
}
