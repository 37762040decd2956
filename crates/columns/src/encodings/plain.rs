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

use arrow_buffer::{BooleanBuffer, Buffer, MutableBuffer, NullBuffer};
use arrow_data::{ArrayData, ArrayDataBuilder, BufferSpec, ByteView, MAX_INLINE_VIEW_LEN, layout};
use arrow_schema::{DataType, UnionMode};

use crate::encodings::Encoding;
use crate::error::Result;
use crate::format::{EncodedColumn, ValueKind};
use crate::unchecked;
use crate::wire::{Cursor, corrupt, ensure, put_count};

/// The alignment of a piece, and of the large buffers in it.
pub const ALIGNMENT: usize = 64;

/// The most rows in an array from outside. Some types store nothing for a row.
const MAX_ROWS: usize = u32::MAX as usize;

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

pub fn child_types(data_type: &DataType) -> impl Iterator<Item = &DataType> {
    (0..).map_while(move |index| child_type(data_type, index))
}

/// An upper bound on the heap used to get `data` from its array and [`write`] it.
pub fn scratch_bound(data: &ArrayData) -> usize {
    let children: usize = data.child_data().iter().map(scratch_bound).sum();
    HANDLE_BYTES * (2 + data.buffers().len()) + children
}

/// An upper bound on the heap behind a staged array of this type once it is [`read`].
pub fn array_handle_bytes(data_type: &DataType) -> usize {
    2 * HANDLE_BYTES + child_types(data_type).map(array_handle_bytes).sum::<usize>()
}

/// Headers, and the buffers that go between them.
struct PlainWriter {
    own: Vec<u8>,
    shared: Vec<(usize, Buffer)>,
    shared_len: usize,
}

pub fn write(data: &ArrayData) -> EncodedColumn {
    let mut writer =
        PlainWriter { own: vec![ValueKind::Plain as u8], shared: Vec::new(), shared_len: 0 };
    writer.array(data);
    EncodedColumn { shared: writer.shared, ..EncodedColumn::new(Encoding::Plain, writer.own) }
}

impl PlainWriter {
    fn array(&mut self, data: &ArrayData) {
        for count in [data.len(), data.offset(), data.null_count()] {
            put_count(&mut self.own, count);
        }
        if let Some(nulls) = data.nulls().filter(|nulls| nulls.null_count() > 0) {
            put_count(&mut self.own, nulls.offset());
            self.buffer(nulls.buffer());
        }
        put_count(&mut self.own, data.buffers().len());
        data.buffers().iter().for_each(|buffer| self.buffer(buffer));
        data.child_data().iter().for_each(|child| self.array(child));
    }

    fn buffer(&mut self, buffer: &Buffer) {
        put_count(&mut self.own, buffer.len());
        let start = (self.own.len() + self.shared_len).next_multiple_of(alignment(buffer.len()));
        self.own.resize(start - self.shared_len, 0);
        self.shared.push((self.own.len(), buffer.clone()));
        self.shared_len += buffer.len();
    }
}

/// One array as it is stored, with its children already built.
struct Parsed<'a> {
    data_type: &'a DataType,
    rows: usize,
    offset: usize,
    /// The bitmap, and the stored count of nulls.
    nulls: Option<(BooleanBuffer, usize)>,
    buffers: Vec<Buffer>,
    children: Vec<ArrayData>,
}

impl Parsed<'_> {
    fn into_parts(self, nulls: Option<NullBuffer>) -> ArrayDataBuilder {
        let parts = ArrayData::builder(self.data_type.clone()).len(self.rows).offset(self.offset);
        parts.nulls(nulls).buffers(self.buffers).child_data(self.children)
    }
}

/// Reads what follows the first byte of a plain piece, which must be aligned.
pub fn read(data_type: &DataType, rows: usize, cursor: &mut Cursor) -> Result<ArrayData> {
    let data = read_array(data_type, cursor)?;
    ensure(data.len() == rows, "it has the wrong number of rows").map(|()| data)
}

