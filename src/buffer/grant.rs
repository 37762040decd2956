//! One buffer's memory: two guarantees that are set aside at admission, and more while it lasts.
//!
//! A buffer gets an account of its own, with two below that:
//!
//! - `working` pays for its heap: rows that are not yet in a block, hash tables, the sorter's
//!   arena. It is one revocable reservation, which may grow past the minimum while there is room.
//! - `blocks` pays for the chunks that it is filling or has pinned, and for the index of the rest.
//!   Its sealed blocks are charged here too, but can be evicted.
//!
//! The two are prepaid apart, so that rows in memory can never take what spilling them needs.
//!
//! After admission, a request for more may evict chunks and block on the disk, but waits for another
//! holder only for a row that is larger than a block. A refusal is an ordinary answer, `Ok(false)`,
//! which the store's owner does not hear of: the buffer spills or does with less. A revocation sets a
//! flag, which the buffer looks at in each call, or [another thread](super::idle) between two.
//!
//! A buffer may also guarantee *spare* blocks, merely to go faster. The ledger asks only reservations
//! for memory, so the working one holds a byte above its minimum for each such block. That has the buffer
//! asked after larger holders, and an answer that has no working memory to give gives those blocks.
//!
//! Spare blocks are slow to give back, and some working memory only its owner can give. Both stop
//! short of the *room for others*, in which a scan or a writer can work without them.

use crate::account::{AbortWatch, Account, Reservation, Revocations};
use crate::budget::Kind;
use crate::error::{Error, ErrorKind, Result, size};
use crate::pool::{EvictionAction, Reporting};
use std::mem;

const MIN_BLOCK_BYTES: usize = 64 << 10;
const MAX_BLOCK_BYTES: usize = 256 << 10;
/// Between those sizes, a limit holds at least this many blocks.
const BLOCKS_IN_LIMIT: usize = 64;
/// The room for others is the limit divided by this, which holds three segments of a table.
const ROOM_FOR_OTHERS_DIVISOR: usize = 5;
/// Where a writer may need the room, it is at least this, or half of a smaller limit. A writer needs
/// that much to compress text.
const ROOM_FOR_A_WRITER: usize = 10 << 20;

/// The size of a block under an account's `limit`, which is a power of two.
pub(super) fn block_bytes(limit: usize) -> usize {
    1 << (limit / BLOCKS_IN_LIMIT).clamp(MIN_BLOCK_BYTES, MAX_BLOCK_BYTES).ilog2()
}

/// The bytes that a buffer cannot finish without.
#[derive(Clone, Copy)]
pub(super) struct MinimumMemory {
    /// Its heap.
    pub working: usize,
    /// The blocks that it is filling or has pinned, and the index of the rest.
    pub blocks: usize,
}

/// The memory of an admitted buffer. It goes back when this and the buffer's blocks have dropped.
pub(super) struct MemoryGrant {
    working: Reservation,
    blocks: Account,
    minimum: MinimumMemory,
    /// What the buffer last set its working memory to.
    working_bytes: usize,
    spare_blocks: usize,
    /// Whether no other thread can answer a revocation for it.
    is_tied_to_owner: bool,
    aborts: AbortWatch,
}

impl MemoryGrant {
    /// Opens the accounts of a buffer called `name`, and sets its minimum aside. The error of a
    /// refusal states that minimum.
    pub fn admit(parent: &Account, name: &str, minimum: MinimumMemory) -> Result<Self> {
        let total = minimum.working.saturating_add(minimum.blocks);
        let open = || {
            // As one request, so that two buffers cannot each get half of what they need.
            let whole = parent.child(name).prepaid(total).open()?;
            let working = whole.child("working").prepaid(minimum.working).open()?;
            let blocks = whole.child("blocks").prepaid(minimum.blocks).open()?;
            Ok(Self {
                working: working.reservation(Kind::Revocable, name),
                // Most blocks are read only once, so they should leave before any cached data.
                blocks: blocks.with_eviction_action(EvictionAction::SpillFirst),
                minimum,
                working_bytes: 0,
                spare_blocks: 0,
                is_tied_to_owner: false,
                aborts: AbortWatch::new(&whole),
            })
        };
        open().map_err(|cause: Error| {
            let why = match cause.kind() {
                ErrorKind::TooLarge => format!(", but its limit is {}", size(parent.limit())),
                _ => format!(". {cause}"),
            };
            let message = format!("{name} needs a minimum of {} to start{why}", size(total));
            cause.reworded(message)
        })
    }

