//! Batches whose buffers are in a mapped file, so that they take no memory until somebody reads them.
//!
//! The arrays are built without validation, which would read every page (S13 in `SAFETY.md`).

#![allow(unsafe_code)]

use super::own_rows::{BufferIdentity, buffers_of, identity, with_columns};
use crate::error::failure;
use bytes::Bytes;
use datafusion::arrow::alloc::ALIGNMENT;
use datafusion::arrow::array::{ArrayData, RecordBatch};
use datafusion::arrow::buffer::{BooleanBuffer, Buffer, NullBuffer};
use datafusion::error::Result;
use forebay::{KIB, MIB, SPILL_BLOCK, ScratchFile};
use memmap2::{MmapMut, MmapOptions, MmapRaw};
use std::collections::HashMap;
use std::io::{self, Read};
use std::ops::Range;
use std::{slice, sync::Arc};

/// Many batches share one mapping of this size, since a process may have only some 65,000 mappings.
const WINDOW_BYTES: usize = 64 * MIB;
/// The size of one write.
const WRITE_BYTES: usize = 512 * KIB;

/// A file that only grows. It is deleted when this and all its batches are gone.
pub struct BatchFile {
    file: Arc<ScratchFile>,
    len: u64,
    /// The latest mapping, which reaches past the end of the file, and where it starts.
    window: Option<(Arc<MmapRaw>, u64)>,
    /// The buffers of the latest batch, each with its copy. Views and dictionaries often share them with the next.
    latest: HashMap<BufferIdentity, (Buffer, Buffer)>,
}

impl BatchFile {
    /// Nobody else may have the file.
    pub fn new(file: ScratchFile) -> Self {
        Self { file: Arc::new(file), len: 0, window: None, latest: HashMap::new() }
    }

    /// Returns an equal batch that is in the file, where all of each buffer goes. It blocks on the disk.
    pub fn add(&mut self, batch: &RecordBatch) -> Result<RecordBatch> {
        let mut buffers = buffers_of(batch);
        self.latest.retain(|identity, _| buffers.remove(identity).is_some());
        let new = Vec::from_iter(buffers.into_values());
        let copies = self.append(&new)?;
        for (buffer, copy) in new.into_iter().zip(copies) {
            self.latest.insert(identity(&buffer), (buffer, copy));
        }
        let copy_of = |buffer: &Buffer| self.latest[&identity(buffer)].1.clone();
        let columns = batch.columns().iter().map(|column| column.to_data());
        // SAFETY: each entry keeps its buffer alive, so no other has its identity, and `append` gave its copy (S13).
        let columns = columns.map(|column| unsafe { with_buffers(&column, &copy_of) });
        with_columns(batch, columns)
    }

    /// Frees the buffers of the latest batch that nobody else has, and that the next one thus cannot share.
    pub fn forget_unshared_buffers(&mut self) {
        self.latest.retain(|_, (original, _)| original.strong_count() > 1);
    }

    /// Writes the buffers, and returns copies that are aligned for any type.
    fn append(&mut self, buffers: &[Buffer]) -> Result<Vec<Buffer>> {
        let padded_len = |buffer: &Buffer| buffer.len().next_multiple_of(ALIGNMENT);
        let bytes = buffers.iter().map(padded_len).sum::<usize>().next_multiple_of(SPILL_BLOCK);
        let (start, end) = (self.len, self.len + bytes as u64);
        // Direct I/O needs aligned memory.
        let mut staged = MmapMut::map_anon(WRITE_BYTES)?;
        let mut filled = 0;
        for buffer in buffers {
            let mut rest = buffer.as_slice();
            while !rest.is_empty() {
                filled += rest.read(&mut staged[filled..])?;
                filled = filled.next_multiple_of(ALIGNMENT);
                if filled == WRITE_BYTES {
                    self.write(&staged[..std::mem::take(&mut filled)])?;
                }
            }
        }
        self.write(&staged[..filled.next_multiple_of(SPILL_BLOCK)])?;
        assert_eq!(self.len, end);

        let (written, mut offset) = (self.map(start, bytes)?, 0);
        let copies = buffers.iter().map(|buffer| {
            let copy = written.slice_with_length(offset, buffer.len());
            offset += padded_len(buffer);
            copy
        });
        Ok(copies.collect())
    }

    fn write(&mut self, blocks: &[u8]) -> Result<()> {
        self.file.write_at(blocks, self.len).map_err(failure)?;
        self.len += blocks.len() as u64;
        Ok(())
    }

    /// The `bytes` from `start` must have been written.
    fn map(&mut self, start: u64, bytes: usize) -> io::Result<Buffer> {
        let end = start + bytes as u64;
        let (window, window_start) = match self.window.take() {
            Some((window, from)) if end <= from + window.len() as u64 => (window, from),
            _ => {
                let mut options = MmapOptions::new();
                options.offset(start).len(bytes.max(WINDOW_BYTES));
                (Arc::new(options.map_raw_read_only(self.file.as_file())?), start)
            }
        };
        self.window = Some((window.clone(), window_start));
        let offset = (start - window_start) as usize;
        let (range, _file) = (offset..offset + bytes, self.file.clone());
        Ok(Bytes::from_owner(WrittenRange { window, range, _file }).into())
    }
}

/// A part of a mapping, whose part of the file is complete.
struct WrittenRange {
    window: Arc<MmapRaw>,
    range: Range<usize>,
    /// The file takes its room on the disk for as long as it is mapped, and this keeps that counted.
    _file: Arc<ScratchFile>,
}

impl AsRef<[u8]> for WrittenRange {
    fn as_ref(&self) -> &[u8] {
        let start = self.window.as_ptr().wrapping_add(self.range.start);
        // SAFETY: the range is within the mapping and the file, and is never written again (S13).
        unsafe { slice::from_raw_parts(start, self.range.len()) }
    }
}

/// The same batch, whose buffers keep `kept` alive.
pub fn keeping(batch: &RecordBatch, kept: impl Clone + Send + 'static) -> Result<RecordBatch> {
    struct Keeping<T>(Buffer, T);

    impl<T> AsRef<[u8]> for Keeping<T> {
        fn as_ref(&self) -> &[u8] {
            &self.0
        }
    }

    let wrap = |buffer: &Buffer| Bytes::from_owner(Keeping(buffer.clone(), kept.clone())).into();
    // SAFETY: each new buffer is the very memory of the old one.
    let columns = batch.columns().iter().map(|it| unsafe { with_buffers(&it.to_data(), &wrap) });
    with_columns(batch, columns)
}

/// The same array in other buffers, none of which is read.
///
/// # Safety
///
/// `replace` must give a buffer with the same bytes, that is aligned for the same type.
unsafe fn with_buffers(data: &ArrayData, replace: &impl Fn(&Buffer) -> Buffer) -> ArrayData {
    let nulls = data.nulls().map(|nulls| {
        let bits = BooleanBuffer::new(replace(nulls.buffer()), nulls.offset(), nulls.len());
        // SAFETY: the bits are the same, and so is their count.
        unsafe { NullBuffer::new_unchecked(bits, nulls.null_count()) }
    });
    // SAFETY: the caller's promise holds for the children's buffers too.
    let children = data.child_data().iter().map(|child| unsafe { with_buffers(child, replace) });
    let builder = data.clone().into_builder().nulls(nulls).child_data(children.collect());
    let builder = builder.buffers(data.buffers().iter().map(replace).collect());
    // SAFETY: it differs from a valid array only in where its bytes are (S13).
    unsafe { builder.build_unchecked() }
}
