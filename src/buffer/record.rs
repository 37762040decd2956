//! Records: a key and a value, both bytes. The sorter and the grouper spill nothing else.
//!
//! A record is stored in the same way in the sorter's arena and in a block, where whole records lie
//! end to end. Lengths are little-endian:
//!
//! ```text
//! u32 bytes that follow | u32 bytes of key | key | value
//!                       '--------- the record ---------'
//! ```
//!
//! Where all values have one length, the key's length follows from it and is left out.
//!
//! A [`RecordWriter`] fills the blocks of a [`BlockRun`], and a [`RecordReader`] goes through them
//! once. Both belong to one thread and block it when the pool must write or read.
//!
//! A batch of [`Records`](super::Records) is stored otherwise, with all its lengths together. That
//! suits a buffer which copies whole blocks in and out, while this suits one that appends a record
//! at a time straight to a chunk, and reads it there without a copy.

use super::run::{BlockRun, PinnedBlock};
use crate::account::Account;
use crate::error::Result;
use crate::pool::ChunkBuilder;
use std::iter;
use std::ops::Range;

/// The size of each stored length.
pub(super) const LENGTH_BYTES: usize = size_of::<u32>();
/// The most that is stored beside a key and its value.
pub(super) const MAX_HEADER_BYTES: usize = 2 * LENGTH_BYTES;

/// A writer pages its run's index out whenever this many more of its blocks have spilled.
pub(super) const PAGE_OUT_STEP: usize = 32;

/// How the end of a record's key is found. Callers pass a constant, so the choice costs nothing.
#[derive(Clone, Copy)]
pub(super) enum RecordLayout {
    /// The record starts with the length of its key.
    KeyLengthFirst,
    /// Every value has this many bytes, and the key has the rest.
    FixedValue(usize),
}

impl RecordLayout {
    /// The length of a record, which does not count the `u32` that is stored before it.
    #[inline]
    pub fn record_len(self, key: &[u8], value: &[u8]) -> usize {
        match self {
            Self::KeyLengthFirst => LENGTH_BYTES + key.len() + value.len(),
            Self::FixedValue(_) => key.len() + value.len(),
        }
    }

    /// The key and the value of a record.
    #[inline]
    pub fn split(self, record: &[u8]) -> (&[u8], &[u8]) {
        match self {
            Self::KeyLengthFirst => record[LENGTH_BYTES..].split_at(read_length(record)),
            Self::FixedValue(value_len) => record.split_at(record.len() - value_len),
        }
    }
}

/// Both lengths of a record that has its [key's length first](RecordLayout::KeyLengthFirst).
#[inline]
pub(super) fn header(key: &[u8], value: &[u8]) -> [u8; MAX_HEADER_BYTES] {
    let record_len = RecordLayout::KeyLengthFirst.record_len(key, value);
    (record_len as u64 | (key.len() as u64) << u32::BITS).to_le_bytes()
}

/// The record whose length is stored at `position`.
#[inline]
pub(super) fn record_at(stored: &[u8], position: usize) -> &[u8] {
    let rest = &stored[position..];
    &rest[LENGTH_BYTES..LENGTH_BYTES + read_length(rest)]
}

#[inline]
fn read_length(bytes: &[u8]) -> usize {
    u32::from_le_bytes(*bytes.first_chunk().expect("a record starts with a length")) as usize
}

/// Appends records to a new run. It keeps one block open, which cannot spill until it is sealed.
///
/// A record that is longer than a block gets a larger block. One of 4 GiB or more gets a wrong
/// length, but nobody reads that, since the run refuses its block.
pub(super) struct RecordWriter {
    account: Account,
    block_bytes: usize,
    open: Option<OpenRecordBlock>,
    run: BlockRun,
}

struct OpenRecordBlock {
    bytes: ChunkBuilder,
    records: usize,
}

impl RecordWriter {
    /// A writer whose blocks are charged to `account`. It allocates nothing until the first record.
    pub fn new(account: &Account, block_bytes: usize, compress: bool) -> Self {
        let run = if compress { BlockRun::compressed(account) } else { BlockRun::new(account) };
        Self { account: account.clone(), block_bytes, open: None, run }
    }

