//! Reads a large Arrow IPC record batch a *window* at a time: a range of rows that fits in memory.
//!
//! Some writers put a whole table in one batch, and Arrow's decoder would load all of it. So:
//!
//! 1. [`WindowReader::new`] matches the buffers that the batch's header lists to the schema's
//!    fields. That gives a tree of [`StoredArray`]s, which say where in the file each array is.
//! 2. [`WindowReader::next`] reads, from each buffer, only the part that the window's rows use. It
//!    rebases offsets and views to those parts, and validates the arrays in full, as Arrow's own
//!    decoder would.
//! 3. Rows differ in size, so a window's size is not known until it is read. Every read is counted
//!    against a limit. A window that goes over it is abandoned, and tried again with half the rows.

use std::{cell::Cell, collections::HashMap, error, fmt, fs::File, ops::Range};

use anyhow::{Context, Result, ensure};
use arrow_array::{RecordBatch, RecordBatchOptions, make_array, new_empty_array};
use arrow_buffer::{ArrowNativeType, BooleanBuffer, Buffer, MutableBuffer, NullBuffer};
use arrow_data::{ArrayData, ByteView, MAX_INLINE_VIEW_LEN};
use arrow_ipc::FieldNode;
use arrow_schema::{DataType, Field, FieldRef, Schema, SchemaRef};

use super::{
    BATCH_BYTES, Dictionaries, MAX_WHOLE_BYTES,
    body::{UncompressedBuffers, read_aligned},
};

// The positions in `StoredArray::buffers`, which are those of Arrow's columnar format.
/// The validity bitmap.
const VALIDITY: usize = 0;
/// The buffer with an item for each row: values, dictionary keys, offsets or views.
const VALUES: usize = 1;
/// The bytes of strings. A view array may have any number of such buffers, from here on.
const STRINGS: usize = 2;

/// Reads one large record batch as a series of small ones.
pub struct WindowReader {
    source: LimitedFile,
    schema: SchemaRef,
    columns: Vec<StoredArray>,
    unread_rows: Range<usize>,
    /// How many rows would make a window of [`BATCH_BYTES`], if all were of average size.
    average_window_rows: usize,
    /// How many rows to try next. This halves when a window proves too large, and doubles after
    /// each success until it is back at `average_window_rows`.
    next_window_rows: usize,
}

impl WindowReader {
    /// Returns whether batches of this schema can be read in windows.
    ///
    /// That needs consecutive rows to use consecutive parts of every buffer, which is not so for
    /// list views, run-end encoding and unions. Nor is it for string views, but
    /// [`StoredArray::views`] gathers their strings.
    pub fn can_read(schema: &Schema) -> bool {
        fn can_read(field: &FieldRef) -> bool {
            use DataType::{LargeListView, ListView, RunEndEncoded, Union};
            let data_type = field.data_type();
            !matches!(data_type, ListView(_) | LargeListView(_) | RunEndEncoded(..) | Union(..))
                && children(data_type).iter().all(can_read)
        }
        schema.fields().iter().all(can_read)
    }

    /// Matches the buffers of `batch` to the columns of `schema`.
    pub fn new(
        uncompressed: UncompressedBuffers,
        batch: arrow_ipc::RecordBatch,
        schema: &SchemaRef,
        dictionaries: &Dictionaries,
    ) -> Result<Self> {
        let rows = usize::try_from(batch.length())?;
        let bytes: u64 = uncompressed.buffers.iter().map(|buffer| buffer.end - buffer.start).sum();
        let average_window_rows =
            (rows as u64 / bytes.div_ceil(BATCH_BYTES).max(1)).max(1) as usize;

        let mut header_cursor = HeaderCursor {
            file: &uncompressed.file,
            nodes: &mut batch.nodes().into_iter().flatten(),
            buffers: &mut uncompressed.buffers.into_iter(),
            view_buffer_counts: &mut batch.variadicBufferCounts().into_iter().flatten(),
            dictionaries,
            shareable_bytes: MAX_WHOLE_BYTES,
        };
        let columns = header_cursor.columns(schema.fields())?;
        ensure!(columns.iter().all(|column| column.rows == rows), "its columns differ in length");

        let source = LimitedFile { file: uncompressed.file, bytes_left: Cell::new(0) };
        Ok(Self {
            source,
            schema: schema.clone(),
            columns,
            unread_rows: 0..rows,
            average_window_rows,
            next_window_rows: average_window_rows,
        })
    }

