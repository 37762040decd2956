//! Arrow's own buffers, for any type, written and read without a copy.
//!
//! ```text
//! array:    count     rows
//!           count     Arrow's offset into the buffers
//!           count     nulls; unless zero, the bit at which the bitmap starts (count) and its buffer
//!           count     buffers, and then each buffer
//!           array     for each child that the type has
//! buffer:   count     bytes
//!           padding   to a multiple of 64, or of 16 if the buffer is under 4 KiB
//!           bytes
//! ```

use crate::arrow::buffer::{BooleanBuffer, Buffer, MutableBuffer};
use crate::arrow::data::ArrayData;
use crate::arrow::schema::DataType;
use crate::column::piece::{Encoding, Piece};
use crate::column::unchecked;
use crate::column::wire::{Cursor, corrupt, put_count};
use crate::error::Result;

/// The alignment of a piece, and of the large buffers in it.
pub const ALIGNMENT: usize = 64;

/// More than the heap behind one array's or one buffer's handle, header and padding.
const HANDLE_BYTES: usize = 512;

/// A cache line where it could help a scan; otherwise only what the widest value needs.
fn alignment(len: usize) -> usize {
    if len < 4096 { 16 } else { ALIGNMENT }
}

/// The types of an array's children, in Arrow's order.
fn child_type(data_type: &DataType, index: usize) -> Option<&DataType> {
    let field = match data_type {
        DataType::List(item)
        | DataType::LargeList(item)
        | DataType::ListView(item)
        | DataType::LargeListView(item)
        | DataType::FixedSizeList(item, _)
        | DataType::Map(item, _) => (index == 0).then_some(item),
        DataType::Struct(fields) => fields.get(index),
        DataType::Union(fields, _) => fields.iter().nth(index).map(|(_, field)| field),
        DataType::RunEndEncoded(ends, values) => [ends, values].get(index).copied(),
        DataType::Dictionary(_, values) => return (index == 0).then_some(values),
        _ => None,
    };
    field.map(|field| field.data_type())
}

fn child_types(data_type: &DataType) -> impl Iterator<Item = &DataType> {
    (0..).map_while(move |index| child_type(data_type, index))
}

/// An upper bound on the heap used to get `data` from its array and [`write`] it.
pub fn scratch_bound(data: &ArrayData) -> usize {
    let children: usize = data.child_data().iter().map(scratch_bound).sum();
    HANDLE_BYTES * (2 + data.buffers().len()) + children
}

/// An upper bound on the heap behind a staged array of this type once it is [`read`].
pub fn handle_bytes(data_type: &DataType) -> usize {
    2 * HANDLE_BYTES + child_types(data_type).map(handle_bytes).sum::<usize>()
}

pub fn write(data: &ArrayData) -> Piece {
    let mut piece = Piece::new(Encoding::Plain, ALIGNMENT - 1);
    write_array(data, &mut piece);
    piece
}

fn write_array(data: &ArrayData, piece: &mut Piece) {
    for count in [data.len(), data.offset(), data.null_count()] {
        put_count(piece.out(), count);
    }
    if let Some(nulls) = data.nulls().filter(|nulls| nulls.null_count() > 0) {
        put_count(piece.out(), nulls.offset());
        write_buffer(nulls.buffer(), piece);
    }
    put_count(piece.out(), data.buffers().len());
    for buffer in data.buffers() {
        write_buffer(buffer, piece);
    }
    for child in data.child_data() {
        write_array(child, piece);
    }
}

fn write_buffer(buffer: &Buffer, piece: &mut Piece) {
    put_count(piece.out(), buffer.len());
    let padding = piece.len().next_multiple_of(alignment(buffer.len())) - piece.len();
    piece.out().extend_from_slice(&[0; ALIGNMENT][..padding]);
    piece.share(buffer);
}

pub fn read(data_type: &DataType, cursor: &mut Cursor) -> Result<ArrayData> {
    let (rows, offset, null_count) = (cursor.count()?, cursor.count()?, cursor.count()?);
    let mut parts = ArrayData::builder(data_type.clone()).len(rows).offset(offset);
    if null_count > 0 {
        let (bit, bitmap) = (cursor.count()?, read_buffer(cursor)?);
        if null_count > rows || bit.saturating_add(rows).div_ceil(8) > bitmap.len() {
            return Err(corrupt("its nulls do not match its rows"));
        }
        let valid = BooleanBuffer::new(bitmap, bit, rows);
        parts = parts.nulls(Some(unchecked::counted_nulls(valid, null_count)));
    }
    for _ in 0..cursor.count()? {
        parts = parts.add_buffer(read_buffer(cursor)?);
    }
    for child in child_types(data_type) {
        parts = parts.add_child_data(read(child, cursor)?);
    }
    Ok(unchecked::assemble(parts))
}

fn read_buffer(cursor: &mut Cursor) -> Result<Buffer> {
    let len = cursor.count()?;
    cursor.align(alignment(len))?;
    if len == 0 {
        // An empty `Bytes` promises no alignment, and Arrow checks it even then.
        return Ok(MutableBuffer::new(0).into());
    }
    cursor.bytes(len).map(Buffer::from)
}
