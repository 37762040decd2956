//! An Arrow array's buffers, arranged to be read a row at a time.
//!
//! Arrow's typed arrays would need a downcast for each value, or a copy of every writer for each
//! type. A [`ColumnView`] is made once for a batch instead. It reduces all types to a few physical
//! layouts, and borrows the buffers without copying them.

use crate::arrow::buffer::{Buffer, NullBuffer, bit_util};
use crate::arrow::data::{ArrayData, ByteView, MAX_INLINE_VIEW_LEN};
use crate::arrow::schema::{DataType, UnionMode};
use std::{hint::black_box, ops::Range};

/// The size of a string's view, which starts with the string's length in a `u32`.
pub(super) const VIEW_BYTES: usize = 16;
const CACHE_LINE_BYTES: usize = 64;

/// One column of a batch, or a child within one.
pub(crate) struct ColumnView<'a> {
    pub(super) data_type: &'a DataType,
    /// Whether each of its values starts with a byte that says if it is null. Children always do.
    pub(super) nullable: bool,
    nulls: Option<&'a NullBuffer>,
    pub(super) values: Values<'a>,
}

/// A column's physical layout. An `offset` is the array's own, which its children do not include.
pub(super) enum Values<'a> {
    Null,
    Bits(Bits<'a>),
    Fixed(FixedValues<'a>),
    /// Strings or binary values, as spans of one buffer.
    Bytes(Spans<'a>, &'a [u8]),
    Views(StringViews<'a>),
    /// Lists of any kind, and maps, as spans of the child that has the items.
    List(Spans<'a>, Box<ColumnView<'a>>),
    Struct {
        offset: usize,
        fields: Vec<ColumnView<'a>>,
    },
    /// The keys, and the values that they point to.
    Dictionary(FixedValues<'a>, Box<ColumnView<'a>>),
    /// Run-end encoding: the ends of the runs, and one value for each run.
    Runs(RunEnds<'a>, Box<ColumnView<'a>>),
    Union {
        offset: usize,
        type_ids: &'a [u8],
        /// For each row of a dense union, its row in the child. `None` if the union is sparse.
        dense_offsets: Option<FixedValues<'a>>,
        /// Each child with its type id.
        children: Vec<(u8, ColumnView<'a>)>,
    },
}

impl<'a> ColumnView<'a> {
    /// A view of a whole column, which is `nullable` if its field is.
    pub fn new(data: &'a ArrayData, nullable: bool) -> Self {
        use DataType::*;
        let data_type = data.data_type();
        let offset = data.offset();
        let buffer = |index: usize, width: usize| FixedValues::new(data, index, width);
        let offsets = |width: usize| Spans::Offsets(buffer(0, width));
        let list_views = |width| Spans::Views { starts: buffer(0, width), sizes: buffer(1, width) };
        let children = || data.child_data().iter().map(Self::nullable);
        let child = |index: usize| Box::new(Self::nullable(&data.child_data()[index]));
        let values = match data_type {
            Null => Values::Null,
            Boolean => Values::Bits(Bits { bytes: &data.buffers()[0], offset }),
            Utf8 | Binary => Values::Bytes(offsets(size_of::<i32>()), &data.buffers()[1]),
            LargeUtf8 | LargeBinary => Values::Bytes(offsets(size_of::<i64>()), &data.buffers()[1]),
            Utf8View | BinaryView => Values::Views(StringViews {
                views: buffer(0, VIEW_BYTES).bytes.as_chunks().0,
                buffers: &data.buffers()[1..],
            }),
            List(_) | Map(..) => Values::List(offsets(size_of::<i32>()), child(0)),
            LargeList(_) => Values::List(offsets(size_of::<i64>()), child(0)),
            ListView(_) => Values::List(list_views(size_of::<i32>()), child(0)),
            LargeListView(_) => Values::List(list_views(size_of::<i64>()), child(0)),
            FixedSizeList(_, size) => {
                Values::List(Spans::FixedSize { offset, size: *size as usize }, child(0))
            }
            Struct(_) => Values::Struct { offset, fields: children().collect() },
            Dictionary(key, _) => Values::Dictionary(buffer(0, fixed_width(key)), child(0)),
            RunEndEncoded(..) => {
                let run_ends = &data.child_data()[0];
                let ends = FixedValues::new(run_ends, 0, fixed_width(run_ends.data_type()));
                Values::Runs(RunEnds { ends, runs: run_ends.len(), offset }, child(1))
            }
            Union(fields, mode) => Values::Union {
                offset,
                type_ids: buffer(0, size_of::<i8>()).bytes,
                dense_offsets: (*mode == UnionMode::Dense).then(|| buffer(1, size_of::<i32>())),
                children: fields.iter().map(|(id, _)| id as u8).zip(children()).collect(),
            },
            _ => Values::Fixed(buffer(0, fixed_width(data_type))),
        };
        Self { data_type, nullable, nulls: data.nulls(), values }
    }

    /// A view that is nullable whatever its field says. Every child is, since it may have nulls
    /// where its parent does, and so is every group key.
    pub fn nullable(data: &'a ArrayData) -> Self {
        let nullable = true;
        Self::new(data, nullable)
    }

    /// Whether the array's own bitmap says that the row is null. A row that is not may still point
    /// to a null value in a dictionary, a run or a union.
    #[inline]
    pub(super) fn is_null(&self, row: usize) -> bool {
        self.nulls.is_some_and(|nulls| nulls.is_null(row))
    }

    /// Brings some rows of a column of fixed-size values or views into the processor's cache.
    /// Without this, reading a batch row by row would wait for memory in each column in turn.
    pub fn prefetch(&self, rows: Range<usize>) {
        let bytes = match &self.values {
            Values::Fixed(fixed) => &fixed.bytes[rows.start * fixed.width..rows.end * fixed.width],
            Values::Views(strings) => strings.views[rows].as_flattened(),
            _ => return,
        };
        // Reading a byte of each line needs no unsafe code, and `black_box` keeps the reads.
        black_box(bytes.iter().step_by(CACHE_LINE_BYTES).fold(0, |sum, byte| sum ^ byte));
    }
}

/// The bytes in a value of a primitive or fixed-size binary type.
pub(super) fn fixed_width(data_type: &DataType) -> usize {
    match data_type {
        DataType::FixedSizeBinary(width) => *width as usize,
        _ => data_type.primitive_width().expect("every other type has a layout of its own"),
    }
}

/// Booleans, which start at bit `offset`.
pub(super) struct Bits<'a> {
    bytes: &'a [u8],
    offset: usize,
}

impl Bits<'_> {
    /// The row's value, as 0 or 1.
    #[inline]
    pub fn get(&self, row: usize) -> u8 {
        bit_util::get_bit(self.bytes, self.offset + row).into()
    }
}

/// Values of `width` bytes each, from the array's first row on.
pub(super) struct FixedValues<'a> {
    bytes: &'a [u8],
    width: usize,
}