    /// Returns the next window, or `None` after the last.
    ///
    /// It reads at most [`MAX_WHOLE_BYTES`] from the file, unless a single row is larger.
    pub fn next(&mut self) -> Result<Option<RecordBatch>> {
        while !self.unread_rows.is_empty() {
            let count = self.next_window_rows.min(self.unread_rows.len());
            // A single row cannot be split any further, so it has no limit.
            self.source.bytes_left.set(if count == 1 { u64::MAX } else { MAX_WHOLE_BYTES });
            match self.read(self.unread_rows.start..self.unread_rows.start + count) {
                Err(error) if count > 1 && error.is::<WindowTooLarge>() => {
                    self.next_window_rows = count / 2
                }
                outcome => {
                    self.unread_rows.start += count;
                    self.next_window_rows = self.average_window_rows.min(count * 2);
                    return outcome.map(Some);
                }
            }
        }
        Ok(None)
    }

    fn read(&self, rows: Range<usize>) -> Result<RecordBatch> {
        let arrays =
            self.columns.iter().map(|column| column.read(&self.source, &rows).map(make_array));
        let options = RecordBatchOptions::new().with_row_count(Some(rows.len()));
        Ok(RecordBatch::try_new_with_options(
            self.schema.clone(),
            arrays.collect::<Result<_>>()?,
            &options,
        )?)
    }
}

/// Returns the child fields of a type that [`WindowReader::can_read`] accepts.
fn children(data_type: &DataType) -> &[FieldRef] {
    use DataType::{FixedSizeList, LargeList, List, Map, Struct};
    match data_type {
        List(item) | LargeList(item) | FixedSizeList(item, _) | Map(item, _) => {
            std::slice::from_ref(item)
        }
        Struct(fields) => fields,
        _ => &[],
    }
}

/// A position in the three lists of a batch's header.
///
/// The header gives each array a node with its length, its buffers, and, for a view type, its count
/// of string buffers. All are in the depth-first order of the schema's fields, so a walk over the
/// schema takes them from the front.
struct HeaderCursor<'a, 'header> {
    file: &'a File,
    nodes: &'a mut dyn Iterator<Item = &'header FieldNode>,
    buffers: &'a mut dyn Iterator<Item = Range<u64>>,
    view_buffer_counts: &'a mut dyn Iterator<Item = i64>,
    dictionaries: &'a Dictionaries,
    /// How many more bytes, over all columns, may be loaded as [`StoredArray::shared_strings`].
    shareable_bytes: u64,
}

impl HeaderCursor<'_, '_> {
    fn columns(&mut self, fields: &[FieldRef]) -> Result<Vec<StoredArray>> {
        fields.iter().map(|field| self.column(field)).collect()
    }

    /// Takes the entries of `field` and of its children from the lists.
    fn column(&mut self, field: &Field) -> Result<StoredArray> {
        use DataType::*;
        const TOO_FEW: &str = "it has fewer parts than its schema needs";
        let data_type = field.data_type();
        let node = self.nodes.next().context(TOO_FEW)?;
        let is_view = matches!(data_type, Utf8View | BinaryView);
        // Every type but `Null` starts with a validity bitmap. Strings then have offsets and bytes,
        // views have the views and any number of string buffers, and the other types that have a
        // buffer of their own have one: values, keys or offsets.
        let count = match data_type {
            Null => 0,
            Struct(_) | FixedSizeList(..) => 1,
            Utf8 | LargeUtf8 | Binary | LargeBinary => 3,
            _ if is_view => 2 + usize::try_from(self.view_buffer_counts.next().context(TOO_FEW)?)?,
            _ => 2,
        };
        let buffers: Vec<_> = self.buffers.take(count).collect();
        ensure!(buffers.len() == count, TOO_FEW);

        #[expect(deprecated, reason = "the only link from a field to its dictionary messages")]
        let dictionary = field.dict_id().and_then(|id| self.dictionaries.get(&id));
        Ok(StoredArray {
            data_type: data_type.clone(),
            rows: usize::try_from(node.length())?,
            has_nulls: node.null_count() > 0 && *data_type != Null,
            dictionary: dictionary.map(|values| values.to_data()),
            shared_strings: if is_view {
                self.load_shared_strings(&buffers[STRINGS..])?
            } else {
                None
            },
            children: self.columns(children(data_type))?,
            buffers,
        })
    }

