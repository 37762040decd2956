//! Encodes and reads lists, maps, structs and Arrow's dictionaries.
//!
//! Each child is a complete stored column within its parent, with its own nulls and its own choice
//! of encodings. Reading maps the parent's selected rows to those of the child. Other nested types,
//! such as unions and list views, stay plain.
//!
//! ```text
//! u8            the id of this encoding
//! struct:       child     for each field
//! fixed list:   child     the items
//! list, map:    lengths   of each row, in items; null rows keep theirs
//!               child     the items
//! dictionary:   count     the number of values
//!               child     the values
//!               ints      the keys
//! ```
//!
//! A `child` is length-prefixed. Within the process, a dictionary's is empty if its values are
//! [shared](crate::shared_values).

use super::decoder::Decoder;
use super::encoder::{EncodeOptions, Encoder};
use super::encodings::ints::{self, IntList, ReadContext, SearchOptions};
use super::encodings::lengths::{self, Lengths};
use super::encodings::{Encoding, plain};
use super::format::is_plain;
use super::numbers::{self, IntSource};
use super::selection::Selection;
use super::wire::{Cursor, corrupt, ensure, put_bytes, put_count};
use crate::error::Result;
use arrow_array::cast::AsArray;
use arrow_array::{Array, ArrayRef, OffsetSizeTrait, make_array};
use arrow_buffer::{BooleanBufferBuilder, Buffer};
use arrow_data::{ArrayData, ArrayDataBuilder};
use arrow_schema::DataType;
use std::ops::Range;

/// The offsets of a list or a map, whatever their width. `None` for any other type.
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

/// The array's children, with a list's cut down to the items that its rows use. `None` if its type
/// does not have this encoding.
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

/// Encodes a nested array's values. `encoders` keeps one for each child, from segment to segment.
/// `None` if the type does not have this encoding, or a child is too long.
pub(super) fn encode(
    array: &dyn Array,
    encoders: &mut Vec<Encoder>,
    search: SearchOptions,
    options: EncodeOptions,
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
        let encoded = encoder.encode_array(child, options);
        put_count(&mut out, encoded.len());
        out.reserve_exact(encoded.len());
        encoded.parts().for_each(|part| out.extend_from_slice(part));
    }
    if let Some(dictionary) = dictionary {
        put_bytes(&mut out, &numbers::encode(dictionary.keys(), search, None)?.0);
    }
    Some(out)
}

/// The most rows in a child. Some types store nothing for a row, so the size of the bytes does not
/// bound their number.
pub(super) const MAX_ROWS: usize = 1 << 28;

/// The open children of a nested column.
pub(super) enum NestedReader {
    /// A decoder for each field.
    Struct(Vec<Decoder>),
    /// The number of items in each row, and the items.
    FixedList(usize, Decoder),
    /// The number of items in each row of a list or a map, and the items.
    List(Lengths, Decoder),
    /// The values, and the keys. The values are decoded once, and every array that is read shares
    /// them.
    Dictionary(ArrayData, IntList),
}

impl NestedReader {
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
                ensure(count <= MAX_ROWS, "a child has too many rows")?;
                let own = cursor.length_prefixed()?;
                let shared = context.table.filter(|_| own.is_empty() && !cursor.is_validating());
                let bytes = shared.cloned().unwrap_or(own);
                // Plain values are used where the child has copied them to, which it counts itself.
                let is_counted = is_plain(&bytes);
                let values = Decoder::open_child(values, count, bytes, cursor)?;
                let values = values.select(&Selection::all(0..count))?;
                let decoded_bytes = if is_counted { 0 } else { values.get_array_memory_size() };
                cursor.count_heap(decoded_bytes + plain::array_handle_bytes(data_type))?;
                Self::Dictionary(values.to_data(), ints::open(rows, context, cursor)?)
            }
            _ => return Err(corrupt("its encoding does not suit its type")),
        })
    }

    /// Decodes the buffers and children of the selected rows, and adds them to `parts`.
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
                let keys = numbers::narrow(key, IntSource::Stored(keys, selection));
                parts.add_buffer(keys).add_child_data(values.clone())
            }
        })
    }
}

/// Opens the child that comes next in `cursor`.
fn child(data_type: &DataType, rows: usize, cursor: &mut Cursor) -> Result<Decoder> {
    ensure(rows <= MAX_ROWS, "a child has too many rows")?;
    Decoder::open_child(data_type, rows, cursor.length_prefixed()?, cursor)
}

/// The selection of exactly the rows in `runs`, which must ascend.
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
