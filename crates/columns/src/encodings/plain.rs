//! The plain encoding: Arrow's own buffers, written and read without a copy.
//!
//! It holds any type. It is used for every column of a plain table, and in a compact table for a
//! column that has no other encoding or would not shrink enough.
//!
//! ```text
//! array:    count     rows
//!           count     Arrow's offset into the buffers
//!           count     nulls; unless 0, the bit at which the bitmap starts (count) and its buffer
//!           count     buffers, and then each buffer
//!           array     for each child that the type has
//! buffer:   count     bytes
//!           padding   to a multiple of 64, or of 16 if the buffer is under 4 KiB
//!           bytes
//! ```
//!
//! [`write()`] produces only the headers and the padding, and refers to the array's buffers for the
//! rest. [`read`] builds an array whose buffers are slices of the stored bytes, so the array keeps
//! those alive. A filter runs on that array as on any other.
//!
//! Arrow's validation reads every offset and every string, so it runs only when a column from
//! outside the process is being validated. Any other read trusts the bytes (S7 in `SAFETY.md`).

use arrow_buffer::{BooleanBuffer, Buffer, MutableBuffer, NullBuffer};
use arrow_data::{ArrayData, ArrayDataBuilder, BufferSpec, ByteView, MAX_INLINE_VIEW_LEN, layout};
use arrow_schema::{DataType, UnionMode};

use crate::encodings::Encoding;
use crate::error::Result;
use crate::format::{EncodedColumn, ValueKind};
use crate::unchecked;
use crate::wire::{Cursor, corrupt, ensure, put_count};

/// The alignment in bytes that a plain column must have in memory when it is read.
///
/// It is a cache line, and the column's large buffers are padded to start on one.
pub const ALIGNMENT: usize = 64;

/// The alignment of a small buffer, which is all that the widest value needs.
const SMALL_ALIGNMENT: usize = 16;

/// A buffer shorter than this is small: aligning it to a cache line would not speed up a scan.
const LARGE_BUFFER_BYTES: usize = 4096;

/// The most rows in an array from outside. Some types store nothing for a row, so the size of the
/// column does not bound their number.
const MAX_ROWS: usize = u32::MAX as usize;

/// An upper bound on the heap for one array or one buffer apart from its data: Arrow's handle, and
/// our header and padding.
const HANDLE_BYTES: usize = 512;

/// Returns the alignment of a buffer of `len` bytes. This is part of the format.
fn buffer_alignment(len: usize) -> usize {
    if len < LARGE_BUFFER_BYTES { SMALL_ALIGNMENT } else { ALIGNMENT }
}

/// Returns the type of an array's child at `index`, in Arrow's order, or `None` past the last.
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

/// Returns the types of an array's children, in Arrow's order. A dictionary's values are its child.
pub fn child_types(data_type: &DataType) -> impl Iterator<Item = &DataType> {
    (0..).map_while(move |index| child_type(data_type, index))
}

/// Returns an upper bound on the heap used to get `data` from its array and [`write()`] it.
pub fn scratch_bound(data: &ArrayData) -> usize {
    let children: usize = data.child_data().iter().map(scratch_bound).sum();
    HANDLE_BYTES * (2 + data.buffers().len()) + children
}

/// Returns an upper bound on the heap that an array of this type takes when it is read from a plain
/// column. That is only Arrow's handles, since the data stays in the column's bytes.
pub fn array_handle_bytes(data_type: &DataType) -> usize {
    2 * HANDLE_BYTES + child_types(data_type).map(array_handle_bytes).sum::<usize>()
}

/// Lays out a plain column without copying the array's buffers.
struct PlainWriter {
    /// Every byte of the column other than Arrow's buffers: the counts and the padding.
    headers: Vec<u8>,
    /// Arrow's buffers, each with the position in `headers` where it belongs.
    buffers: Vec<(usize, Buffer)>,
    /// The total length of `buffers`.
    buffer_bytes: usize,
}

/// Returns `data` as a plain column, which holds references to its buffers.
pub fn write(data: &ArrayData) -> EncodedColumn {
    let mut writer =
        PlainWriter { headers: vec![ValueKind::Plain as u8], buffers: Vec::new(), buffer_bytes: 0 };
    writer.write_array(data);
    EncodedColumn { shared: writer.buffers, ..EncodedColumn::new(Encoding::Plain, writer.headers) }
}

impl PlainWriter {
    fn write_array(&mut self, data: &ArrayData) {
        for count in [data.len(), data.offset(), data.null_count()] {
            put_count(&mut self.headers, count);
        }
        if let Some(nulls) = data.nulls().filter(|nulls| nulls.null_count() > 0) {
            put_count(&mut self.headers, nulls.offset());
            self.write_buffer(nulls.buffer());
        }
        put_count(&mut self.headers, data.buffers().len());
        data.buffers().iter().for_each(|buffer| self.write_buffer(buffer));
        data.child_data().iter().for_each(|child| self.write_array(child));
    }

    fn write_buffer(&mut self, buffer: &Buffer) {
        put_count(&mut self.headers, buffer.len());
        // Padding is counted from the column's start, so it includes the buffers before this one.
        let start = (self.headers.len() + self.buffer_bytes)
            .next_multiple_of(buffer_alignment(buffer.len()));
        self.headers.resize(start - self.buffer_bytes, 0);
        self.buffers.push((self.headers.len(), buffer.clone()));
        self.buffer_bytes += buffer.len();
    }
}

