//! A run: blocks that are written once, and read in the same order.
//!
//! Each block is a sealed chunk that nobody pins. So it stays in memory while there is room, and the
//! pool spills it when there is not, with no help from the buffer. The run keeps only an index of
//! its blocks, and does not know what is in them.
//!
//! An entry of that index takes memory even when its block has spilled. So the run's owner can have
//! it [page out](BlockRun::page_out) those entries, to a [`SpilledList`] on the disk. The blocks are
//! then in three stretches, of which only the first and the last have entries in memory:
//!
//! ```text
//! oldest   index[..paged_in]   |   paged_out   |   index[paged_in..]   newest
//! ```
//!
//! A run belongs to one thread and has no lock of its own. Reading a spilled block blocks on the
//! disk, or on the store's threads if they are loading it ahead.

use crate::account::{Account, Charge};
use crate::error::{Error, ErrorKind, Result};
use crate::pool::{Chunk, ChunkBuilder, Fetch, Pin, SpilledList, TaggedChunk, Terms};
use crate::sync::blocking;
use std::collections::VecDeque;

/// What a block costs until its entry is paged out: its chunk's record, and that entry, in an index
/// that is at least half full.
pub(super) const BLOCK_INDEX_BYTES: usize = crate::pool::RECORD_BYTES + 2 * size_of::<IndexEntry>();
const MIN_INDEX_CAPACITY: usize = 2;
/// The entries that a run which is read straight through pages in at a time.
pub(super) const PAGE_IN_STEP: usize = 16;

struct IndexEntry {
    chunk: Chunk,
    rows: u32,
    /// The block's length before compression. The chunk is shorter exactly if it is compressed.
    len: u32,
}

impl From<IndexEntry> for TaggedChunk {
    fn from(IndexEntry { chunk, rows, len }: IndexEntry) -> Self {
        Self { chunk, tag: u64::from(rows) << u32::BITS | u64::from(len) }
    }
}

impl From<TaggedChunk> for IndexEntry {
    fn from(TaggedChunk { chunk, tag }: TaggedChunk) -> Self {
        Self { chunk, rows: (tag >> u32::BITS) as u32, len: tag as u32 }
    }
}

/// One block in memory, uncompressed. If it was popped, it is freed when this drops.
pub(super) struct PinnedBlock {
    pub bytes: Pin,
    pub rows: usize,
}

pub(super) struct BlockRun {
    account: Account,
    compress: bool,
    index: VecDeque<IndexEntry>,
    /// Covers the capacity of `index`.
    index_charge: Charge,
    paged_out: SpilledList,
    /// How many entries of `index` come before those that are paged out.
    paged_in: usize,
    /// How many entries to page in at a time. With one, a run that is left idle keeps none.
    page_in_step: usize,
    rows: u64,
    bytes: u64,
    largest_block: usize,
    /// How many blocks to keep loading ahead of the reader.
    read_ahead: usize,
    /// The loads of the first blocks in the index, in its order.
    loading: VecDeque<Fetch>,
}

impl BlockRun {
    /// An empty run, whose index is charged to `account`.
    pub fn new(account: &Account) -> Self {
        Self {
            account: account.clone(),
            compress: false,
            index: VecDeque::new(),
            index_charge: account.empty_charge(),
            paged_out: account.spilled_list(),
            paged_in: 0,
            page_in_step: 1,
            rows: 0,
            bytes: 0,
            largest_block: 0,
            read_ahead: 0,
            loading: VecDeque::new(),
        }
    }

    /// A run that compresses its blocks with LZ4. A push or a pop then needs the memory of a second
    /// block while it lasts.
    pub fn compressed(account: &Account) -> Self {
        Self { compress: true, ..Self::new(account) }
    }

    /// The account of its blocks.
    pub fn account(&self) -> &Account {
        &self.account
    }

    /// The blocks that it still has.
    pub fn blocks(&self) -> usize {
        self.index.len() + self.paged_out.len()
    }

    /// Those of them whose entries are in memory, at up to [`BLOCK_INDEX_BYTES`] each.
    pub fn indexed_blocks(&self) -> usize {
        self.index.len()
    }

    /// The rows in those blocks.
    pub fn rows(&self) -> u64 {
        self.rows
    }

    /// The bytes of those blocks, before compression.
    pub fn bytes(&self) -> u64 {
        self.bytes
    }

