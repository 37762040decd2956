//! Reads a large record batch a window of rows at a time.
//!
//! Each window's arrays are put together from the parts of the buffers that its rows use, and are
//! validated in full, as Arrow's own decoder would.

use std::{cell::Cell, collections::HashMap, error, fmt, fs::File, ops::Range};

use anyhow::{Context, Result, ensure};
use arrow_array::{RecordBatch, RecordBatchOptions, make_array, new_empty_array};
use arrow_buffer::{ArrowNativeType, BooleanBuffer, Buffer, MutableBuffer, NullBuffer};
use arrow_data::{ArrayData, ByteView, MAX_INLINE_VIEW_LEN};
use arrow_ipc::FieldNode;
use arrow_schema::{DataType, Field, FieldRef, Schema, SchemaRef};

use super::{
    BATCH_BYTES, Dictionaries, WHOLE_BYTES,
    body::{Unpacked, read_aligned},
};

/// The rows of one record batch that are still to be read.
pub struct Windows {
    source: Source,
    schema: SchemaRef,
    columns: Vec<Column>,
    rows: Range<usize>,
    /// The rows in a window, if all were of average size.
    usual_rows: usize,
    /// The rows to try next: halved when they prove too large, and doubled after that.
    next_rows: usize,
}

impl Windows {
    /// Whether consecutive rows use consecutive parts of every buffer, or are views.
    pub fn can_read(schema: &Schema) -> bool {
        fn can_read(field: &FieldRef) -> bool {
            use DataType::{LargeListView, ListView, RunEndEncoded, Union};
            let kind = field.data_type();
            !matches!(kind, ListView(_) | LargeListView(_) | RunEndEncoded(..) | Union(..))
                && children(kind).iter().all(can_read)
        }
        schema.fields().iter().all(can_read)
    }

    /// Matches the buffers of `batch` to the columns of `schema`.
    pub fn new(
        unpacked: Unpacked,
        batch: arrow_ipc::RecordBatch,
        schema: &SchemaRef,
        dictionaries: &Dictionaries,
    ) -> Result<Self> {
        let rows = usize::try_from(batch.length())?;
        let bytes: u64 = unpacked.buffers.iter().map(|buffer| buffer.end - buffer.start).sum();
        let usual_rows = (rows as u64 / bytes.div_ceil(BATCH_BYTES).max(1)).max(1) as usize;

        let mut parts = Parts {
            file: &unpacked.file,
            nodes: &mut batch.nodes().into_iter().flatten(),
            buffers: &mut unpacked.buffers.into_iter(),
            view_buffer_counts: &mut batch.variadicBufferCounts().into_iter().flatten(),
            dictionaries,
            shareable_bytes: WHOLE_BYTES,
        };
        let columns = parts.columns(schema.fields())?;
        ensure!(columns.iter().all(|column| column.rows == rows), "its columns differ in length");

        let source = Source { file: unpacked.file, allowance: Cell::new(0) };
        Ok(Self {
            source,
            schema: schema.clone(),
            columns,
            rows: 0..rows,
            usual_rows,
            next_rows: usual_rows,
        })
    }

