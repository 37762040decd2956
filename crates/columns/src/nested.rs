//! Lists, maps, structs and Arrow's dictionaries, whose children are pieces of their own.
//!
//! ```text
//! u8            the id of this encoding
//! struct:       run       for each field, its piece
//! fixed list:   run       the piece of the items
//! list, map:    lengths   of each row, in items; null rows keep theirs
//!               run       the piece of the items
//! dictionary:   count     values
//!               run       the piece of the values
//!               ints      the keys
//! ```

use super::decoder::Decoder;
use super::encoder::{Encoder, Occasion};
use super::encodings::ints::{self, IntList, ReadContext, SearchOptions};
use super::encodings::lengths::{self, Lengths};
use super::encodings::{Encoding, plain};
use super::numbers::{self, Wide};
use super::selection::Selection;
use super::wire::{Cursor, corrupt, ensure, put_bytes, put_count};
use crate::error::Result;
use arrow_array::cast::AsArray;
use arrow_array::{Array, ArrayRef, OffsetSizeTrait, make_array};
use arrow_buffer::{BooleanBufferBuilder, Buffer};
use arrow_data::{ArrayData, ArrayDataBuilder};
use arrow_schema::DataType;
use std::ops::Range;

/// Where a list's or a map's rows start, and then where the last one ends.
fn offsets(array: &dyn Array) -> Option<Box<dyn DoubleEndedIterator<Item = usize> + '_>> {
    fn each<O: OffsetSizeTrait>(offsets: &[O]) -> Box<dyn DoubleEndedIterator<Item = usize> + '_> {
        Box::new(offsets.iter().map(|offset| offset.as_usize()))
    }
    match array.data_type() {
        DataType::List(_) => Some(each(array.as_list::<i32>().value_offsets())),
        DataType::LargeList(_) => Some(each(array.as_list::<i64>().value_offsets())),
        DataType::Map(..) => Some(each(array.as_map().value_offsets())),
        _ => None,
    }
}

/// The children that the array's rows use, if its type has this encoding.
pub(super) fn children(array: &dyn Array) -> Option<Vec<ArrayRef>> {
    if let Some(mut offsets) = offsets(array) {
        let first = offsets.next()?;
        let items = make_array(array.to_data().child_data()[0].clone());
        return Some(vec![items.slice(first, offsets.next_back().unwrap_or(first) - first)]);
    }
    match array.data_type() {
        DataType::Struct(_) => Some(array.as_struct().columns().to_vec()),
        DataType::FixedSizeList(..) => Some(vec![array.as_fixed_size_list().values().clone()]),
        DataType::Dictionary(..) => Some(vec![array.as_any_dictionary().values().clone()]),
        _ => None,
    }
}

pub(super) fn encode(
    array: &dyn Array,
    encoders: &mut Vec<Encoder>,
    search: SearchOptions,
    occasion: Occasion,
) -> Option<Vec<u8>> {
    let children = children(array).filter(|all| all.iter().all(|it| it.len() <= MAX_ROWS))?;
    let mut out = Encoding::Nested.start();
    if let Some(mut offsets) = offsets(array) {
        let mut start = offsets.next()?;
        let counts = offsets.map(|end| (end - std::mem::replace(&mut start, end)) as i64);
        put_bytes(&mut out, &lengths::encode(counts.collect(), search.with_valid(None)));
    }
    let dictionary = array.as_any_dictionary_opt();
    if dictionary.is_some() {
        put_count(&mut out, children[0].len());
    }
    encoders.reserve_exact(children.len() - encoders.len());
    encoders.resize_with(children.len(), Encoder::default);
    for (child, encoder) in children.iter().zip(encoders) {
        let piece = encoder.piece(child, occasion);
        put_count(&mut out, piece.len());
        out.reserve_exact(piece.len());
        piece.parts().for_each(|part| out.extend_from_slice(part));
    }
    if let Some(dictionary) = dictionary {
        put_bytes(&mut out, &numbers::encode(dictionary.keys(), search, None)?.0);
    }
    Some(out)
}