    /// Loads the string buffers of a view array whole, or returns `None` if they are too large.
    fn load_shared_strings(&mut self, buffers: &[Range<u64>]) -> Result<Option<Vec<Buffer>>> {
        let bytes = buffers.iter().map(|buffer| buffer.end - buffer.start).sum();
        let Some(left) = self.shareable_bytes.checked_sub(bytes) else { return Ok(None) };
        self.shareable_bytes = left;
        buffers
            .iter()
            .map(|buffer| Ok(Some(read_aligned(self.file, buffer.clone())?.into())))
            .collect()
    }
}

/// One array of the batch, still in the file.
struct StoredArray {
    data_type: DataType,
    rows: usize,
    has_nulls: bool,
    /// The validity bitmap, then the type's own buffers.
    buffers: Vec<Range<u64>>,
    children: Vec<StoredArray>,
    /// The values of a dictionary array. They are already in memory, and every window shares them.
    dictionary: Option<ArrayData>,
    /// The string buffers of a view array, if they are small enough to keep in memory. Every window
    /// then shares them, and its views need no rewriting.
    shared_strings: Option<Vec<Buffer>>,
}

impl StoredArray {
    /// Reads `rows` of this array, and the parts of its children that they use.
    fn read(&self, source: &LimitedFile, rows: &Range<usize>) -> Result<ArrayData> {
        use DataType::*;
        ensure!(rows.end <= self.rows, "an offset points past the end of an array");
        let nulls =
            self.has_nulls.then(|| source.bits(&self.buffers[VALIDITY], rows)).transpose()?;
        let nulls = nulls.map(NullBuffer::new);
        let fixed = |width: Option<usize>| -> Result<Buffer> {
            let width = width.context("a type has no width")?;
            Ok(source.items(&self.buffers[VALUES], rows, width)?.into())
        };

        // A struct's children have the same rows as it does. A list's are set below.
        let mut child_rows = rows.clone();
        let buffers = match &self.data_type {
            Null | Struct(_) => vec![],
            Boolean => vec![source.bits(&self.buffers[VALUES], rows)?.sliced()],
            FixedSizeBinary(width) => vec![fixed(usize::try_from(*width).ok())?],
            Dictionary(key, _) => vec![fixed(key.primitive_width())?],
            FixedSizeList(_, size) => {
                child_rows = scale(rows, usize::try_from(*size)?)?;
                vec![]
            }
            List(_) | Map(..) | LargeList(_) => {
                let offsets;
                (offsets, child_rows) = self.offsets(source, rows)?;
                vec![offsets]
            }
            Utf8 | Binary | LargeUtf8 | LargeBinary => {
                let (offsets, bytes) = self.offsets(source, rows)?;
                vec![offsets, source.items(&self.buffers[STRINGS], &bytes, 1)?.into()]
            }
            Utf8View | BinaryView => self.views(source, rows, nulls.as_ref())?,
            primitive => vec![fixed(primitive.primitive_width())?],
        };
        let children = match (&self.data_type, &self.dictionary) {
            (_, Some(values)) => vec![values.clone()],
            // A column of nulls may come before its dictionary.
            (Dictionary(_, values), None) => vec![new_empty_array(values).to_data()],
            _ => self
                .children
                .iter()
                .map(|child| child.read(source, &child_rows))
                .collect::<Result<_>>()?,
        };
        let array = ArrayData::builder(self.data_type.clone()).len(rows.len()).nulls(nulls);
        Ok(array.buffers(buffers).child_data(children).align_buffers(true).build()?)
    }

    /// Reads the offsets of `rows`, rebased to start at zero. Also returns the range of bytes or of
    /// child rows that they covered.
    fn offsets(&self, source: &LimitedFile, rows: &Range<usize>) -> Result<(Buffer, Range<usize>)> {
        use DataType::{LargeBinary, LargeList, LargeUtf8};
        match self.data_type {
            LargeUtf8 | LargeBinary | LargeList(_) => {
                source.offsets::<i64>(&self.buffers[VALUES], rows)
            }
            _ => source.offsets::<i32>(&self.buffers[VALUES], rows),
        }
    }

