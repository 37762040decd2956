//! The memory of a queue or a partitioned buffer, measured in blocks.

use super::{BLOCK_INDEX_BYTES, Grant, Minimum, block_bytes};
use crate::account::{Account, Reservation};
use crate::error::{ErrorKind, Result, size};
use crate::os::page_size;
use crate::pool::Reporting;

/// Blocks' worth of heap that come and go within a call: a stage being finished, a block being
/// split, and the lists of rows that are being dealt.
const SCRATCH: usize = 4;
/// Blocks that are set aside for chunks: one being built, one being read, and the index
/// as it grows.
const CHUNKS: usize = 4;
/// A block has at most one row for this many bytes, which bounds what is kept for each row.
const ROW_BYTES: usize = 32;
/// The copies of an outsize block that can exist at once, and those of them on the heap.
const WIDE_COPIES: usize = 6;
const WIDE_ON_HEAP: usize = 4;

/// What a buffer needs in order to finish.
pub(crate) struct Needs {
    /// The format's overhead for one block.
    pub overhead: usize,
    /// The blocks of staged rows that are always allowed.
    pub staged_blocks: usize,
    /// The caller's bytes for each row of a table. A table of one block is always allowed.
    pub table_row_bytes: usize,
    /// Heap that is held throughout.
    pub fixed: usize,
}

pub(crate) struct Room {
    grant: Grant,
    block: usize,
    overhead: usize,
    /// The rows and tables that the minimum covers.
    allowance: usize,
    minimum: usize,
    /// What is charged above the minimum.
    surplus: usize,
    /// By how much the largest block passes `block`, and the charge for its copies.
    wider: usize,
    wide_copies: Option<Reservation>,
    /// At least the blocks that are live, which the buffer counts.
    pub blocks: usize,
    /// What is set aside for their index, above the minimum.
    index: usize,
}

impl Room {
    pub fn admit(parent: &Account, name: &str, needs: Needs) -> Result<Self> {
        let Needs { overhead, staged_blocks, table_row_bytes, fixed } = needs;
        let block = block_bytes(parent.limit()).max((4 * overhead).next_multiple_of(page_size()));
        let table = (block / ROW_BYTES).saturating_mul(table_row_bytes).saturating_add(2 * block);
        let allowance = table.max(staged_blocks * block);
        let minimum = allowance.saturating_add(fixed).min(isize::MAX as usize) + SCRATCH * block;
        let mut grant =
            Grant::admit(parent, name, Minimum { working: minimum, blocks: CHUNKS * block })?;
        grant.try_resize(minimum)?;
        Ok(Self {
            grant,
            block,
            overhead,
            allowance,
            minimum,
            surplus: 0,
            wider: 0,
            wide_copies: None,
            blocks: 0,
            index: 0,
        })
    }

    pub fn grant(&mut self) -> &mut Grant {
        &mut self.grant
    }

    pub fn account(&self) -> &Account {
        self.grant.account()
    }

    pub fn block(&self) -> usize {
        self.block
    }

    pub fn block_rows(&self) -> usize {
        self.block / ROW_BYTES
    }

    pub fn overhead(&self) -> usize {
        self.overhead
    }

    /// Whether memory is wanted back. Fails if the account was aborted.
    pub fn is_revoked(&self) -> Result<bool> {
        self.account().check_aborted().map(|()| self.grant.is_revoked())
    }

    /// The bytes that revocation can take.
    pub fn surplus(&self) -> usize {
        self.surplus
    }

    /// Whether the minimum alone covers so many bytes of rows or tables.
    pub fn always_allows(&self, bytes: usize) -> bool {
        bytes <= self.allowance + self.wider
    }

    /// Charges for `inside`, which the minimum covers as far as it goes, and for all of `beside`.
    /// Holding less is never refused. Fails if the account was aborted.
    pub fn try_hold(&mut self, inside: usize, beside: usize) -> Result<bool> {
        let surplus = inside.saturating_sub(self.allowance + self.wider) + beside;
        let held = self.grant.try_resize(self.minimum + surplus)? || surplus <= self.surplus;
        if held {
            self.surplus = surplus;
        }
        Ok(held)
    }

    /// Has the guarantee follow the index of the blocks, a step at a time.
    pub fn try_cover_index(&mut self) -> Result<bool> {
        let (needed, step) = (self.blocks * BLOCK_INDEX_BYTES, self.block / 4);
        if needed.abs_diff(self.index) < step {
            return Ok(true);
        }
        let covered = self.try_set_aside(self.wider, needed)?;
        if covered {
            self.index = needed;
        }
        Ok(covered)
    }

    fn try_set_aside(&mut self, wider: usize, index: usize) -> Result<bool> {
        // The two chunks are charged in whole pages.
        let rounding = 2 * (wider.next_multiple_of(page_size()) - wider);
        self.grant.try_set_aside(CHUNKS * self.block + WIDE_COPIES * wider + rounding + index)
    }

    /// The heap allowed to a block whose first row takes `first`. Where that is more than usual,
    /// what is needed to write and read the block is set aside for as long as the buffer lives.
    pub fn limit_for(&mut self, first: usize, reporting: Reporting) -> Result<usize> {
        if first <= self.block - self.block / 4 {
            return Ok(self.block);
        }
        let wanted = first.saturating_add(self.block / 2);
        let (wider, limit) = (wanted - self.block, self.grant.limit());
        let possible = wider <= limit / 2 / WIDE_COPIES;
        if wider > self.wider && possible && self.try_set_aside(wider, self.index)? {
            self.wide_copies = None;
            self.wide_copies =
                Some(self.account().reporting(reporting).reserve(WIDE_ON_HEAP * wider)?);
            self.wider = wider;
        }
        if first <= self.block + self.wider {
            return Ok(wanted.min(self.block + self.wider));
        }
        let (path, row, needs) =
            (self.account().path(), size(first), size(wider.saturating_mul(WIDE_COPIES)));
        let (kind, why) = match possible {
            true => (ErrorKind::OutOfMemory, "others hold too much of"),
            false => (ErrorKind::TooLarge, "that is over half of"),
        };
        let message = format!(
            "{path} needs {needs} to write and read a row that takes {row}, and {why} its limit of {}",
            size(limit)
        );
        Err(self.account().reporting(reporting).refusal(
            kind,
            wider.saturating_mul(WIDE_COPIES),
            message,
        ))
    }
}