    /// The account that the buffer's blocks must be built from.
    pub fn block_account(&self) -> &Account {
        &self.blocks
    }

    /// The tightest limit above the buffer.
    pub fn limit(&self) -> usize {
        self.blocks.limit()
    }

    /// Sets the charge for the working heap. On `false` it is unchanged, and the buffer must spill.
    /// Fails only if the account has been aborted.
    #[inline]
    pub fn try_resize_working(&mut self, bytes: usize) -> Result<bool> {
        let charge = self.working_charge(bytes);
        if self.is_tied_to_owner && !self.leaves_room_for_others(charge) {
            return self.check_aborted().map(|()| false);
        }
        let is_granted = is_granted(self.working.set_bytes_quietly(charge))?;
        if is_granted {
            self.working_bytes = bytes;
        }
        Ok(is_granted)
    }

    /// What the reservation must hold for so many bytes of working memory.
    #[inline]
    fn working_charge(&self, bytes: usize) -> usize {
        match self.spare_blocks {
            0 => bytes,
            spare_blocks => bytes.max(self.minimum.working).saturating_add(spare_blocks),
        }
    }

    /// Whether the reservation may be set to `charge`. If not, this starts revocation, as a refusal does.
    fn leaves_room_for_others(&self, charge: usize) -> bool {
        let growth = charge.saturating_sub(self.working.bytes().max(self.minimum.working));
        if growth == 0 {
            return true;
        }
        let wanted = growth.saturating_add(self.room_for_others());
        let has_room = wanted <= self.blocks.available();
        if !has_room {
            self.blocks.revoke_until_available(wanted);
        }
        has_room
    }

    fn room_for_others(&self) -> usize {
        let limit = self.limit();
        // Memory that only the owner can give back would starve even the store's first writer. Spare
        // blocks can be taken back, so they leave this much only once there has been a scan or a writer.
        let must_suit_a_writer = self.is_tied_to_owner || self.blocks.has_had_steps();
        let for_writers = if must_suit_a_writer { ROOM_FOR_A_WRITER } else { 0 };
        (limit / ROOM_FOR_OTHERS_DIVISOR).max(for_writers.min(limit / 2))
    }

    /// Says that only the buffer's owner can answer a revocation, and has it leave room for others.
    pub fn tie_to_owner(&mut self) {
        self.is_tied_to_owner = true;
    }

    /// Whether it holds more than its minimum, and so may be asked for memory.
    #[inline]
    pub fn has_surplus(&self) -> bool {
        self.spare_blocks > 0 || self.working_surplus() > 0
    }

    /// The working memory that is above the minimum.
    #[inline]
    pub fn working_surplus(&self) -> usize {
        self.working_bytes.saturating_sub(self.minimum.working)
    }

    /// As [`try_resize_working`](Self::try_resize_working), on the terms of
    /// [`wait_to_guarantee_blocks`](Self::wait_to_guarantee_blocks).
    pub fn wait_to_resize_working(&mut self, bytes: usize) -> Result<bool> {
        loop {
            self.answer_revocation();
            match self.working.set_bytes_patiently(self.working_charge(bytes)) {
                // We were asked for memory while we waited, and have none left to give.
                Err(error) if error.kind() == ErrorKind::Revoked => {}
                outcome => return is_granted(outcome.map(|()| self.working_bytes = bytes)),
            }
        }
    }

