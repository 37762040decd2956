//! Builds arrays from the rows that `value` wrote.

use super::column::width;
use crate::arrow::array::builder::make_view;
use crate::arrow::buffer::{BooleanBufferBuilder, Buffer, MutableBuffer, NullBufferBuilder};
use crate::arrow::data::{ArrayData, MAX_INLINE_VIEW_LEN};
use crate::arrow::schema::{ArrowError, DataType, UnionMode};
use hashbrown::HashMap;

/// One column of the next batch.
pub(crate) struct Builder<'a> {
    data_type: &'a DataType,
    kind: Kind,
    nulls: Option<NullBufferBuilder>,
    rows: usize,
    /// Values, offsets, views, keys, run ends or type ids, each of `width` bytes.
    slots: MutableBuffer,
    width: usize,
    /// The bytes of strings, the sizes of list views, or the offsets of a dense union.
    extra: Vec<u8>,
    children: Vec<Builder<'a>>,
}

enum Kind {
    Null,
    Bits(BooleanBufferBuilder),
    Fixed,
    Bytes,
    Views,
    List,
    ListView,
    FixedList,
    Struct,
    /// The key of each value so far.
    Dictionary(HashMap<Vec<u8>, usize, foldhash::fast::RandomState>),
    /// The value of the last run.
    Runs(Vec<u8>),
    Union(Vec<u8>, UnionMode),
}

impl<'a> Builder<'a> {
    /// Has room for `rows` rows to begin with.
    pub(crate) fn new(data_type: &'a DataType, nullable: bool, rows: usize) -> Self {
        use DataType::*;
        let (kind, width, children) = match data_type {
            Null => (Kind::Null, 0, vec![]),
            Boolean => (Kind::Bits(BooleanBufferBuilder::new(rows)), 0, vec![]),
            Utf8 | Binary => (Kind::Bytes, 4, vec![]),
            LargeUtf8 | LargeBinary => (Kind::Bytes, 8, vec![]),
            Utf8View | BinaryView => (Kind::Views, 16, vec![]),
            List(item) | Map(item, _) => (Kind::List, 4, vec![item.data_type()]),
            LargeList(item) => (Kind::List, 8, vec![item.data_type()]),
            ListView(item) => (Kind::ListView, 4, vec![item.data_type()]),
            LargeListView(item) => (Kind::ListView, 8, vec![item.data_type()]),
            FixedSizeList(item, _) => (Kind::FixedList, 0, vec![item.data_type()]),
            Struct(fields) => (Kind::Struct, 0, fields.iter().map(|f| f.data_type()).collect()),
            Dictionary(key, values) => {
                (Kind::Dictionary(HashMap::default()), width(key), vec![&**values])
            }
            RunEndEncoded(ends, values) => {
                (Kind::Runs(Vec::new()), width(ends.data_type()), vec![values.data_type()])
            }
            Union(fields, mode) => {
                let (ids, types) = fields.iter().map(|(id, f)| (id as u8, f.data_type())).unzip();
                (Kind::Union(ids, *mode), 1, types)
            }
            _ => (Kind::Fixed, width(data_type), vec![]),
        };
        let starts_at_zero = matches!(kind, Kind::Bytes | Kind::List);
        let mut slots = MutableBuffer::new((rows + usize::from(starts_at_zero)) * width);
        slots.extend_zeros(usize::from(starts_at_zero) * width);
        let children = children.into_iter().map(|child| Self::new(child, true, 0)).collect();
        let nulls = nullable.then(|| NullBufferBuilder::new(rows));
        Self { data_type, kind, nulls, rows: 0, slots, width, extra: Vec::new(), children }
    }

    /// Whether no dictionary's keys or run ends can overflow, if it gets up to `values` more
    /// values out of a row of `bytes` bytes.
    pub(crate) fn has_room(&self, values: usize, bytes: usize) -> bool {
        let most = || (u64::MAX >> (65 - 8 * self.width)) as usize;
        let (fits, values) = match &self.kind {
            Kind::Dictionary(keys) => (keys.len() + values <= most(), values),
            Kind::Runs(_) => (self.rows + values <= most(), values),
            Kind::List | Kind::ListView | Kind::FixedList => (true, bytes),
            _ => (true, values),
        };
        fits && self.children.iter().all(|child| child.has_room(values, bytes))
    }

    /// Whether [`has_room`](Self::has_room) can ever be false.
    pub(crate) fn can_fill(&self) -> bool {
        matches!(self.kind, Kind::Dictionary(_) | Kind::Runs(_))
            || self.children.iter().any(Self::can_fill)
    }

