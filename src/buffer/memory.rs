//! How a queue or a partitioned buffer divides its [grant](super::grant).
//!
//! Everything is measured in blocks. The working minimum is charged from the start, and has:
//!
//! - the *allowance*, for staged rows (those not yet in a block) or for one hash table of a join;
//! - scratch space for what comes and goes within a call;
//! - the buffer's fixed heap.
//!
//! What the buffer holds beyond that is its *surplus*, which is all that revocation can take. The
//! guarantee for blocks covers the few that are in use, and follows the index of all the others.
//! When it cannot, or that index grows large, the buffer pages the index out. So no amount of data
//! needs more than the minimum.
//!
//! A row that is too large for a block gets an *oversize* one. What is needed to write and read the
//! largest such block is added to the guarantee, and stays there for as long as the buffer lives.
//! So does the memory for what all the blocks *share*, which is their dictionaries.

use super::grant::{MemoryGrant, MinimumMemory, block_bytes};
use super::run::BLOCK_INDEX_BYTES;
use crate::account::{Account, Charge, Reservation};
use crate::error::{ErrorKind, Result, size};
use crate::os::page_size;
use crate::pool::{HeapUse, Reporting};

/// Blocks' worth of heap that come and go within a call: staged rows being finished, a block being
/// split, and the lists of rows that are being partitioned.
const SCRATCH_BLOCKS: usize = 4;
/// Blocks that are guaranteed as chunks: one being built, one being read, and the index as it grows.
const GUARANTEED_BLOCKS: usize = 4;
/// A block is at least this many times its format's overhead, so that wide schemas fit some rows.
const MIN_BLOCK_OVERHEADS: usize = 4;
/// A block has at most one row for this many bytes, which bounds what is kept for each row.
const BLOCK_BYTES_PER_ROW: usize = 32;
/// The copies of an oversize block that can exist at once, on the heap and as chunks.
const OVERSIZE_HEAP_COPIES: usize = 4;
const OVERSIZE_CHUNK_COPIES: usize = 2;
const OVERSIZE_COPIES: usize = OVERSIZE_HEAP_COPIES + OVERSIZE_CHUNK_COPIES;

/// The index is paged out when it passes the limit divided by this. Blocks whose index is so large
/// cannot all be in memory, so few spill only for the sake of it.
const INDEX_LIMIT_DIVISOR: usize = 32;
/// Staged rows may take the limit divided by this, or `MIN_STAGING_CAP` if that is more. They cannot
/// spill, and short columns are on the heap, where the allocator keeps what each thread has once used. So all
/// the other rows go to blocks, however much memory is free.
const STAGING_LIMIT_DIVISOR: usize = 128;
const MIN_STAGING_CAP: usize = 1 << 20;
/// For a schema that is so wide that its blocks are larger than usual, the cap is this many blocks.
const MIN_STAGING_CAP_BLOCKS: usize = 4;

/// Whether a buffer that is refused the memory for a large row can make room by itself.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum OversizeAttempt {
    /// It can give up its surplus and ask again, so this neither waits nor is reported.
    First,
    /// It has no surplus. This waits for the holders of revocable memory, and a refusal is final.
    Last,
}

/// What a buffer needs in order to finish.
pub(super) struct MemoryNeeds {
    /// What its format takes for one block, beside the rows.
    pub block_overhead: usize,
    /// The blocks' worth of staged rows that are always allowed.
    pub staged_blocks: usize,
    /// The caller's bytes for each row of a table. A table of one block is always allowed.
    pub table_row_bytes: usize,
    /// Heap that is held throughout.
    pub fixed_bytes: usize,
}

pub(super) struct BufferMemory {
    /// The most heap that staging has used. First, so that it leaves before it is refunded.
    staging_peak: HeapUse,
    grant: MemoryGrant,
    block_bytes: usize,
    block_overhead: usize,
    /// The bytes of staged rows or tables that the minimum covers.
    allowance: usize,
    /// The working minimum, which is always charged.
    minimum: usize,
    /// What is charged above the minimum.
    surplus: usize,
    /// By how much the largest block may pass `block_bytes`.
    oversize: usize,
    /// The charge for that excess in the copies on the heap, paid from the guarantee for blocks.
    oversize_copies: Option<Reservation>,
    /// What the blocks share, which is here so that it is freed with its charge.
    #[cfg(feature = "arrow")]
    shared: Vec<std::sync::Arc<dyn Send + Sync>>,
    /// Covers `shared`, and is paid from the guarantee for blocks.
    shared_charge: Charge,
    /// The most heap that staged rows may hold, beside the excess of one oversize block.
    staging_cap: usize,
    /// The bytes of index above which it is paged out, even if they could be guaranteed.
    index_cap: usize,
    /// At least the blocks whose index entries are in memory. The buffer keeps this up to date.
    pub indexed_blocks: usize,
    /// What is guaranteed for their index, above the minimum.
    index_bytes: usize,
}