fn read_array(data_type: &DataType, cursor: &mut Cursor) -> Result<ArrayData> {
    let (rows, offset, null_count) = (cursor.count()?, cursor.count()?, cursor.count()?);
    let mut nulls = None;
    if null_count > 0 {
        let (bit, bitmap) = (cursor.count()?, read_buffer(cursor)?);
        if null_count > rows || bit.saturating_add(rows).div_ceil(8) > bitmap.len() {
            return Err(corrupt("its nulls do not match its rows"));
        }
        nulls = Some((BooleanBuffer::new(bitmap, bit, rows), null_count));
    }
    let buffers = (0..cursor.count()?).map(|_| read_buffer(cursor)).collect::<Result<_>>()?;
    let children = child_types(data_type).map(|child| read_array(child, cursor));
    let children = children.collect::<Result<_>>()?;
    let build = if cursor.is_validating() { checked } else { trusted };
    build(Parsed { data_type, rows, offset, nulls, buffers, children })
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

/// Builds an array of a piece that is known to be valid (S7).
fn trusted(mut stored: Parsed) -> Result<ArrayData> {
    let nulls = stored.nulls.take().map(|(valid, count)| unchecked::counted_nulls(valid, count));
    Ok(unchecked::assemble(stored.into_parts(nulls)))
}

/// Builds an array if it is valid.
fn checked(mut stored: Parsed) -> Result<ArrayData> {
    check_shape(&stored)?;
    let nulls = stored.nulls.take().map(|(valid, count)| (NullBuffer::new(valid), count));
    let counted = nulls.as_ref().is_none_or(|(nulls, count)| nulls.null_count() == *count);
    ensure(counted, "its count of nulls does not match its bitmap")?;
    let data_type = stored.data_type;
    let parts = stored.into_parts(nulls.map(|(nulls, _)| nulls));
    let build = |parts: ArrayDataBuilder| parts.build().map_err(|why| corrupt(&why.to_string()));
    if data_type != &DataType::Utf8View {
        return build(parts);
    }
    // Arrow would read a shared string once for each view of it, which takes quadratic time.
    let binary = build(parts.data_type(DataType::BinaryView))?;
    ensure(views_are_text(&binary), "its text is not UTF-8")?;
    Ok(unchecked::assemble(binary.into_builder().data_type(DataType::Utf8View)))
}

/// Refuses what Arrow's validation panics on, or lets through for `make_array` to panic on.
fn check_shape(stored: &Parsed) -> Result<()> {
    use DataType::*;
    let &Parsed { data_type, rows, offset, .. } = stored;
    ensure(rows.max(offset) <= MAX_ROWS, "an array has too many rows")?;
    let may_have_offset = matches!(data_type, Boolean | RunEndEncoded(..));
    ensure(offset == 0 || may_have_offset, "an array has an offset that its type does not allow")?;
    for (buffer, spec) in stored.buffers.iter().zip(layout(data_type).buffers) {
        if let BufferSpec::FixedWidth { byte_width, .. } = spec {
            ensure(buffer.len().is_multiple_of(byte_width), "a buffer ends within a value")?;
        }
    }
    let fits = |child: &ArrayData| match data_type {
        Struct(_) | Union(_, UnionMode::Sparse) => child.len() == rows,
        FixedSizeList(_, size) => rows.checked_mul(*size as usize) == Some(child.len()),
        ListView(item) | LargeListView(item) => item.is_nullable() || child.null_count() == 0,
        _ => true,
    };
    ensure(stored.children.iter().all(fits), "a child does not match its parent")
}

/// Whether the buffers of valid binary views are UTF-8, and no view splits a character.
fn views_are_text(binary: &ArrayData) -> bool {
    let texts = binary.buffers()[1..].iter().map(|buffer| str::from_utf8(buffer));
    let Ok(texts) = texts.collect::<Result<Vec<_>, _>>() else { return false };
    binary.buffer::<u128>(0)[..binary.len()].iter().all(|&view| {
        let ByteView { length, buffer_index, offset, .. } = view.into();
        if length <= MAX_INLINE_VIEW_LEN {
            let inline = &view.to_le_bytes()[4..];
            return inline.is_ascii() || str::from_utf8(inline).is_ok();
        }
        let start = offset as usize;
        texts[buffer_index as usize].get(start..start + length as usize).is_some()
    })
}
