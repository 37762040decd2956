//! Builds arrays from rows in the [value format](super::value).
//!
//! A [`ColumnBuilder`] stands for one column of an output batch, and has a builder for each child.
//! Its owner passes a row through the builders of all columns in turn. Each takes its own value
//! from the front, and appends it to Arrow's buffers directly.
//!
//! Dictionaries and runs are made anew for each batch, out of the values that its rows hold. Their
//! keys and run ends can overflow, so the owner asks [`has_room`](ColumnBuilder::has_room) first.

use super::view::{VIEW_BYTES, fixed_width};
use crate::arrow::array::builder::make_view;
use crate::arrow::buffer::{BooleanBufferBuilder, Buffer, MutableBuffer, NullBufferBuilder};
use crate::arrow::data::{ArrayData, MAX_INLINE_VIEW_LEN};
use crate::arrow::schema::{ArrowError, DataType, UnionMode};
use hashbrown::HashMap;

/// The sizes of an offset in Arrow's usual types, and in its large ones.
const OFFSET_BYTES: usize = size_of::<i32>();
const LARGE_OFFSET_BYTES: usize = size_of::<i64>();

/// One column of the next batch, or a child within one.
pub(crate) struct ColumnBuilder<'a> {
    data_type: &'a DataType,
    layout: Layout,
    /// `None` if the column's values have no byte that says whether they are null.
    nulls: Option<NullBufferBuilder>,
    rows: usize,
    /// Values, offsets, views, keys, run ends or type ids, each of `width` bytes.
    slots: MutableBuffer,
    /// Zero for a type that has no such buffer.
    width: usize,
    /// The bytes of strings, the sizes of list views, or the offsets of a dense union.
    extra: Vec<u8>,
    children: Vec<ColumnBuilder<'a>>,
}

/// The column's physical layout, with any state that only this layout needs.
enum Layout {
    Null,
    Bits(BooleanBufferBuilder),
    Fixed,
    Bytes,
    Views,
    List,
    ListView,
    FixedList,
    Struct,
    /// The key that each distinct value has been given, by the value's bytes in its row.
    Dictionary(HashMap<Vec<u8>, usize, foldhash::fast::RandomState>),
    /// The bytes of the last run's value. A row with the same bytes extends that run.
    Runs(Vec<u8>),
    /// The type id of each child.
    Union(Vec<u8>, UnionMode),
}

impl<'a> ColumnBuilder<'a> {
    /// A builder with capacity for `rows` rows. It must be `nullable` exactly if the column was
    /// when its rows were written.
    pub fn new(data_type: &'a DataType, nullable: bool, rows: usize) -> Self {
        use DataType::*;
        let (layout, width, children) = match data_type {
            Null => (Layout::Null, 0, vec![]),
            Boolean => (Layout::Bits(BooleanBufferBuilder::new(rows)), 0, vec![]),
            Utf8 | Binary => (Layout::Bytes, OFFSET_BYTES, vec![]),
            LargeUtf8 | LargeBinary => (Layout::Bytes, LARGE_OFFSET_BYTES, vec![]),
            Utf8View | BinaryView => (Layout::Views, VIEW_BYTES, vec![]),
            List(item) | Map(item, _) => (Layout::List, OFFSET_BYTES, vec![item.data_type()]),
            LargeList(item) => (Layout::List, LARGE_OFFSET_BYTES, vec![item.data_type()]),
            ListView(item) => (Layout::ListView, OFFSET_BYTES, vec![item.data_type()]),
            LargeListView(item) => (Layout::ListView, LARGE_OFFSET_BYTES, vec![item.data_type()]),
            FixedSizeList(item, _) => (Layout::FixedList, 0, vec![item.data_type()]),
            Struct(fields) => (Layout::Struct, 0, fields.iter().map(|f| f.data_type()).collect()),
            Dictionary(key, values) => {
                (Layout::Dictionary(HashMap::default()), fixed_width(key), vec![&**values])
            }
            RunEndEncoded(ends, values) => {
                (Layout::Runs(Vec::new()), fixed_width(ends.data_type()), vec![values.data_type()])
            }
            Union(fields, mode) => {
                let (ids, types) = fields.iter().map(|(id, f)| (id as u8, f.data_type())).unzip();
                (Layout::Union(ids, *mode), size_of::<i8>(), types)
            }
            _ => (Layout::Fixed, fixed_width(data_type), vec![]),
        };
        // An array of offsets has one more than it has rows, and the first is zero.
        let first_offsets = usize::from(matches!(layout, Layout::Bytes | Layout::List));
        let mut slots = MutableBuffer::new((first_offsets + rows) * width);
        slots.extend_zeros(first_offsets * width);
        let children = children.into_iter().map(|child| Self::nullable(child, 0)).collect();
        let nulls = nullable.then(|| NullBufferBuilder::new(rows));
        Self { data_type, layout, nulls, rows: 0, slots, width, extra: Vec::new(), children }
    }