impl<'a> FixedValues<'a> {
    fn new(data: &'a ArrayData, buffer_index: usize, width: usize) -> Self {
        Self { bytes: &data.buffers()[buffer_index][data.offset() * width..], width }
    }

    #[inline]
    pub fn get(&self, row: usize) -> &'a [u8] {
        &self.bytes[row * self.width..][..self.width]
    }

    /// The row's value as an offset, a size, a run's end or a key, none of which is negative.
    #[inline]
    pub fn index(&self, row: usize) -> usize {
        match *self.get(row) {
            // The commonest width is read in one load.
            [a, b, c, d] => u32::from_le_bytes([a, b, c, d]) as usize,
            ref bytes => bytes.iter().rev().fold(0, |sum, &byte| sum << 8 | usize::from(byte)),
        }
    }
}

/// Which bytes of a string column, or which items of a list column, belong to each row.
pub(super) enum Spans<'a> {
    /// A row reaches from its own offset to the next row's.
    Offsets(FixedValues<'a>),
    /// List views, whose rows may overlap and come in any order.
    Views { starts: FixedValues<'a>, sizes: FixedValues<'a> },
    /// Every row has `size` items, even a null one.
    FixedSize { offset: usize, size: usize },
}

impl Spans<'_> {
    #[inline]
    pub fn get(&self, row: usize) -> Range<usize> {
        match self {
            Self::Offsets(offsets) => offsets.index(row)..offsets.index(row + 1),
            Self::Views { starts, sizes } => {
                let start = starts.index(row);
                start..start + sizes.index(row)
            }
            Self::FixedSize { offset, size } => (offset + row) * size..(offset + row + 1) * size,
        }
    }
}

/// Strings or binary values as views. A short one lies within its view, and a long one in a buffer.
pub(super) struct StringViews<'a> {
    views: &'a [[u8; VIEW_BYTES]],
    buffers: &'a [Buffer],
}

impl<'a> StringViews<'a> {
    #[inline]
    pub fn get(&self, row: usize) -> &'a [u8] {
        let view = &self.views[row];
        let ByteView { length, buffer_index, offset, .. } = u128::from_le_bytes(*view).into();
        let from_start = match length {
            ..=MAX_INLINE_VIEW_LEN => &view[size_of::<u32>()..],
            _ => &self.buffers[buffer_index as usize][offset as usize..],
        };
        &from_start[..length as usize]
    }
}

/// Where each run ends, in rows of the array before it was sliced at `offset`.
pub(super) struct RunEnds<'a> {
    ends: FixedValues<'a>,
    runs: usize,
    offset: usize,
}

impl RunEnds<'_> {
    /// The run that `row` is in, by binary search.
    pub fn run_of(&self, row: usize) -> usize {
        let mut low = 0;
        let mut high = self.runs;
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