impl BufferMemory {
    /// Sets the minimum aside below `parent`, or fails.
    pub fn admit(parent: &Account, name: &str, needs: MemoryNeeds) -> Result<Self> {
        let MemoryNeeds { block_overhead, staged_blocks, table_row_bytes, fixed_bytes } = needs;
        let min_block_bytes = (MIN_BLOCK_OVERHEADS * block_overhead).next_multiple_of(page_size());
        let limit = parent.limit();
        let block_bytes = block_bytes(limit).max(min_block_bytes);
        // The caller's figures may be absurd. Then the sums saturate, and admission fails.
        let callers_bytes = (block_bytes / BLOCK_BYTES_PER_ROW).saturating_mul(table_row_bytes);
        let one_block_table = callers_bytes.saturating_add(2 * block_bytes);
        let allowance = one_block_table.max(staged_blocks * block_bytes);
        let held = allowance.saturating_add(fixed_bytes).min(isize::MAX as usize);
        let minimum = held + SCRATCH_BLOCKS * block_bytes;

        let blocks = GUARANTEED_BLOCKS * block_bytes;
        let mut grant =
            MemoryGrant::admit(parent, name, MinimumMemory { working: minimum, blocks })?;
        grant.try_resize_working(minimum)?;
        Ok(Self {
            staging_peak: parent.page_source().heap_use(0),
            #[cfg(feature = "arrow")]
            shared: Vec::new(),
            shared_charge: grant.block_account().empty_charge(),
            grant,
            block_bytes,
            block_overhead,
            allowance,
            minimum,
            surplus: 0,
            oversize: 0,
            oversize_copies: None,
            staging_cap: (limit / STAGING_LIMIT_DIVISOR)
                .max(MIN_STAGING_CAP)
                .max(MIN_STAGING_CAP_BLOCKS * block_bytes),
            index_cap: limit / INDEX_LIMIT_DIVISOR,
            indexed_blocks: 0,
            index_bytes: 0,
        })
    }

    pub fn shared_grant(&self) -> &MemoryGrant {
        &self.grant
    }

    pub fn grant(&mut self) -> &mut MemoryGrant {
        &mut self.grant
    }

    /// The account that the buffer's blocks must be built from.
    pub fn block_account(&self) -> &Account {
        self.grant.block_account()
    }

    pub fn block_bytes(&self) -> usize {
        self.block_bytes
    }

    pub fn max_block_rows(&self) -> usize {
        self.block_bytes / BLOCK_BYTES_PER_ROW
    }

    /// What the format takes for one block, beside the rows.
    pub fn block_overhead(&self) -> usize {
        self.block_overhead
    }

    /// Whether memory is wanted back. Fails if the account has been aborted.
    pub fn is_revoked(&self) -> Result<bool> {
        self.grant.check_aborted()?;
        Ok(self.grant.is_revoked())
    }

    /// The bytes that revocation can take.
    pub fn surplus(&self) -> usize {
        self.surplus
    }

    /// Whether the minimum alone covers so many bytes of staged rows or tables.
    pub fn minimum_covers(&self, bytes: usize) -> bool {
        bytes <= self.allowance + self.oversize
    }

    /// Whether so many bytes of staged rows may be on the heap, if there is memory for them.
    pub fn is_within_staging_cap(&self, bytes: usize) -> bool {
        bytes <= self.staging_cap + self.oversize
    }

    /// Notes that so many bytes of rows are staged, and as many of scratch space may be in use.
    pub fn note_staged(&mut self, bytes: usize) {
        let heap_bytes = bytes + bytes.min(SCRATCH_BLOCKS * self.block_bytes);
        self.staging_peak.bytes = self.staging_peak.bytes.max(heap_bytes);
    }

    /// Sets the charge to what the buffer holds, or is about to, and says whether it may.
    ///
    /// The allowance pays for `in_allowance` as far as it goes, and for none of `on_top`. Holding
    /// less than before is never refused. Fails if the account has been aborted.
    pub fn try_hold(&mut self, in_allowance: usize, on_top: usize) -> Result<bool> {
        let surplus = in_allowance.saturating_sub(self.allowance + self.oversize) + on_top;
        let granted = self.grant.try_resize_working(self.minimum + surplus)?;
        let may_hold = granted || surplus <= self.surplus;
        if may_hold {
            self.surplus = surplus;
        }
        Ok(may_hold)
    }

    /// Has the guarantee follow the [index](Self::indexed_blocks). On `false` the buffer must page
    /// that out.
    ///
    /// The guarantee moves only in steps, so that most calls do not reach the ledger. Its minimum
    /// has room for the index to be more than a step ahead.
    pub fn try_cover_index(&mut self) -> Result<bool> {
        let step = self.index_step();
        if (self.indexed_blocks * BLOCK_INDEX_BYTES).abs_diff(self.index_bytes) < step {
            return Ok(true);
        }
        self.try_guarantee_index()
    }

    /// As [`try_cover_index`](Self::try_cover_index), for a buffer that is about to turn to other
    /// partitions. It leaves at most a quarter of a step uncovered, so that the rest is theirs to use.
    pub fn try_settle_index(&mut self) -> Result<bool> {
        if self.indexed_blocks * BLOCK_INDEX_BYTES <= self.index_bytes + self.index_step() / 4 {
            return Ok(true);
        }
        self.try_guarantee_index()
    }