    /// A builder for values that were written as nullable, as all children and group keys are.
    pub fn nullable(data_type: &'a DataType, rows: usize) -> Self {
        let nullable = true;
        Self::new(data_type, nullable, rows)
    }

    /// About how many bytes the array has so far. A row counts one more, for its bits.
    #[inline]
    pub fn bytes(&self) -> usize {
        let children: usize = self.children.iter().map(Self::bytes).sum();
        self.rows + self.slots.len() + self.extra.len() + children
    }

    /// Whether one more row of up to `row_bytes` bytes is sure to overflow no dictionary's keys and
    /// no run ends.
    pub fn has_room(&self, row_bytes: usize) -> bool {
        self.has_room_for_values(1, row_bytes)
    }

    fn has_room_for_values(&self, values: usize, row_bytes: usize) -> bool {
        // The largest signed number of `width` bytes. Unsigned keys are held to it too.
        let max_index = || (u64::MAX >> (65 - 8 * self.width)) as usize;
        let fits = match &self.layout {
            Layout::Dictionary(keys) => keys.len() + values <= max_index(),
            Layout::Runs(_) => self.rows + values <= max_index(),
            _ => true,
        };
        let child_values = match self.layout {
            // Every item takes at least one byte of the row.
            Layout::List | Layout::ListView | Layout::FixedList => row_bytes,
            _ => values,
        };
        fits && self.children.iter().all(|child| child.has_room_for_values(child_values, row_bytes))
    }

    /// Whether [`has_room`](Self::has_room) can ever be false. If not, its cost can be saved.
    pub fn can_overflow(&self) -> bool {
        matches!(self.layout, Layout::Dictionary(_) | Layout::Runs(_))
            || self.children.iter().any(Self::can_overflow)
    }