/// The most rows in a child. Some types store nothing for a row.
const MAX_ROWS: usize = 1 << 28;

pub(super) enum Reader {
    Struct(Vec<Decoder>),
    FixedList(usize, Decoder),
    List(Lengths, Decoder),
    Dictionary(ArrayData, IntList),
}

impl Reader {
    pub(super) fn open(
        data_type: &DataType,
        rows: usize,
        context: ReadContext,
        cursor: &mut Cursor,
    ) -> Result<Self> {
        ensure(Encoding::read(cursor)? == Encoding::Nested, "its encoding does not suit its type")?;
        Ok(match data_type {
            DataType::Struct(fields) => {
                let fields = fields.iter().map(|field| child(field.data_type(), rows, cursor));
                Self::Struct(fields.collect::<Result<_>>()?)
            }
            DataType::FixedSizeList(item, size) => {
                let size = *size as usize;
                Self::FixedList(size, child(item.data_type(), rows.saturating_mul(size), cursor)?)
            }
            DataType::List(item) | DataType::LargeList(item) | DataType::Map(item, _) => {
                let lengths = Lengths::open(rows, None, cursor)?;
                let items = child(item.data_type(), lengths.total(), cursor)?;
                Self::List(lengths, items)
            }
            DataType::Dictionary(_, values) => {
                let count = cursor.count()?;
                let values = child(values, count, cursor)?.select(&Selection::all(0..count))?;
                cursor.count_heap(
                    values.get_array_memory_size() + plain::array_handle_bytes(data_type),
                )?;
                Self::Dictionary(values.to_data(), ints::open(rows, context, cursor)?)
            }
            _ => return Err(corrupt("its encoding does not suit its type")),
        })
    }

    /// Adds the buffers and children of the selected rows.
    pub(super) fn read(
        &self,
        data_type: &DataType,
        selection: &Selection,
        parts: ArrayDataBuilder,
    ) -> Result<ArrayDataBuilder> {
        let read = |child: &Decoder, rows: &Selection| child.select(rows).map(|it| it.to_data());
        Ok(match self {
            Self::Struct(fields) => {
                let fields = fields.iter().map(|field| read(field, selection));
                parts.child_data(fields.collect::<Result<_>>()?)
            }
            Self::FixedList(size, items) => {
                let mut runs = Vec::new();
                selection.for_each_run(|rows| runs.push(rows.start * size..rows.end * size));
                parts.add_child_data(read(items, &covering(&runs))?)
            }
            Self::List(lengths, items) => {
                let extents = lengths.extents(selection);
                let offsets = match data_type {
                    DataType::LargeList(_) => {
                        Buffer::from_vec(extents.offsets.iter().map(|&it| i64::from(it)).collect())
                    }
                    _ => extents.offsets.into(),
                };
                parts.add_buffer(offsets).add_child_data(read(items, &covering(&extents.runs))?)
            }
            Self::Dictionary(values, keys) => {
                let DataType::Dictionary(key, _) = data_type else { unreachable!("opened as one") };
                let keys = numbers::narrow(key, Wide::Stored(keys, selection));
                parts.add_buffer(keys).add_child_data(values.clone())
            }
        })
    }
}

fn child(data_type: &DataType, rows: usize, cursor: &mut Cursor) -> Result<Decoder> {
    ensure(rows <= MAX_ROWS, "a child has too many rows")?;
    Decoder::open_child(data_type, rows, cursor)
}

/// The rows of ascending runs.
fn covering(runs: &[Range<usize>]) -> Selection {
    let [first, .., last] = runs else {
        return Selection::all(runs.first().cloned().unwrap_or_default());
    };
    let mut keep = BooleanBufferBuilder::new(last.end - first.start);
    for run in runs {
        keep.append_n(run.start - first.start - keep.len(), false);
        keep.append_n(run.len(), true);
    }
    Selection::some(first.start..last.end, keep.finish())
}