    /// How much the guarantee for blocks may grow by merely to make the buffer faster.
    pub fn spare_bytes(&self) -> usize {
        // Working memory that anyone can take back is as good as room, for up to half of that.
        let room = self.room_for_others();
        let reclaimable =
            if self.is_tied_to_owner { 0 } else { self.working_surplus().min(room / 2) };
        self.blocks.available().saturating_sub(room - reclaimable)
    }

    /// As [`try_guarantee_blocks`](Self::try_guarantee_blocks), where the guarantee then has so many
    /// `spare_blocks`. Asking for less than before is never refused.
    pub fn try_guarantee_with_spares(&mut self, bytes: usize, spare_blocks: usize) -> Result<bool> {
        let spare_before = mem::replace(&mut self.spare_blocks, spare_blocks);
        let is_granted =
            self.try_resize_working(self.working_bytes)? && self.try_guarantee_blocks(bytes)?;
        if !is_granted && spare_blocks > spare_before {
            self.spare_blocks = spare_before;
            self.try_resize_working(self.working_bytes)?;
        }
        Ok(is_granted)
    }

    /// Sets the guarantee for blocks, to no less than its minimum. On `false` it is unchanged.
    /// Fails only if the account has been aborted.
    pub fn try_guarantee_blocks(&mut self, bytes: usize) -> Result<bool> {
        is_granted(self.blocks.try_set_prepaid(bytes.max(self.minimum.blocks)))
    }

    /// Fails if the account has been aborted. Costs one atomic load, so it can be done for each row.
    #[inline]
    pub fn check_aborted(&self) -> Result<()> {
        self.aborts.check()
    }

    /// As [`try_guarantee_blocks`](Self::try_guarantee_blocks), for memory that the buffer cannot go
    /// on without. It asks other holders for theirs, and waits while an answer is due.
    ///
    /// The buffer must have given up all its own revocable memory, so that two buffers never wait
    /// for each other.
    pub fn wait_to_guarantee_blocks(&mut self, bytes: usize) -> Result<bool> {
        self.answer_revocation();
        is_granted(self.blocks.set_prepaid(bytes.max(self.minimum.blocks)))
    }

    /// Whether working memory is wanted back. Costs one atomic load.
    #[inline]
    pub fn is_revoked(&self) -> bool {
        self.working.is_revoked()
    }

    /// Says that the buffer has given back all that it is going to.
    pub fn answer_revocation(&mut self) {
        self.working.answer_revocation();
    }

    /// For a buffer that has just given memory back, for whatever reason. That is its answer to any
    /// open request, which must not go on to take its spare blocks too.
    pub fn answer_if_revoked(&mut self) {
        if self.is_revoked() {
            self.answer_revocation();
        }
    }

    /// Says that the working memory can never be given back, so that nobody asks for it.
    pub fn make_irrevocable(&mut self) {
        // If a limit on user memory refuses it, it counts as system memory, since the buffer has
        // been admitted and must finish.
        let _ = self.working.convert(Kind::User).or_else(|_| self.working.convert(Kind::System));
    }

    pub fn revocations(&self) -> Revocations {
        self.working.revocations()
    }
}

/// The error of a buffer that needs `bytes` more to keep its ordered dictionaries whole.
pub(super) fn no_room_for_dictionaries(account: &Account, bytes: usize) -> Error {
    let message = format!(
        "{} has no room for {} of ordered dictionaries, which it must keep whole. \
         Raise the limit, or mark their fields as not ordered.",
        account.path(),
        size(bytes)
    );
    account.reporting(Reporting::Never).refusal(ErrorKind::OutOfMemory, bytes, message)
}

/// Turns every failure but an abort into a refusal. That includes a disk that is too full to evict
/// for the buffer, which may still finish within the memory that it has.
#[inline]
fn is_granted(outcome: Result<()>) -> Result<bool> {
    match outcome {
        Ok(()) => Ok(true),
        Err(error) if error.kind() == ErrorKind::Aborted => Err(error),
        Err(_) => Ok(false),
    }
}
