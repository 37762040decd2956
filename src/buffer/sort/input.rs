//! A sort while it takes records.
//!
//! Records go into the [arena](super::arena), which is charged as revocable memory while it grows.
//! When it is full or is refused more, it is sorted and written as a [run](super::runs), and its
//! pages are used again. When it is revoked, its pages go back as well. The minimum covers an arena
//! with a record as large as a block, so only a larger record can fail for want of memory. For one
//! of those the sort gives up its arena, and waits for other holders to give back what they can.
//!
//! Under a limit on rows, the arena is also sorted and cut back to the limit whenever it has about
//! twice as many. The last key that is kept becomes the *cutoff*, and records that do not come
//! before it are dropped as they arrive.

use super::arena::{ARENA_STEP_BYTES, MAX_ARENA_BYTES, SortArena, split_record};
use super::output::SortOutput;
use super::runs::SortedRuns;
use crate::account::Account;
#[cfg(feature = "arrow")]
use crate::buffer::grant::no_room_for_dictionaries;
use crate::buffer::grant::{MemoryGrant, MinimumMemory, block_bytes};
use crate::buffer::idle::Revocable;
use crate::error::{Error, ErrorKind, Result, size};

/// The longest key that is kept as the cutoff.
const MAX_CUTOFF_BYTES: usize = 1 << 10;
/// Under a limit on rows, at least this many are cut at a time, so that the sort is worth its cost.
const MIN_ROWS_TO_CUT: usize = 1 << 10;
/// The heap that does not depend on the records.
const FIXED_HEAP_BYTES: usize = SortedRuns::HEAP_BYTES + MAX_CUTOFF_BYTES;
/// The largest record is the memory limit divided by this, since a merge holds several at once.
const LARGEST_RECORD_DIVISOR: usize = 8;

/// What the caller chose in the builder.
#[derive(Clone, Copy, Debug)]
pub(super) struct SorterSettings {
    /// How many rows of the order are wanted. `usize::MAX` for all.
    pub row_limit: usize,
    pub threads: usize,
    pub compress: bool,
}

/// How to ask for memory.
#[derive(Clone, Copy)]
enum Asking {
    /// Take only what is free or can be evicted.
    AtOnce,
    /// Also wait for other holders to answer a revocation. The sort must have no arena.
    Patiently,
}

impl Asking {
    fn resize_working(self, grant: &mut MemoryGrant, bytes: usize) -> Result<bool> {
        match self {
            Self::AtOnce => grant.try_resize_working(bytes),
            Self::Patiently => grant.wait_to_resize_working(bytes),
        }
    }

    fn guarantee_blocks(self, grant: &mut MemoryGrant, bytes: usize) -> Result<bool> {
        match self {
            Self::AtOnce => grant.try_guarantee_blocks(bytes),
            Self::Patiently => grant.wait_to_guarantee_blocks(bytes),
        }
    }
}

pub(super) struct SortInput {
    /// `None` before the first record, and after its memory has been given back.
    arena: Option<SortArena>,
    runs: SortedRuns,
    settings: SorterSettings,
    block_bytes: usize,
    /// A key that as many records as the row limit are known not to exceed.
    cutoff: Option<Vec<u8>>,
    /// The heap that is charged beside the arena, the caller's scratch space included.
    heap_bytes: usize,
    /// Last, so that it outlives what it pays for.
    pub grant: MemoryGrant,
}

impl SortInput {
    /// Sets the minimum aside below `parent`, or fails. `scratch_bytes` is given the size of a
    /// block, and says how much heap the caller needs throughout.
    pub fn admit(
        parent: &Account,
        settings: SorterSettings,
        scratch_bytes: impl FnOnce(usize) -> usize,
    ) -> Result<Self> {
        let block_bytes = block_bytes(parent.limit());
        let runs = SortedRuns::new(block_bytes, settings.compress, settings.row_limit);
        let heap_bytes = FIXED_HEAP_BYTES + scratch_bytes(block_bytes);
        // Each part of the arena is rounded up to a step.
        let min_arena_bytes = 2 * block_bytes + 2 * ARENA_STEP_BYTES;
        let minimum =
            MinimumMemory { working: heap_bytes + min_arena_bytes, blocks: runs.min_guarantee() };
        let mut grant = MemoryGrant::admit(parent, "sort", minimum)?;
        grant.try_resize_working(heap_bytes)?;
        Ok(Self { arena: None, runs, settings, block_bytes, cutoff: None, heap_bytes, grant })
    }

    pub fn block_bytes(&self) -> usize {
        self.block_bytes
    }