    fn index_step(&self) -> usize {
        self.block_bytes / 2
    }

    fn try_guarantee_index(&mut self) -> Result<bool> {
        let needed = self.indexed_blocks * BLOCK_INDEX_BYTES;
        let guarantee = self.block_guarantee(self.oversize, needed);
        let is_covered = needed <= self.index_cap && self.grant.try_guarantee_blocks(guarantee)?;
        if is_covered {
            self.index_bytes = needed;
        }
        Ok(is_covered)
    }

    /// Asks for the guarantee of a larger oversize block, and says whether it was given.
    fn guarantee_oversize(&mut self, oversize: usize, must_wait: bool) -> Result<bool> {
        let guarantee = self.block_guarantee(oversize, self.index_bytes);
        if must_wait {
            self.grant.wait_to_guarantee_blocks(guarantee)
        } else {
            self.grant.try_guarantee_blocks(guarantee)
        }
    }

    fn block_guarantee(&self, oversize: usize, index_bytes: usize) -> usize {
        let usual = GUARANTEED_BLOCKS * self.block_bytes;
        let on_heap = OVERSIZE_HEAP_COPIES * oversize;
        // Chunks are charged in whole pages.
        let in_chunks = OVERSIZE_CHUNK_COPIES * oversize.next_multiple_of(page_size());
        usual + on_heap + in_chunks + index_bytes + self.shared_bytes()
    }

    /// Keeps something that the blocks share alive for as long as this is.
    #[cfg(feature = "arrow")]
    pub fn own_shared(&mut self, shared: std::sync::Arc<dyn Send + Sync>) {
        self.shared.push(shared);
    }

    /// What has been set aside for all that the blocks share.
    pub fn shared_bytes(&self) -> usize {
        self.shared_charge.bytes()
    }

    /// Sets `more` bytes aside for what the blocks share, and says whether there was room. With
    /// `must_wait` it waits for the holders of revocable memory, so the buffer must have no surplus.
    #[cfg(feature = "arrow")]
    pub fn try_grow_shared(&mut self, more: usize, must_wait: bool) -> Result<bool> {
        let guarantee = self.block_guarantee(self.oversize, self.index_bytes) + more;
        let is_granted = if must_wait {
            self.grant.wait_to_guarantee_blocks(guarantee)?
        } else {
            self.grant.try_guarantee_blocks(guarantee)?
        };
        if is_granted {
            let bytes = self.shared_bytes() + more;
            self.grant.block_account().grow_charge(&mut self.shared_charge, bytes)?;
        }
        Ok(is_granted)
    }

    /// The most heap that a block may hold, if with its first row it holds `first_row_bytes`.
    ///
    /// Where that calls for a larger oversize block than any before, the memory for it is set aside.
    /// Fails with `TooLarge` if that is over half of the limit, and with `OutOfMemory` if it is
    /// refused.
    pub fn block_limit_for(
        &mut self,
        first_row_bytes: usize,
        attempt: OversizeAttempt,
    ) -> Result<usize> {
        if first_row_bytes <= self.block_bytes - self.block_bytes / 4 {
            return Ok(self.block_bytes);
        }
        // Half a block more lets small rows follow, and a slightly larger row come without asking.
        let wanted = first_row_bytes.saturating_add(self.block_bytes / 2);
        let oversize = wanted - self.block_bytes;
        let limit = self.block_account().highest_limit();
        let is_possible = oversize <= limit / 2 / OVERSIZE_COPIES;
        let reporting = match attempt {
            OversizeAttempt::First => Reporting::Never,
            OversizeAttempt::Last => Reporting::Always,
        };
        // The half block to spare is not worth waiting for.
        let must_wait =
            attempt == OversizeAttempt::Last && first_row_bytes > self.block_bytes + self.oversize;
        // Nor is it worth failing for.
        let without_spare = must_wait.then(|| first_row_bytes - self.block_bytes);
        for oversize in [Some(oversize), without_spare].into_iter().flatten() {
            if oversize > self.oversize
                && is_possible
                && self.guarantee_oversize(oversize, must_wait)?
            {
                // The old charge goes first, since the guarantee has no room for both.
                self.oversize_copies = None;
                let account = self.block_account().reporting(reporting);
                self.oversize_copies = Some(account.reserve(OVERSIZE_HEAP_COPIES * oversize)?);
                self.oversize = oversize;
            }
        }
        // Even after a refusal, the row may fit in what there is.
        let largest_block = self.block_bytes + self.oversize;
        if first_row_bytes <= largest_block {
            return Ok(wanted.min(largest_block));
        }

        let needed = oversize.saturating_mul(OVERSIZE_COPIES);
        let (kind, why) = match is_possible {
            true => (ErrorKind::OutOfMemory, "others hold too much of"),
            false => (ErrorKind::TooLarge, "that is over half of"),
        };
        let message = format!(
            "{} needs {} to write and read a row that takes {}, and {why} its limit of {}",
            self.block_account().path(),
            size(needed),
            size(first_row_bytes),
            size(limit)
        );
        Err(self.block_account().reporting(reporting).refusal(kind, needed, message))
    }
}
