//! Blocks that are written once and read once, in order.

use crate::account::Account;
use crate::account::Charge;
use crate::error::{Error, ErrorKind, Result};
use crate::pool::{Chunk, ChunkBuilder, Fetch, Pin, Terms};
use crate::sync::blocking;
use std::collections::VecDeque;

/// What a live block costs even when it is spilled: its chunk's record and its entry here.
pub(crate) const BLOCK_INDEX_BYTES: usize = crate::pool::RECORD_BYTES + 2 * size_of::<Entry>();

struct Entry {
    chunk: Chunk,
    rows: u32,
    /// Before compression. The chunk is shorter exactly if it is compressed.
    len: u32,
}

/// One block in memory. If it was popped, it is freed when this drops.
pub(crate) struct Block {
    pub bytes: Pin,
    pub rows: usize,
}

/// Sealed blocks stay in memory while there is room, and spill by themselves.
pub(crate) struct Run {
    account: Account,
    compress: bool,
    entries: VecDeque<Entry>,
    index: Charge,
    rows: u64,
    bytes: u64,
    largest: usize,
    /// How many loads to keep ahead, and those of the first entries.
    depth: usize,
    ahead: VecDeque<Fetch>,
}

impl Run {
    /// With `compress`, a push or a pop needs the memory of a second block while it lasts.
    pub fn new(account: &Account, compress: bool) -> Self {
        let index = account.empty_charge();
        Self {
            account: account.clone(),
            compress,
            entries: VecDeque::new(),
            index,
            rows: 0,
            bytes: 0,
            largest: 0,
            depth: 0,
            ahead: VecDeque::new(),
        }
    }

    /// The blocks that it still has.
    pub fn blocks(&self) -> usize {
        self.entries.len()
    }

    pub fn rows(&self) -> u64 {
        self.rows
    }

    /// Before compression.
    pub fn bytes(&self) -> u64 {
        self.bytes
    }

    /// The longest block that it has ever had, before compression.
    pub fn largest_block(&self) -> usize {
        self.largest
    }

    pub fn push(&mut self, block: ChunkBuilder, rows: usize) -> Result<()> {
        let (Ok(len), Ok(rows)) = (u32::try_from(block.len()), u32::try_from(rows)) else {
            return Err(Error::new(
                ErrorKind::TooLarge,
                "a row of 4 GiB or more cannot be buffered",
            ));
        };
        if self.entries.len() == self.entries.capacity() {
            let capacity = (2 * self.entries.len()).max(2);
            self.account.grow_charge(&mut self.index, capacity * size_of::<Entry>())?;
            self.entries.reserve_exact(capacity - self.entries.len());
        }
        let chunk = self.packed(&block).unwrap_or(block).seal();
        self.entries.push_back(Entry { chunk, rows, len });
        (self.rows, self.bytes) = (self.rows + u64::from(rows), self.bytes + u64::from(len));
        self.largest = self.largest.max(len as usize);
        Ok(())
    }

    /// The block compressed, if that is wanted, has room and saves an eighth.
    fn packed(&self, block: &[u8]) -> Option<ChunkBuilder> {
        let most = self.compress.then(|| lz4_flex::block::get_maximum_output_size(block.len()))?;
        let mut packed = self.account.chunk_builder(most).ok()?;
        packed.resize(most).ok()?;
        let len = lz4_flex::block::compress_into(block, &mut packed)
            .ok()
            .filter(|&len| len < block.len() / 8 * 7)?;
        packed.resize(len).ok().map(|()| packed)
    }

    /// Has `pop` keep this many loads in the background. Those blocks count as pinned.
    pub fn read_ahead(&mut self, blocks: usize) {
        self.depth = blocks;
    }

    /// Takes the first block. On failure it stays.
    pub fn pop(&mut self) -> Result<Option<Block>> {
        if self.entries.is_empty() {
            return Ok(None);
        }
        let mut due =
            self.ahead.pop_front().unwrap_or_else(|| Fetch::new([&self.entries[0].chunk]));
        let block = blocking(|wait| due.pins(Terms::default(), wait))
            .and_then(|mut pins| self.unpack(0, pins.remove(0)));
        let block = block.inspect_err(|_| self.settle())?;
        if let Some(Entry { rows, len, .. }) = self.entries.pop_front() {
            (self.rows, self.bytes) = (self.rows - u64::from(rows), self.bytes - u64::from(len));
        }
        // Several at a time, so that neighbours on disk come in one request.
        let first = self.ahead.len();
        if first <= self.depth / 2 {
            let next = self.entries.iter().take(self.depth).skip(first);
            self.ahead.extend(next.map(|entry| Fetch::new([&entry.chunk])));
            Fetch::read_ahead(&mut self.ahead.make_contiguous()[first..]);
        }
        Ok(Some(block))
    }

    /// Reads a block, counted from the first that is left, and keeps it.
    pub fn get(&self, index: usize) -> Result<Block> {
        self.unpack(index, self.entries[index].chunk.pin()?)
    }

    fn unpack(&self, index: usize, stored: Pin) -> Result<Block> {
        let (rows, len) = (self.entries[index].rows as usize, self.entries[index].len as usize);
        if stored.len() == len {
            return Ok(Block { bytes: stored, rows });
        }
        let mut block = self.account.chunk_builder(len)?;
        block.resize(len)?;
        match lz4_flex::block::decompress_into(&stored, &mut block) {
            Ok(unpacked) if unpacked == len => Ok(Block { bytes: block.seal().pin()?, rows }),
            _ => Err(Error::new(ErrorKind::Corrupt, "a compressed block is damaged")),
        }
    }

    /// Lets go of what was read ahead, once the threads have.
    fn settle(&mut self) {
        self.ahead.drain(..).for_each(|mut fetch| _ = blocking(|wait| fetch.settle(wait)));
    }
}