    /// Returns the views of `rows`, followed by buffers with the strings that they point to.
    ///
    /// Views may point anywhere in the string buffers. Unless those are in memory, the strings of
    /// these rows are gathered into one new buffer, and the views are rewritten to point there.
    fn views(
        &self,
        source: &LimitedFile,
        rows: &Range<usize>,
        nulls: Option<&NullBuffer>,
    ) -> Result<Vec<Buffer>> {
        let mut views = source.items(&self.buffers[VALUES], rows, size_of::<u128>())?;
        if let Some(shared_strings) = &self.shared_strings {
            return Ok([&[views.into()], &shared_strings[..]].concat());
        }

        // Strings that follow one another in the file make one run, and each run takes one read.
        let mut runs: Vec<(u32, Range<usize>)> = Vec::new();
        // Equal views share one string, which is gathered only once.
        let mut new_offsets = HashMap::new();
        let mut gathered = 0;
        for (row, raw) in views.typed_data_mut::<u128>().iter_mut().enumerate() {
            let view = ByteView::from(*raw);
            if nulls.is_some_and(|nulls| nulls.is_null(row)) {
                // A null row's view may be garbage, so it is made empty and not followed.
                *raw = 0;
            } else if view.length > MAX_INLINE_VIEW_LEN {
                let bytes = view.offset as usize..view.offset as usize + view.length as usize;
                let offset = *new_offsets.entry(*raw).or_insert_with(|| {
                    match runs.last_mut() {
                        Some((index, run))
                            if (*index, run.end) == (view.buffer_index, bytes.start) =>
                        {
                            run.end = bytes.end
                        }
                        _ => runs.push((view.buffer_index, bytes.clone())),
                    }
                    gathered += bytes.len();
                    gathered - bytes.len()
                });
                let offset = u32::try_from(offset).map_err(|_| WindowTooLarge)?;
                *raw = view.with_buffer_index(0).with_offset(offset).as_u128();
            }
        }

        let mut strings = Vec::new();
        for (index, run) in runs {
            let buffer =
                self.buffers[STRINGS..].get(index as usize).context("a view has no buffer")?;
            strings.extend_from_slice(&source.items(buffer, &run, 1)?);
        }
        Ok(vec![views.into(), strings.into()])
    }
}

/// The file that has the buffers, with a limit on how much the current window may read from it.
struct LimitedFile {
    file: File,
    bytes_left: Cell<u64>,
}

impl LimitedFile {
    /// Reads a range of items, each `width` bytes long, from `buffer`.
    ///
    /// Fails with [`WindowTooLarge`], before allocating, if that is more than the window has left.
    fn items(
        &self,
        buffer: &Range<u64>,
        items: &Range<usize>,
        width: usize,
    ) -> Result<MutableBuffer> {
        let bytes = scale(items, width)?;
        ensure!(
            bytes.end as u64 <= buffer.end - buffer.start,
            "a buffer is too short for its rows"
        );
        let left = self.bytes_left.get().checked_sub(bytes.len() as u64).ok_or(WindowTooLarge)?;
        self.bytes_left.set(left);
        read_aligned(&self.file, buffer.start + bytes.start as u64..buffer.start + bytes.end as u64)
    }

    /// Reads the bits for `rows` from the bitmap in `buffer`.
    fn bits(&self, buffer: &Range<u64>, rows: &Range<usize>) -> Result<BooleanBuffer> {
        let bytes = self.items(buffer, &(rows.start / 8..rows.end.div_ceil(8)), 1)?;
        Ok(BooleanBuffer::new(bytes.into(), rows.start % 8, rows.len()))
    }

    /// Does the work of [`StoredArray::offsets`], for offsets of type `O`.
    fn offsets<O: ArrowNativeType>(
        &self,
        buffer: &Range<u64>,
        rows: &Range<usize>,
    ) -> Result<(Buffer, Range<usize>)> {
        const DISORDER: &str = "an array's offsets are out of order";
        // An empty array need not store its one offset.
        if rows.is_empty() {
            return Ok((Buffer::from_vec(vec![O::default()]), 0..0));
        }
        let mut bytes = self.items(buffer, &(rows.start..rows.end + 1), size_of::<O>())?;
        let offsets = bytes.typed_data_mut::<O>();
        let first = offsets[0].to_usize().context(DISORDER)?;
        for offset in offsets.iter_mut() {
            let moved = offset.to_usize().and_then(|offset| offset.checked_sub(first));
            *offset = O::usize_as(moved.context(DISORDER)?);
        }
        let covered = first..first + offsets[rows.len()].as_usize();
        Ok((bytes.into(), covered))
    }
}

/// Multiplies both ends of `range` by `factor`, and fails if that overflows.
fn scale(range: &Range<usize>, factor: usize) -> Result<Range<usize>> {
    let end = range.end.checked_mul(factor).context("an array's length is impossible")?;
    Ok(range.start * factor..end)
}

/// The error that tells [`WindowReader::next`] to try again with fewer rows.
#[derive(Debug)]
struct WindowTooLarge;

impl fmt::Display for WindowTooLarge {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a row is too large")
    }
}

impl error::Error for WindowTooLarge {}