    /// The length of the longest block that it has ever had, before compression.
    pub fn largest_block(&self) -> usize {
        self.largest_block
    }

    /// Seals `block` as the last of the run, after which it can spill.
    pub fn push(&mut self, block: ChunkBuilder, rows: usize) -> Result<()> {
        let entry = self.seal(block, rows)?;
        self.index.push_back(entry);
        Ok(())
    }

    /// Seals `block` as the first of the run, which must not be loading any ahead.
    pub fn push_front(&mut self, block: ChunkBuilder, rows: usize) -> Result<()> {
        let entry = self.seal(block, rows)?;
        self.index.push_front(entry);
        self.paged_in += 1;
        Ok(())
    }

    /// Seals and counts a block, and makes room for its entry.
    fn seal(&mut self, block: ChunkBuilder, rows: usize) -> Result<IndexEntry> {
        let (Ok(len), Ok(rows)) = (u32::try_from(block.len()), u32::try_from(rows)) else {
            let message = "a row of 4 GiB or more cannot be buffered";
            return Err(Error::new(ErrorKind::TooLarge, message));
        };
        self.grow_index(1)?;
        let chunk = self.try_compress(&block).unwrap_or(block).seal();
        self.rows += u64::from(rows);
        self.bytes += u64::from(len);
        self.largest_block = self.largest_block.max(len as usize);
        Ok(IndexEntry { chunk, rows, len })
    }

    /// Makes room for `more` entries. The index is grown by hand, so that it is charged before it is
    /// allocated.
    fn grow_index(&mut self, more: usize) -> Result<()> {
        let needed = self.index.len() + more;
        if needed > self.index.capacity() {
            let capacity = (needed + needed / 2).max(MIN_INDEX_CAPACITY);
            self.account.grow_charge(&mut self.index_charge, capacity * size_of::<IndexEntry>())?;
            self.index.reserve_exact(capacity - self.index.len());
        }
        Ok(())
    }

    /// Keeps the index at least half full, so that its memory follows its entries.
    fn shrink_index(&mut self) {
        let len = self.index.len();
        if self.index.capacity() > 2 * len {
            self.index.shrink_to(len + len / 2);
            self.index_charge.shrink_to(self.index.capacity() * size_of::<IndexEntry>());
        }
    }

    /// Moves the entries of blocks that have spilled to the disk, if there are at least `fewest`.
    ///
    /// It stops at the first block that is still in memory. The pool spills the oldest first, so
    /// that leaves few behind. Blocks on the disk. A failure may lose blocks.
    pub fn page_out(&mut self, fewest: usize) -> Result<()> {
        let newer = self.index.range(self.paged_in..);
        let spilled = newer.take_while(|entry| entry.chunk.is_only_on_disk()).count();
        if spilled >= fewest {
            let entries = self.index.drain(self.paged_in..self.paged_in + spilled);
            self.paged_out.append(entries.map(TaggedChunk::from))?;
            self.shrink_index();
        }
        Ok(())
    }

    /// Brings entries back from the disk, so that the first block and those to load ahead have one.
    fn page_in(&mut self) -> Result<()> {
        while self.paged_in <= self.read_ahead && !self.paged_out.is_empty() {
            self.grow_index(self.page_in_step)?;
            for chunk in self.paged_out.take_first(self.page_in_step)? {
                self.index.insert(self.paged_in, chunk.into());
                self.paged_in += 1;
            }
        }
        Ok(())
    }

    /// The block compressed, if that is wanted, there is memory for it, and it saves an eighth.
    fn try_compress(&self, block: &[u8]) -> Option<ChunkBuilder> {
        if !self.compress {
            return None;
        }
        let max_len = lz4_flex::block::get_maximum_output_size(block.len());
        let mut compressed = self.account.chunk_builder(max_len).ok()?;
        compressed.resize(max_len).ok()?;
        let len = lz4_flex::block::compress_into(block, &mut compressed).ok()?;
        if len >= block.len() / 8 * 7 {
            return None;
        }
        compressed.resize(len).ok()?;
        Some(compressed)
    }

    /// Has [`pop`](Self::pop) keep up to this many blocks loading in the background. They cannot be
    /// evicted meanwhile, so the buffer's guarantee must cover them. Even with none, this says that
    /// the run will be read straight through, so that its entries are paged in several at a time.
    pub fn set_read_ahead(&mut self, blocks: usize) {
        self.read_ahead = blocks;
        self.page_in_step = PAGE_IN_STEP;
    }

