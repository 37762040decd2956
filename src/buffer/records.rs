//! Byte records on a run. A block is whole records, each a little-endian `u32` length and its bytes.

use super::run::{Block, Run};
use crate::account::Account;
use crate::error::Result;
use crate::pool::ChunkBuilder;
use std::ops::Range;

const PREFIX: usize = size_of::<u32>();

/// Keeps one block open. A record longer than a block gets a larger one to itself.
pub(crate) struct RecordWriter {
    account: Account,
    block_bytes: usize,
    /// With its count of records.
    open: Option<(ChunkBuilder, usize)>,
    run: Run,
}

impl RecordWriter {
    pub fn new(account: &Account, block_bytes: usize, compress: bool) -> Self {
        Self { account: account.clone(), block_bytes, open: None, run: Run::new(account, compress) }
    }

    /// Appends the parts as one record.
    #[inline]
    pub fn push(&mut self, parts: &[&[u8]]) -> Result<()> {
        let len: usize = parts.iter().map(|part| part.len()).sum();
        let (block, rows) = match &mut self.open {
            Some(open) if PREFIX + len <= open.0.capacity() - open.0.len() => open,
            _ => self.start_block(PREFIX + len)?,
        };
        *rows += 1;
        // A length that does not fit makes a block that the run refuses.
        block.extend_from_slice(&(len as u32).to_le_bytes())?;
        parts.iter().try_for_each(|part| block.extend_from_slice(part))
    }

    #[cold]
    fn start_block(&mut self, needed: usize) -> Result<&mut (ChunkBuilder, usize)> {
        self.flush()?;
        Ok(self.open.insert((self.account.chunk_builder(needed.max(self.block_bytes))?, 0)))
    }

    /// Seals the open block, which frees its share of the guarantee.
    pub fn flush(&mut self) -> Result<()> {
        self.open.take().map_or(Ok(()), |(block, rows)| self.run.push(block, rows))
    }

    pub fn finish(mut self) -> Result<Run> {
        self.flush().map(|()| self.run)
    }
}

/// Keeps one block pinned, and frees each when it has been read.
pub(crate) struct RecordReader {
    run: Run,
    block: Option<Block>,
    current: Range<usize>,
}

impl RecordReader {
    pub fn new(run: Run) -> Self {
        Self { run, block: None, current: 0..0 }
    }

    /// Moves to the next record, and says whether there is one.
    #[inline]
    pub fn advance(&mut self) -> Result<bool> {
        loop {
            let at = self.current.end;
            if let Some(prefix) =
                self.block.as_ref().and_then(|block| block.bytes[at..].first_chunk())
            {
                self.current = at + PREFIX..at + PREFIX + u32::from_le_bytes(*prefix) as usize;
                return Ok(true);
            }
            (self.block, self.current) = (None, 0..0);
            self.block = self.run.pop()?;
            if self.block.is_none() {
                return Ok(false);
            }
        }
    }

    /// The record that `advance` moved to.
    #[inline]
    pub fn current(&self) -> &[u8] {
        self.block.as_ref().map_or(&[], |block| &block.bytes[self.current.clone()])
    }
}