    /// The next window: at most [`WHOLE_BYTES`], unless a single row is larger.
    pub fn next(&mut self) -> Result<Option<RecordBatch>> {
        while !self.rows.is_empty() {
            let count = self.next_rows.min(self.rows.len());
            self.source.allowance.set(if count == 1 { u64::MAX } else { WHOLE_BYTES });
            match self.read(self.rows.start..self.rows.start + count) {
                Err(error) if count > 1 && error.is::<WindowTooLarge>() => {
                    self.next_rows = count / 2
                }
                outcome => {
                    self.rows.start += count;
                    self.next_rows = self.usual_rows.min(count * 2);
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

fn children(kind: &DataType) -> &[FieldRef] {
    use DataType::{FixedSizeList, LargeList, List, Map, Struct};
    match kind {
        List(item) | LargeList(item) | FixedSizeList(item, _) | Map(item, _) => {
            std::slice::from_ref(item)
        }
        Struct(fields) => fields,
        _ => &[],
    }
}

/// What a batch's header lists, in the depth-first order of the schema's fields.
struct Parts<'a, 'header> {
    file: &'a File,
    nodes: &'a mut dyn Iterator<Item = &'header FieldNode>,
    buffers: &'a mut dyn Iterator<Item = Range<u64>>,
    view_buffer_counts: &'a mut dyn Iterator<Item = i64>,
    dictionaries: &'a Dictionaries,
    /// How much more may be spent on [`Column::shared`].
    shareable_bytes: u64,
}

impl Parts<'_, '_> {
    fn columns(&mut self, fields: &[FieldRef]) -> Result<Vec<Column>> {
        fields.iter().map(|field| self.column(field)).collect()
    }

    fn column(&mut self, field: &Field) -> Result<Column> {
        use DataType::*;
        const TOO_FEW: &str = "it has fewer parts than its schema needs";
        let kind = field.data_type();
        let node = self.nodes.next().context(TOO_FEW)?;
        let is_view = matches!(kind, Utf8View | BinaryView);
        let count = match kind {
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
        Ok(Column {
            kind: kind.clone(),
            rows: usize::try_from(node.length())?,
            has_nulls: node.null_count() > 0 && *kind != Null,
            dictionary: dictionary.map(|values| values.to_data()),
            shared: if is_view { self.share(&buffers[2..])? } else { None },
            children: self.columns(children(kind))?,
            buffers,
        })
    }

    fn share(&mut self, buffers: &[Range<u64>]) -> Result<Option<Vec<Buffer>>> {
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
struct Column {
    kind: DataType,
    rows: usize,
    has_nulls: bool,
    /// The validity bitmap, then the type's own buffers.
    buffers: Vec<Range<u64>>,
    children: Vec<Column>,
    dictionary: Option<ArrayData>,
    /// The strings behind a view array, if they are few enough for every window to share.
    shared: Option<Vec<Buffer>>,
}

impl Column {
    fn read(&self, source: &Source, rows: &Range<usize>) -> Result<ArrayData> {
        use DataType::*;
        ensure!(rows.end <= self.rows, "an offset points past the end of an array");
        let nulls = self.has_nulls.then(|| source.bits(&self.buffers[0], rows)).transpose()?;
        let nulls = nulls.map(NullBuffer::new);
        let fixed = |width: Option<usize>| -> Result<Buffer> {
            let width = width.context("a type has no width")?;
            Ok(source.items(&self.buffers[1], rows, width)?.into())
        };

        let mut child_rows = rows.clone();
        let buffers = match &self.kind {
            Null | Struct(_) => vec![],
            Boolean => vec![source.bits(&self.buffers[1], rows)?.sliced()],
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
                vec![offsets, source.items(&self.buffers[2], &bytes, 1)?.into()]
            }
            Utf8View | BinaryView => self.views(source, rows, nulls.as_ref())?,
            primitive => vec![fixed(primitive.primitive_width())?],
        };
        let children = match (&self.kind, &self.dictionary) {
            (_, Some(values)) => vec![values.clone()],
            // A column of nulls may come before its dictionary.
            (Dictionary(_, values), None) => vec![new_empty_array(values).to_data()],
            _ => self
                .children
                .iter()
                .map(|child| child.read(source, &child_rows))
                .collect::<Result<_>>()?,
        };
        let array = ArrayData::builder(self.kind.clone()).len(rows.len()).nulls(nulls);
        Ok(array.buffers(buffers).child_data(children).align_buffers(true).build()?)
    }

    /// The offsets of `rows`, moved to start at zero, and the range that they covered.
    fn offsets(&self, source: &Source, rows: &Range<usize>) -> Result<(Buffer, Range<usize>)> {
        use DataType::{LargeBinary, LargeList, LargeUtf8};
        match self.kind {
            LargeUtf8 | LargeBinary | LargeList(_) => source.offsets::<i64>(&self.buffers[1], rows),
            _ => source.offsets::<i32>(&self.buffers[1], rows),
        }
    }

    /// The views of `rows`, followed by buffers with the strings that they point to.
    fn views(
        &self,
        source: &Source,
        rows: &Range<usize>,
        nulls: Option<&NullBuffer>,
    ) -> Result<Vec<Buffer>> {
        let mut views = source.items(&self.buffers[1], rows, size_of::<u128>())?;
        if let Some(shared) = &self.shared {
            return Ok([&[views.into()], &shared[..]].concat());
        }

        // Strings that follow one another in the file make one run, and each run takes one read.
        let mut runs: Vec<(u32, Range<usize>)> = Vec::new();
        let mut new_offsets = HashMap::new();
        let mut gathered = 0;
        for (row, raw) in views.typed_data_mut::<u128>().iter_mut().enumerate() {
            let view = ByteView::from(*raw);
            if nulls.is_some_and(|nulls| nulls.is_null(row)) {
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
            let buffer = self.buffers[2..].get(index as usize).context("a view has no buffer")?;
            strings.extend_from_slice(&source.items(buffer, &run, 1)?);
        }
        Ok(vec![views.into(), strings.into()])
    }
}

/// The file with the buffers, and how many more bytes the current window may read from it.
struct Source {
    file: File,
    allowance: Cell<u64>,
}

impl Source {
    /// Reads a range of items, each `width` bytes long, from `buffer`.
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
        let left = self.allowance.get().checked_sub(bytes.len() as u64).ok_or(WindowTooLarge)?;
        self.allowance.set(left);
        read_aligned(&self.file, buffer.start + bytes.start as u64..buffer.start + bytes.end as u64)
    }

    fn bits(&self, buffer: &Range<u64>, rows: &Range<usize>) -> Result<BooleanBuffer> {
        let bytes = self.items(buffer, &(rows.start / 8..rows.end.div_ceil(8)), 1)?;
        Ok(BooleanBuffer::new(bytes.into(), rows.start % 8, rows.len()))
    }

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

fn scale(range: &Range<usize>, factor: usize) -> Result<Range<usize>> {
    let end = range.end.checked_mul(factor).context("an array's length is impossible")?;
    Ok(range.start * factor..end)
}

/// Tells [`Windows::next`] to try fewer rows.
#[derive(Debug)]
struct WindowTooLarge;

impl fmt::Display for WindowTooLarge {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a row is too large")
    }
}

impl error::Error for WindowTooLarge {}