    /// Appends the record of `key` and `value`.
    #[inline]
    pub fn push(&mut self, layout: RecordLayout, key: &[u8], value: &[u8]) -> Result<()> {
        let record_len = layout.record_len(key, value);
        let block = self.block_for(record_len)?;
        match layout {
            RecordLayout::KeyLengthFirst => block.extend_from_slice(&header(key, value))?,
            RecordLayout::FixedValue(_) => {
                block.extend_from_slice(&(record_len as u32).to_le_bytes())?;
            }
        }
        block.extend_from_slice(key)?;
        block.extend_from_slice(value)
    }

    /// Appends a record that was read from an arena or another run, without taking it apart.
    #[inline]
    pub fn push_record(&mut self, record: &[u8]) -> Result<()> {
        let block = self.block_for(record.len())?;
        block.extend_from_slice(&(record.len() as u32).to_le_bytes())?;
        block.extend_from_slice(record)
    }

    /// The block that the next record goes to, which has room for it and has counted it.
    #[inline]
    fn block_for(&mut self, record_len: usize) -> Result<&mut ChunkBuilder> {
        let needed = LENGTH_BYTES + record_len;
        let has_room = |open: &OpenRecordBlock| needed <= open.bytes.capacity() - open.bytes.len();
        if !self.open.as_ref().is_some_and(has_room) {
            self.start_block(needed)?;
        }
        let open = self.open.as_mut().expect("a block has been started");
        open.records += 1;
        Ok(&mut open.bytes)
    }

    #[cold]
    fn start_block(&mut self, needed: usize) -> Result<()> {
        self.seal_block()?;
        let bytes = self.account.chunk_builder(needed.max(self.block_bytes))?;
        self.open = Some(OpenRecordBlock { bytes, records: 0 });
        Ok(())
    }

    /// Seals the open block, if there is one, so that it can spill and make room for another.
    pub fn seal_block(&mut self) -> Result<()> {
        let Some(open) = self.open.take() else { return Ok(()) };
        self.run.push(open.bytes, open.records)?;
        self.run.page_out(PAGE_OUT_STEP)
    }

    pub fn finish(mut self) -> Result<BlockRun> {
        self.seal_block()?;
        // Many finished runs may wait for their turn, so each should keep little.
        self.run.page_out(PAGE_OUT_STEP / 4)?;
        Ok(self.run)
    }
}

/// Reads a run's records in order. It keeps one block pinned, and frees each when it has been read.
pub(super) struct RecordReader {
    run: BlockRun,
    block: Option<PinnedBlock>,
    /// Where the current record lies in `block`.
    current: Range<usize>,
}

impl RecordReader {
    /// A reader that stands before the first record.
    pub fn new(run: BlockRun) -> Self {
        Self { run, block: None, current: 0..0 }
    }

    /// Moves to the next record, and says whether there is one. Blocks if that must be loaded.
    #[inline]
    pub fn advance(&mut self) -> Result<bool> {
        loop {
            let position = self.current.end;
            if let Some(block) = &self.block
                && let Some(length) = block.bytes[position..].first_chunk()
            {
                let start = position + LENGTH_BYTES;
                self.current = start..start + u32::from_le_bytes(*length) as usize;
                return Ok(true);
            }
            // The old block goes first, since the guarantee covers only one for each reader.
            self.block = None;
            self.current = 0..0;
            self.block = self.run.pop()?;
            if self.block.is_none() {
                return Ok(false);
            }
        }
    }

    /// Stops reading, and gives a run of the current record and those after it, which pins nothing.
    /// It loads no block, but needs the memory to write one.
    pub fn into_rest(self) -> Result<BlockRun> {
        let Self { mut run, block, current } = self;
        run.cancel_read_ahead();
        if let Some(block) = block {
            let rest = &block.bytes[current.start - LENGTH_BYTES..];
            let next = |&at: &usize| Some(at + LENGTH_BYTES + record_at(rest, at).len());
            let starts = iter::successors(Some(0), |at| next(at).filter(|&at| at < rest.len()));
            let mut copy = run.account().chunk_builder(rest.len())?;
            copy.extend_from_slice(rest)?;
            let records = starts.count();
            drop(block);
            run.push_front(copy, records)?;
        }
        Ok(run)
    }

    /// The record that [`advance`](Self::advance) moved to.
    #[inline]
    pub fn current(&self) -> &[u8] {
        self.block.as_ref().map_or(&[], |block| &block.bytes[self.current.clone()])
    }
}