    #[cfg(feature = "arrow")]
    pub fn row_limit(&self) -> usize {
        self.settings.row_limit
    }

    /// Whether a record with this key could be within the row limit. One that equals the cutoff
    /// could not, since it came later and the sort is stable.
    #[inline]
    pub fn wants_key(&self, key: &[u8]) -> bool {
        self.settings.row_limit > 0 && self.cutoff.as_deref().is_none_or(|cutoff| key < cutoff)
    }

    /// Whether no key is turned away.
    #[cfg(feature = "arrow")]
    pub fn wants_all_keys(&self) -> bool {
        self.settings.row_limit > 0 && self.cutoff.is_none()
    }

    /// Copies a record in, after spilling if there is no room for it.
    #[inline]
    pub fn push(&mut self, key: &[u8], value: &[u8]) -> Result<()> {
        self.answer_revocation()?;
        if !self.wants_key(key) {
            return Ok(());
        }
        let len = key.len() + value.len();
        if len > self.block_bytes {
            self.check_record_size(len, self.largest_record())?;
            self.require(len, |this, asking| {
                this.runs
                    .try_allow_record(len, |bytes| asking.guarantee_blocks(&mut this.grant, bytes))
            })?;
        }
        // Another thread may come to spill this record, and must not have to merge runs for that.
        self.runs.make_room_for_a_run(&mut self.grant)?;
        if !self.try_reserve(len, Asking::AtOnce)? {
            self.make_room(len)?;
        }
        let arena = self.arena.as_mut().expect("room was reserved");
        arena.push(key, value);

        let row_limit = self.settings.row_limit;
        if arena.rows().saturating_sub(row_limit) >= row_limit.max(MIN_ROWS_TO_CUT) {
            self.sort_arena()?;
            self.arena.iter_mut().for_each(SortArena::compact);
        }
        Ok(())
    }

    /// Spills a full arena, and reserves room in an empty one for a key and value of `len` bytes.
    #[cold]
    fn make_room(&mut self, len: usize) -> Result<()> {
        // The pages of a lopsided arena would keep every later run short, so a new one grows to suit the
        // records. And a merge answers no revocation, so it must not keep an empty arena from others.
        if self.arena.as_ref().is_some_and(SortArena::is_lopsided) || self.runs.is_one_from_full() {
            self.spill_and_free_arena()?;
            self.runs.make_room_for_a_run(&mut self.grant)?;
        } else {
            self.spill_arena()?;
        }
        self.require(len, |this, asking| this.try_reserve(len, asking))
    }

    /// Tries to make room in the arena for a key and value of `len` bytes.
    #[inline]
    fn try_reserve(&mut self, len: usize, asking: Asking) -> Result<bool> {
        let arena = match &mut self.arena {
            Some(arena) => arena,
            empty => {
                // The last quarter of the limit lets blocks go to disk in large requests, in the
                // background.
                let max_bytes =
                    (self.grant.block_account().highest_limit() / 4 * 3).max(2 * self.block_bytes);
                empty.insert(SortArena::new(max_bytes)?)
            }
        };
        arena.try_reserve(len, |resident| {
            asking.resize_working(&mut self.grant, self.heap_bytes + resident)
        })
    }

    /// Charges `more` bytes of the caller's heap, which it needs for a row of `row_bytes`.
    pub fn grow_scratch(&mut self, more: usize, row_bytes: usize) -> Result<()> {
        self.require(row_bytes, |this, asking| {
            let resident = this.arena.as_ref().map_or(0, SortArena::resident_bytes);
            asking.resize_working(&mut this.grant, this.heap_bytes + more + resident)
        })?;
        self.heap_bytes += more;
        Ok(())
    }

    /// Charges `more` bytes of heap for the caller's ordered dictionaries, until the sort ends.
    #[cfg(feature = "arrow")]
    pub fn charge_dictionaries(&mut self, more: usize) -> Result<()> {
        self.grow_scratch(more, more).map_err(|error| match error.kind() {
            ErrorKind::OutOfMemory => no_room_for_dictionaries(self.grant.block_account(), more),
            _ => error,
        })
    }

    /// Refunds the caller's heap, as of the next change in the charge.
    pub fn shrink_scratch(&mut self, less: usize) {
        self.heap_bytes -= less;
    }

    /// The most that a key and its value may take together, under the account's present limit.
    pub fn largest_record(&self) -> usize {
        (self.grant.block_account().highest_limit() / LARGEST_RECORD_DIVISOR)
            .clamp(self.block_bytes, MAX_ARENA_BYTES / 2)
    }