    /// Appends the value that `input` starts with, and returns the rest.
    #[inline(always)]
    pub(crate) fn read<'i>(&mut self, mut input: &'i [u8]) -> &'i [u8] {
        let mut valid = true;
        if let Some(nulls) = &mut self.nulls {
            valid = take(&mut input, 1)[0] != 0;
            nulls.append(valid);
        }
        self.rows += 1;
        match self.kind {
            Kind::Fixed if valid => match self.width {
                4 => self.slots.push(take_number(&mut input) as u32),
                8 => self.slots.push(take_number(&mut input) as u64),
                16 => self.slots.push(take_number(&mut input)),
                width => self.slots.extend_from_slice(take(&mut input, width)),
            },
            Kind::Bytes => {
                let len = if valid { take_count(&mut input) } else { 0 };
                self.extra.extend_from_slice(take(&mut input, len));
                self.push_index(self.extra.len());
            }
            Kind::Views if valid => {
                let len = take_count(&mut input);
                if len <= MAX_INLINE_VIEW_LEN as usize {
                    self.slots.push(take_short(&mut input, len) << 32 | len as u128);
                } else {
                    let bytes = take(&mut input, len);
                    self.slots.push(make_view(bytes, 0, self.extra.len() as u32));
                    self.extra.extend_from_slice(bytes);
                }
            }
            _ => return self.read_other(valid, input),
        }
        input
    }

    fn read_other<'i>(&mut self, valid: bool, mut input: &'i [u8]) -> &'i [u8] {
        match &mut self.kind {
            Kind::Bits(bits) => bits.append(valid && take(&mut input, 1)[0] != 0),
            Kind::List | Kind::ListView | Kind::FixedList => {
                let has_items = valid || matches!(self.kind, Kind::FixedList);
                let len = if has_items { take_count(&mut input) } else { 0 };
                let start = self.children[0].rows;
                input = (0..len).fold(input, |input, _| self.children[0].read(input));
                if let Kind::ListView = self.kind {
                    self.push_index(start);
                    self.extra.extend_from_slice(&(len as u64).to_le_bytes()[..self.width]);
                } else {
                    self.push_index(start + len);
                }
            }
            Kind::Struct => {
                input = self.children.iter_mut().fold(input, |input, field| field.read(input));
            }
            Kind::Dictionary(keys) if valid => {
                let (value, values) = (take_sized(&mut input), &mut self.children[0]);
                let key = *keys.entry_ref(value).or_insert_with(|| {
                    values.read(value);
                    values.rows - 1
                });
                self.push_index(key);
            }
            Kind::Runs(last) => {
                let value = take_sized(&mut input);
                if last == value {
                    self.slots.truncate(self.slots.len() - self.width);
                } else {
                    value.clone_into(last);
                    self.children[0].read(value);
                }
                self.push_index(self.rows);
            }
            Kind::Union(ids, mode) => {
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
            _ => self.slots.extend_zeros(self.width),
        }
        input
    }

    #[inline]
    fn push_index(&mut self, index: usize) {
        match self.width {
            4 => self.slots.push(index as u32),
            width => self.slots.extend_from_slice(&(index as u64).to_le_bytes()[..width]),
        }
    }

    /// Arrow validates the array, so nothing here has to be trusted.
    pub(crate) fn finish(mut self) -> Result<ArrayData, ArrowError> {
        self.slots.shrink_to_fit();
        self.extra.shrink_to_fit();
        let (slots, extra) = (Buffer::from(self.slots), Buffer::from_vec(self.extra));
        let mut children = Vec::new();
        let buffers = match self.kind {
            Kind::Null | Kind::FixedList | Kind::Struct => vec![],
            Kind::Bits(mut bits) => vec![bits.finish().into_inner()],
            Kind::Views if extra.is_empty() => vec![slots],
            Kind::Bytes | Kind::Views | Kind::ListView | Kind::Union(_, UnionMode::Dense) => {
                vec![slots, extra]
            }
            Kind::Fixed | Kind::List | Kind::Dictionary(_) | Kind::Union(..) => vec![slots],
            Kind::Runs(_) => {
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

#[inline(always)]
fn take<'i>(input: &mut &'i [u8], len: usize) -> &'i [u8] {
    input.split_off(..len).expect("a row holds all that was written")
}

#[inline(always)]
fn take_count(input: &mut &[u8]) -> usize {
    let (mut count, mut shift) = (0, 0);
    loop {
        let byte = take(input, 1)[0];
        count |= usize::from(byte & 0x7f) << shift;
        if byte < 0x80 {
            return count;
        }
        shift += 7;
    }
}

/// Up to 16 bytes as a number. Loading all 16 and masking is faster than a copy of unknown length.
#[inline(always)]
fn take_short(input: &mut &[u8], len: usize) -> u128 {
    const MASKS: [u128; 17] = {
        let (mut masks, mut len) = ([0; 17], 1);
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

#[inline(always)]
fn take_number(input: &mut &[u8]) -> u128 {
    let len = take(input, 1)[0];
    take_short(input, len.into())
}

fn take_sized<'i>(input: &mut &'i [u8]) -> &'i [u8] {
    let len = take_short(input, 4);
    take(input, len as usize)
}