/// The fields of one stored array, with its children already built.
struct ParsedArray<'a> {
    data_type: &'a DataType,
    rows: usize,
    offset: usize,
    /// The bitmap, and the stored count of nulls.
    nulls: Option<(BooleanBuffer, usize)>,
    buffers: Vec<Buffer>,
    children: Vec<ArrayData>,
}

impl ParsedArray<'_> {
    fn into_builder(self, nulls: Option<NullBuffer>) -> ArrayDataBuilder {
        let builder = ArrayData::builder(self.data_type.clone()).len(self.rows).offset(self.offset);
        builder.nulls(nulls).buffers(self.buffers).child_data(self.children)
    }
}

/// Reads a plain column of `rows` rows, from after its first byte. The column must be aligned to
/// [`ALIGNMENT`].
pub fn read(data_type: &DataType, rows: usize, cursor: &mut Cursor) -> Result<ArrayData> {
    let data = read_array(data_type, cursor)?;
    ensure(data.len() == rows, "it has the wrong number of rows").map(|()| data)
}

fn read_array(data_type: &DataType, cursor: &mut Cursor) -> Result<ArrayData> {
    let rows = cursor.count()?;
    let offset = cursor.count()?;
    let null_count = cursor.count()?;
    let mut nulls = None;
    if null_count > 0 {
        let bit = cursor.count()?;
        let bitmap = read_buffer(cursor)?;
        if null_count > rows || bit.saturating_add(rows).div_ceil(8) > bitmap.len() {
            return Err(corrupt("its nulls do not match its rows"));
        }
        nulls = Some((BooleanBuffer::new(bitmap, bit, rows), null_count));
    }
    let buffers = (0..cursor.count()?).map(|_| read_buffer(cursor)).collect::<Result<_>>()?;
    let children = child_types(data_type).map(|child| read_array(child, cursor));
    let children = children.collect::<Result<_>>()?;
    let build = if cursor.is_validating() { build_validated } else { build_trusted };
    build(ParsedArray { data_type, rows, offset, nulls, buffers, children })
}

fn read_buffer(cursor: &mut Cursor) -> Result<Buffer> {
    let len = cursor.count()?;
    cursor.align(buffer_alignment(len))?;
    if len == 0 {
        // An empty `Bytes` promises no alignment, and Arrow checks it even then.
        return Ok(MutableBuffer::new(0).into());
    }
    cursor.bytes(len).map(Buffer::from)
}

/// Builds an array with no validation, from a column that is known to be valid (S7).
fn build_trusted(mut stored: ParsedArray) -> Result<ArrayData> {
    let nulls = stored.nulls.take().map(|(valid, count)| unchecked::counted_nulls(valid, count));
    Ok(unchecked::assemble(stored.into_builder(nulls)))
}

/// Builds an array, and fails unless it is valid Arrow.
fn build_validated(mut stored: ParsedArray) -> Result<ArrayData> {
    check_shape(&stored)?;
    let nulls = stored.nulls.take().map(|(valid, count)| (NullBuffer::new(valid), count));
    let counted = nulls.as_ref().is_none_or(|(nulls, count)| nulls.null_count() == *count);
    ensure(counted, "its count of nulls does not match its bitmap")?;
    let data_type = stored.data_type;
    let builder = stored.into_builder(nulls.map(|(nulls, _)| nulls));
    let build =
        |builder: ArrayDataBuilder| builder.build().map_err(|why| corrupt(&why.to_string()));
    if data_type != &DataType::Utf8View {
        return build(builder);
    }
    // Arrow would check a string's UTF-8 once for each view of it, which takes quadratic time if
    // many views share one long string. So Arrow validates the array as binary, and each buffer's
    // text is checked once here.
    let binary = build(builder.data_type(DataType::BinaryView))?;
    ensure(views_are_text(&binary), "its text is not UTF-8")?;
    Ok(unchecked::assemble(binary.into_builder().data_type(DataType::Utf8View)))
}

/// Refuses the faults that Arrow's validation would panic on, or would let through for `make_array`
/// to panic on.
fn check_shape(stored: &ParsedArray) -> Result<()> {
    use DataType::*;
    let &ParsedArray { data_type, rows, offset, .. } = stored;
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

/// Returns whether a valid array of binary views is also a valid array of string views: its data
/// buffers are UTF-8 throughout, and no view splits a character.
fn views_are_text(binary: &ArrayData) -> bool {
    let texts = binary.buffers()[1..].iter().map(|buffer| str::from_utf8(buffer));
    let Ok(texts) = texts.collect::<Result<Vec<_>, _>>() else { return false };
    binary.buffer::<u128>(0)[..binary.len()].iter().all(|&view| {
        let ByteView { length, buffer_index, offset, .. } = view.into();
        if length <= MAX_INLINE_VIEW_LEN {
            // A short string follows its 4-byte length in the view itself, padded with zeros.
            let inline = &view.to_le_bytes()[4..];
            return inline.is_ascii() || str::from_utf8(inline).is_ok();
        }
        let start = offset as usize;
        // `str::get` fails unless both ends are on character boundaries.
        texts[buffer_index as usize].get(start..start + length as usize).is_some()
    })
}