    /// Appends the value that `input` starts with, and returns the rest.
    ///
    /// The flat types are inlined into the caller's loop, and all others are left to a function
    /// that can recurse.
    #[inline(always)]
    pub fn read<'i>(&mut self, mut input: &'i [u8]) -> &'i [u8] {
        let mut is_valid = true;
        if let Some(nulls) = &mut self.nulls {
            is_valid = take(&mut input, 1)[0] != 0;
            nulls.append(is_valid);
        }
        self.rows += 1;
        match self.layout {
            Layout::Fixed if is_valid => match self.width {
                4 => self.slots.push(take_trimmed(&mut input) as u32),
                8 => self.slots.push(take_trimmed(&mut input) as u64),
                16 => self.slots.push(take_trimmed(&mut input)),
                width => self.slots.extend_from_slice(take(&mut input, width)),
            },
            Layout::Bytes => {
                let len = if is_valid { take_varint(&mut input) } else { 0 };
                self.extra.extend_from_slice(take(&mut input, len));
                self.push_index(self.extra.len());
            }
            Layout::Views if is_valid => {
                let len = take_varint(&mut input);
                if len <= MAX_INLINE_VIEW_LEN as usize {
                    // A short string lies within its view, after its length.
                    self.slots.push(take_integer(&mut input, len) << u32::BITS | len as u128);
                } else {
                    let bytes = take(&mut input, len);
                    self.slots.push(make_view(bytes, 0, self.extra.len() as u32));
                    self.extra.extend_from_slice(bytes);
                }
            }
            _ => return self.read_other(is_valid, input),
        }
        input
    }

    /// Appends what follows the first byte of a boolean, a nested value or a null.
    fn read_other<'i>(&mut self, is_valid: bool, mut input: &'i [u8]) -> &'i [u8] {
        match &mut self.layout {
            Layout::Bits(bits) => bits.append(is_valid && take(&mut input, 1)[0] != 0),
            Layout::List | Layout::ListView | Layout::FixedList => {
                let has_items = is_valid || matches!(self.layout, Layout::FixedList);
                let len = if has_items { take_varint(&mut input) } else { 0 };
                let start = self.children[0].rows;
                input = (0..len).fold(input, |input, _| self.children[0].read(input));
                if let Layout::ListView = self.layout {
                    self.push_index(start);
                    self.extra.extend_from_slice(&(len as u64).to_le_bytes()[..self.width]);
                } else {
                    self.push_index(start + len);
                }
            }
            Layout::Struct => {
                input = self.children.iter_mut().fold(input, |input, field| field.read(input));
            }
            Layout::Dictionary(keys) if is_valid => {
                let value = take_sized(&mut input);
                let values = &mut self.children[0];
                let key = *keys.entry_ref(value).or_insert_with(|| {
                    values.read(value);
                    values.rows - 1
                });
                self.push_index(key);
            }
            Layout::Runs(last) => {
                let value = take_sized(&mut input);
                if last == value {
                    // The run goes on, so its end is replaced below.
                    self.slots.truncate(self.slots.len() - self.width);
                } else {
                    value.clone_into(last);
                    self.children[0].read(value);
                }
                self.push_index(self.rows);
            }
            Layout::Union(ids, mode) => {
                let chosen = take(&mut input, 1)[0];
                self.slots.push(chosen);
                for (&id, child) in ids.iter().zip(&mut self.children) {
                    if *mode == UnionMode::Sparse {
                        input = child.read(input);
                    } else if id == chosen {
                        self.extra.extend_from_slice(&(child.rows as u32).to_le_bytes());
                        input = child.read(input);
                    }
                }
            }
            // A null still takes a slot.
            _ => self.slots.extend_zeros(self.width),
        }
        input
    }

    /// Appends an offset, a key or a run's end. Does nothing where `width` is zero.
    #[inline]
    fn push_index(&mut self, index: usize) {
        match self.width {
            4 => self.slots.push(index as u32),
            width => self.slots.extend_from_slice(&(index as u64).to_le_bytes()[..width]),
        }
    }

    /// Makes the array. Arrow validates it, so memory safety does not rest on this file.
    pub fn finish(mut self) -> Result<ArrayData, ArrowError> {
        // Engines bill a batch for the capacity of its buffers.
        self.slots.shrink_to_fit();
        self.extra.shrink_to_fit();
        let slots = Buffer::from(self.slots);
        let extra = Buffer::from_vec(self.extra);
        let mut children = Vec::new();
        let buffers = match self.layout {
            Layout::Null | Layout::FixedList | Layout::Struct => vec![],
            Layout::Bits(mut bits) => vec![bits.finish().into_inner()],
            Layout::Views if extra.is_empty() => vec![slots],
            Layout::Bytes
            | Layout::Views
            | Layout::ListView
            | Layout::Union(_, UnionMode::Dense) => {
                vec![slots, extra]
            }
            Layout::Fixed | Layout::List | Layout::Dictionary(_) | Layout::Union(..) => vec![slots],
            Layout::Runs(_) => {
                // Arrow keeps the run ends as the first child, and not in a buffer.
                let DataType::RunEndEncoded(ends, _) = self.data_type else { unreachable!() };
                let ends = ArrayData::builder(ends.data_type().clone());
                children.push(ends.len(self.children[0].rows).add_buffer(slots).build()?);
                vec![]
            }
        };
        for child in self.children {
            children.push(child.finish()?);
        }
        let nulls = self.nulls.and_then(|mut nulls| nulls.finish());
        let array = ArrayData::builder(self.data_type.clone()).len(self.rows).nulls(nulls);
        array.buffers(buffers).child_data(children).align_buffers(true).build()
    }
}

/// Cuts `len` bytes off the front of `input`.
#[inline(always)]
fn take<'i>(input: &mut &'i [u8], len: usize) -> &'i [u8] {
    input.split_off(..len).expect("a row holds all that was written")
}

/// Reads what [`RowSink::put_varint`](super::RowSink::put_varint) wrote.
#[inline(always)]
fn take_varint(input: &mut &[u8]) -> usize {
    let mut count = 0;
    let mut shift = 0;
    loop {
        let byte = take(input, 1)[0];
        count |= usize::from(byte & 0x7f) << shift;
        if byte < 0x80 {
            return count;
        }
        shift += 7;
    }
}

/// Reads a little-endian number of `len` bytes, at most 16.
///
/// Where the input has 16 more bytes it loads them all and masks off the excess, which is faster
/// than a copy of unknown length.
#[inline(always)]
fn take_integer(input: &mut &[u8], len: usize) -> u128 {
    const MASKS: [u128; 17] = {
        let mut masks = [0; 17];
        let mut len = 1;
        while len <= 16 {
            masks[len] = masks[len - 1] << 8 | 0xff;
            len += 1;
        }
        masks
    };
    let whole = input.first_chunk().copied();
    let bytes = take(input, len);
    match whole {
        Some(whole) => u128::from_le_bytes(whole) & MASKS[len],
        None => bytes.iter().rev().fold(0, |sum, &byte| sum << 8 | u128::from(byte)),
    }
}

/// Reads a number that was written without its high zero bytes.
#[inline(always)]
fn take_trimmed(input: &mut &[u8]) -> u128 {
    let len = take(input, 1)[0];
    take_integer(input, len.into())
}

/// Cuts off a value that has its length first, and does not decode it.
fn take_sized<'i>(input: &mut &'i [u8]) -> &'i [u8] {
    let len = take_integer(input, size_of::<u32>());
    take(input, len as usize)
}