    /// Has it page in up to so many entries at a time, which stay in memory until they are popped.
    pub fn set_page_in_step(&mut self, entries: usize) {
        self.page_in_step = entries;
    }

    /// The entries that have been paged in, and cannot be paged out again.
    pub fn paged_in(&self) -> usize {
        self.paged_in
    }

    /// Takes out the newest blocks as a run of their own, if two or more are worth joining into one
    /// of up to `most_bytes`.
    ///
    /// A block is taken only if it is at most twice the size of those after it. So its rows are
    /// copied again only when their block grows by half, and the small blocks that are left at least
    /// halve in size from one to the next.
    pub fn split_off_small_blocks(&mut self, most_bytes: usize) -> Result<Option<Self>> {
        let mut total = 0;
        let newest_first = self.index.range(self.paged_in..).rev().map(|entry| entry.len as usize);
        let worth_joining = newest_first.take_while(|&len| {
            let is_alike = total == 0 || len <= 2 * total;
            total += len;
            is_alike && total <= most_bytes
        });
        let count = worth_joining.count();
        if count < 2 {
            return Ok(None);
        }
        let mut small = Self::new(&self.account);
        small.grow_index(count)?;
        for entry in self.index.drain(self.index.len() - count..) {
            small.rows += u64::from(entry.rows);
            small.bytes += u64::from(entry.len);
            small.index.push_back(entry);
        }
        self.rows -= small.rows;
        self.bytes -= small.bytes;
        self.shrink_index();
        Ok(Some(small))
    }

    /// Takes the first block out, and waits for it to be loaded. On failure it stays in the run.
    pub fn pop(&mut self) -> Result<Option<PinnedBlock>> {
        self.page_in()?;
        let Some(first) = self.index.front() else { return Ok(None) };
        let mut fetch = self.loading.pop_front().unwrap_or_else(|| Fetch::new([&first.chunk]));
        let block = blocking(|wait| fetch.pins(Terms::default(), wait))
            .and_then(|mut pins| self.decompress(first, pins.remove(0)));
        // After a failure, the loads that are left would no longer start at the first block.
        let block = block.inspect_err(|_| self.cancel_read_ahead())?;
        if let Some(IndexEntry { rows, len, .. }) = self.index.pop_front() {
            self.rows -= u64::from(rows);
            self.bytes -= u64::from(len);
        }
        self.paged_in = self.paged_in.saturating_sub(1);
        self.shrink_index();
        self.refill_read_ahead();
        Ok(Some(block))
    }

    /// Starts more loads once half have been used, so that neighbours on disk come in one request.
    fn refill_read_ahead(&mut self) {
        let started = self.loading.len();
        if started <= self.read_ahead / 2 {
            let next = self.index.iter().take(self.read_ahead).skip(started);
            self.loading.extend(next.map(|entry| Fetch::new([&entry.chunk])));
            Fetch::read_ahead(&mut self.loading.make_contiguous()[started..]);
        }
    }

    /// Lets go of the blocks that were being loaded ahead, and waits until the store's threads have.
    pub fn cancel_read_ahead(&mut self) {
        self.loading.drain(..).for_each(Fetch::cancel);
    }

    /// Reads a block, counted from the first that is left, and keeps it in the run.
    pub fn get(&self, position: usize) -> Result<PinnedBlock> {
        let copy;
        let entry = match position.checked_sub(self.paged_in) {
            None => &self.index[position],
            Some(offset) if offset < self.paged_out.len() => {
                copy = self.paged_out.copy_of(offset)?.into();
                &copy
            }
            Some(_) => &self.index[position - self.paged_out.len()],
        };
        self.decompress(entry, entry.chunk.pin()?)
    }

    /// The block whose chunk is `stored`, which is used as it is unless it was compressed.
    fn decompress(&self, entry: &IndexEntry, stored: Pin) -> Result<PinnedBlock> {
        let rows = entry.rows as usize;
        let len = entry.len as usize;
        if stored.len() == len {
            return Ok(PinnedBlock { bytes: stored, rows });
        }
        let mut block = self.account.chunk_builder(len)?;
        block.resize(len)?;
        match lz4_flex::block::decompress_into(&stored, &mut block) {
            Ok(written) if written == len => Ok(PinnedBlock { bytes: block.seal().pin()?, rows }),
            _ => Err(Error::new(ErrorKind::Corrupt, "a compressed block is damaged")),
        }
    }
}