    /// Fails if `len` is over `largest`, which is a [`largest_record`](Self::largest_record).
    pub fn check_record_size(&self, len: usize, largest: usize) -> Result<()> {
        if len <= largest {
            return Ok(());
        }
        let message = format!(
            "a row of at least {} is too large to sort in {}, where the largest is {}. \
             Raise the limit to eight times the largest row.",
            size(len),
            size(self.grant.block_account().highest_limit()),
            size(largest)
        );
        Err(Error::new(ErrorKind::TooLarge, message))
    }

    /// Gets memory that a row of `row_bytes` cannot do without. If `try_get` is refused, the arena
    /// is given up and it is tried once more, patiently. A second refusal is an error.
    fn require(
        &mut self,
        row_bytes: usize,
        try_get: impl Fn(&mut Self, Asking) -> Result<bool>,
    ) -> Result<()> {
        if try_get(self, Asking::AtOnce)? {
            return Ok(());
        }
        self.spill_and_free_arena()?;
        if try_get(self, Asking::Patiently)? {
            return Ok(());
        }
        let account = self.grant.block_account();
        let message = format!(
            "{} has no room for a row of {}: only rows of up to {} are sure of it. \
             Raise the limit, or run less beside the sort.",
            account.path(),
            size(row_bytes),
            size(self.block_bytes)
        );
        Err(account.refusal(ErrorKind::OutOfMemory, row_bytes, message))
    }

    /// Sorts the arena and cuts it to the row limit. If it has that many, its last key is the cutoff.
    fn sort_arena(&mut self) -> Result<()> {
        let Some(arena) = &mut self.arena else { return Ok(()) };
        arena.sort(self.settings.row_limit, self.settings.threads)?;
        if arena.rows() == self.settings.row_limit {
            let (key, _) = split_record(arena.record(arena.rows() - 1));
            if key.len() <= MAX_CUTOFF_BYTES {
                self.cutoff = Some(key.to_vec());
            }
        }
        Ok(())
    }

    /// Empties the arena into a run. The arena keeps its pages, and their charge.
    fn spill_arena(&mut self) -> Result<()> {
        self.sort_arena()?;
        if let Some(arena) = self.arena.as_mut().filter(|arena| arena.rows() > 0) {
            self.runs.push(&mut self.grant, arena)?;
            arena.clear();
        }
        Ok(())
    }

    /// Empties the arena into a run, and gives its memory back.
    pub fn spill_and_free_arena(&mut self) -> Result<()> {
        self.grant.check_aborted()?;
        self.spill_arena()?;
        self.arena = None;
        self.grant.try_resize_working(self.heap_bytes)?;
        self.grant.answer_if_revoked();
        Ok(())
    }

    /// Ends the input. The arena's records stay in memory if all the runs can be read beside them.
    /// Otherwise they spill too, so that their memory can go to the merge.
    ///
    /// With `wants_copy`, it also tries to charge for the caller's copy of one record.
    pub fn finish(mut self, wants_copy: bool) -> Result<SortOutput> {
        self.grant.check_aborted()?;
        let mut has_copy = wants_copy && self.try_charge_copy()?;
        if has_copy == wants_copy && self.runs.try_read_all_at_once(&mut self.grant)? {
            self.sort_arena()?;
        } else {
            self.spill_and_free_arena()?;
            has_copy = has_copy || (wants_copy && self.try_charge_copy()?);
        }
        let Self { arena, mut runs, settings, heap_bytes, mut grant, .. } = self;
        let merger = runs.start_final_merge(&mut grant, arena)?;
        Ok(SortOutput::new(merger, runs, settings.row_limit, heap_bytes, has_copy, grant))
    }

    fn try_charge_copy(&mut self) -> Result<bool> {
        let heap_bytes = self.heap_bytes + self.runs.slot_bytes();
        let arena_bytes = self.arena.as_ref().map_or(0, SortArena::resident_bytes);
        let is_granted = self.grant.try_resize_working(heap_bytes + arena_bytes)?;
        if is_granted {
            self.heap_bytes = heap_bytes;
        }
        Ok(is_granted)
    }
}

impl Revocable for SortInput {
    fn grant(&self) -> &MemoryGrant {
        &self.grant
    }

    /// Spills the arena. Fails if the account has been aborted.
    #[inline]
    fn answer_revocation(&mut self) -> Result<()> {
        self.grant.check_aborted()?;
        if self.grant.is_revoked() { self.spill_and_free_arena() } else { Ok(()) }
    }
}
