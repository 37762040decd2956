//! The state machine of one chunk, in one atomic word.
//!
//! A chunk is *building* while it is a `ChunkBuilder`, which owns its pages and needs no word.
//! From sealing on, the word holds a phase, four flags and a count of pins.
//!
//! | Move          | From                                     | To                         | Locked    |
//! |---------------|------------------------------------------|----------------------------|-----------|
//! | seal          | building                                 | resident, owned            | yes       |
//! | `pin`         | any                                      | one more pin               | no        |
//! | `unpin`       | any                                      | one pin fewer              | no        |
//! | `disown`      | owned                                    | not owned                  | no        |
//! | `watch_pins`  | pinned                                   | watched                    | yes       |
//! | `begin_write` | resident, owned, not on disk or writing  | writing                    | yes       |
//! | `end_write`   | writing                                  | on disk, or as before      | yes       |
//! | `evict`       | resident, owned, on disk, no pins        | spilled                    | yes       |
//! | `begin_load`  | spilled, pinned                          | loading                    | yes       |
//! | `end_load`    | loading                                  | resident, spilled or lost  | yes       |
//! | `give_up_disk_copy` | spilled or lost, owned, no pins    | not on disk, to be freed   | no        |
//!
//! The last column says whether the move is made under the store's lock. The owner, each pin and a
//! write are *claims*, and a chunk that has none is *freed*. Exactly one move makes it so, and
//! tells its caller to release what the chunk holds. No move leads out of that state, since only an
//! owner or a pin can make a pin. A pin on a chunk that is not resident gives no bytes yet, but
//! keeps the chunk from being evicted again once it is loaded.

use crate::sync::{AtomicU64, Ordering};

const PHASE: u64 = 0b11;
const OWNED: u64 = 1 << 2;
const ON_DISK: u64 = 1 << 3;
const WRITING: u64 = 1 << 4;
/// A request is waiting for the pins to go; see `pin_watch`. This is not a claim.
const WATCHED: u64 = 1 << 5;
/// One pin. The 58 bits of the count take decades to overflow, even with `mem::forget`.
const PIN: u64 = 1 << 6;

#[derive(Clone, Copy, PartialEq, Eq, Debug)]
pub(super) enum Phase {
    Resident = 0,
    Spilled = 1,
    Loading = 2,
    /// The only copy failed its checksum.
    Lost = 3,
}

/// What is left on a chunk when one claim has gone.
#[must_use]
#[derive(PartialEq, Eq, Debug)]
pub(super) enum Remaining {
    OtherClaims,
    /// It has other claims but no pin, and is watched: the caller must wake the waiters.
    Watcher,
    /// The chunk is freed: the caller must release it.
    NoClaim,
}

#[must_use]
#[derive(PartialEq, Eq, Debug)]
pub(super) enum EvictionAttempt {
    /// It is spilled now, and the caller must free its memory.
    Evicted,
    Pinned,
    /// It needs a disk copy first.
    Unwritten,
    /// Another thread is writing or releasing it, and will notify the pool.
    Busy,
}

pub(super) struct ChunkState(AtomicU64);

#[inline]
fn phase(word: u64) -> Phase {
    match word & PHASE {
        0 => Phase::Resident,
        1 => Phase::Spilled,
        2 => Phase::Loading,
        _ => Phase::Lost,
    }
}

#[inline]
fn remaining(word: u64) -> Remaining {
    // The usual case is tested by itself, so that an unpin costs one branch.
    if word & (OWNED | WATCHED) == OWNED {
        return Remaining::OtherClaims;
    }
    std::hint::cold_path();
    if word >= PIN {
        Remaining::OtherClaims
    } else if word & (OWNED | WRITING) == 0 {
        Remaining::NoClaim
    } else if word & WATCHED != 0 {
        Remaining::Watcher
    } else {
        Remaining::OtherClaims
    }
}

impl ChunkState {
    #[inline]
    pub fn sealed() -> Self {
        Self(AtomicU64::new(Phase::Resident as u64 | OWNED))
    }

    /// For a chunk that starts its life on the disk.
    pub fn spilled() -> Self {
        Self(AtomicU64::new(Phase::Spilled as u64 | OWNED | ON_DISK))
    }

    /// Whether it is spilled, and its owner has the only claim. Only the owner can change that.
    pub fn is_only_on_disk(&self) -> bool {
        // Acquire: pairs with `end_write`, as in `is_on_disk`.
        self.0.load(Ordering::Acquire) & !WATCHED == Phase::Spilled as u64 | OWNED | ON_DISK
    }

    /// Whether it is spilled or lost, and its owner has the only claim.
    pub fn is_idle_on_disk(&self) -> bool {
        // Acquire: pairs with `end_write`, as in `is_on_disk`.
        let word = self.0.load(Ordering::Acquire);
        word & !(PHASE | WATCHED) == OWNED | ON_DISK && phase(word) != Phase::Resident
    }

    /// Passes the extent of a chunk that is only on the disk to its owner, who must then free the
    /// chunk without pinning it.
    pub fn give_up_disk_copy(&self) {
        // Relaxed: only the owner, who is on this thread, reads the flag again.
        self.0.fetch_and(!ON_DISK, Ordering::Relaxed);
    }

    #[inline]
    pub fn phase(&self) -> Phase {
        // Acquire: pairs with `end_load`, so that "resident" comes with the bytes.
        phase(self.0.load(Ordering::Acquire))
    }

    #[inline]
    pub fn is_resident(&self) -> bool {
        self.phase() == Phase::Resident
    }

    #[inline]
    pub fn is_on_disk(&self) -> bool {
        // Acquire: pairs with `end_write`, so that the flag comes with the extent.
        self.0.load(Ordering::Acquire) & ON_DISK != 0
    }

    pub fn is_pinned(&self) -> bool {
        self.0.load(Ordering::Relaxed) >= PIN
    }

    /// Whether writing the chunk now would let it be evicted.
    pub fn wants_write(&self) -> bool {
        self.0.load(Ordering::Relaxed) & !WATCHED == Phase::Resident as u64 | OWNED
    }

    /// The caller must own the chunk or have a pin on it.
    #[inline]
    pub fn pin(&self) -> Phase {
        self.pin_and_if_first(|| ())
    }

    /// As `pin`, and then calls `first` if the chunk had no pin.
    #[inline]
    pub fn pin_and_if_first(&self, first: impl FnOnce()) -> Phase {
        // Acquire: pairs with `end_load`, as in `phase`.
        let before = self.0.fetch_add(PIN, Ordering::Acquire);
        if before < PIN {
            first();
        }
        phase(before)
    }

    #[inline]
    pub fn unpin(&self) -> Remaining {
        self.give_up(PIN)
    }

    #[inline]
    pub fn disown(&self) -> Remaining {
        self.give_up(OWNED)
    }

    #[inline]
    fn give_up(&self, claim: u64) -> Remaining {
        // Release: whoever frees or evicts the chunk must see that our reads are over.
        // Acquire: that may be us.
        remaining(self.0.fetch_sub(claim, Ordering::AcqRel) - claim)
    }

    /// Has the last unpin report a [`Remaining::Watcher`]. Returns `false` if there is no pin.
    #[must_use]
    pub fn watch_pins(&self) -> bool {
        let watch = |word| (word >= PIN).then_some(word | WATCHED);
        // Release: pairs with `give_up`, so that whoever sees the flag finds the pool listed.
        self.0.fetch_update(Ordering::Release, Ordering::Relaxed, watch).is_ok()
    }

    pub fn unwatch_pins(&self) {
        self.0.fetch_and(!WATCHED, Ordering::Relaxed);
    }

    #[cfg(test)]
    pub fn are_pins_watched(&self) -> bool {
        self.0.load(Ordering::Relaxed) & WATCHED != 0
    }

    /// On `true` the caller may read the bytes, and owes an `end_write`.
    #[must_use]
    pub fn begin_write(&self) -> bool {
        let begin = |word| {
            (word & (PHASE | OWNED | ON_DISK | WRITING) == Phase::Resident as u64 | OWNED)
                .then_some(word | WRITING)
        };
        // Relaxed: the store's lock orders this after the seal.
        self.0.fetch_update(Ordering::Relaxed, Ordering::Relaxed, begin).is_ok()
    }

    pub fn end_write(&self, written: bool) -> Remaining {
        // Taking ON_DISK from WRITING clears the one flag and sets the other in a single step.
        self.give_up(if written { WRITING - ON_DISK } else { WRITING })
    }

    pub fn evict(&self) -> EvictionAttempt {
        const EVICTABLE: u64 = Phase::Resident as u64 | OWNED | ON_DISK;
        const EVICTED: u64 = Phase::Spilled as u64 | OWNED | ON_DISK;
        // Acquire: pairs with `give_up`, so that no reader is left when the memory is reused.
        let evict =
            |word| self.0.compare_exchange(word, EVICTED, Ordering::Acquire, Ordering::Relaxed);
        // The flag stays for a moment after the last unpin, and is no obstacle.
        let outcome = match evict(EVICTABLE) {
            Err(word) if word == EVICTABLE | WATCHED => evict(word),
            outcome => outcome,
        };
        match outcome {
            Ok(_) => EvictionAttempt::Evicted,
            Err(word) if word >= PIN => EvictionAttempt::Pinned,
            Err(word) if word & (OWNED | WRITING) == OWNED => EvictionAttempt::Unwritten,
            Err(_) => EvictionAttempt::Busy,
        }
    }

    /// The chunk must be spilled and pinned. The caller owes an `end_load`.
    pub fn begin_load(&self) {
        self.change_phase(Phase::Spilled, Phase::Loading);
    }

    pub fn end_load(&self, outcome: Phase) {
        self.change_phase(Phase::Loading, outcome);
    }

    fn change_phase(&self, from: Phase, to: Phase) {
        // Release: publishes the loaded bytes and their address to `pin` and `phase`.
        let before = self.0.fetch_xor(from as u64 ^ to as u64, Ordering::Release);
        assert!(phase(before) == from && before >= PIN);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_an_unpinned_chunk_with_a_disk_copy_is_evicted() {
        let state = ChunkState::sealed();
        assert_eq!(state.evict(), EvictionAttempt::Unwritten);
        assert!(state.begin_write() && !state.begin_write());
        assert_eq!(state.evict(), EvictionAttempt::Busy);
        assert_eq!(state.end_write(false), Remaining::OtherClaims);
        assert!(!state.is_on_disk() && state.begin_write());
        assert_eq!(state.end_write(true), Remaining::OtherClaims);
        assert!(state.is_on_disk() && !state.begin_write());
        assert_eq!(state.pin(), Phase::Resident);
        assert_eq!(state.evict(), EvictionAttempt::Pinned);
        assert_eq!(state.unpin(), Remaining::OtherClaims);
        assert_eq!(state.evict(), EvictionAttempt::Evicted);
        assert_eq!(state.disown(), Remaining::NoClaim);
    }

    #[test]
    fn only_the_last_unpin_of_a_watched_chunk_wakes_and_it_can_then_be_evicted() {
        let state = ChunkState::sealed();
        assert!(state.begin_write() && state.end_write(true) == Remaining::OtherClaims);
        assert!(!state.watch_pins());
        assert_eq!([state.pin(), state.pin()], [Phase::Resident; 2]);
        assert!(state.watch_pins());
        assert_eq!([state.unpin(), state.unpin()], [Remaining::OtherClaims, Remaining::Watcher]);
        assert_eq!(state.evict(), EvictionAttempt::Evicted);
        assert!(!state.are_pins_watched());
    }

    #[test]
    fn only_an_idle_chunk_with_no_copy_wants_a_write() {
        let state = ChunkState::sealed();
        assert!(state.wants_write() && !state.is_pinned());
        state.pin();
        assert!(!state.wants_write() && state.is_pinned());
        assert!(
            state.unpin() == Remaining::OtherClaims && state.begin_write() && !state.wants_write()
        );
        assert!(state.end_write(true) == Remaining::OtherClaims && !state.wants_write());
    }

    #[test]
    fn a_pin_is_the_first_only_when_there_is_no_other() {
        let (state, mut firsts) = (ChunkState::sealed(), 0);
        for round in 1..3 {
            for _ in 0..2 {
                assert_eq!(state.pin_and_if_first(|| firsts += 1), Phase::Resident);
                assert_eq!(firsts, round);
            }
            assert_eq!(
                [state.unpin(), state.unpin()],
                [Remaining::OtherClaims, Remaining::OtherClaims]
            );
        }
    }

    #[test]
    fn the_last_of_owner_pin_and_writer_releases_in_every_order() {
        let moves: [fn(&ChunkState) -> Remaining; 3] =
            [ChunkState::disown, ChunkState::unpin, |state| state.end_write(true)];
        for order in [[0, 1, 2], [0, 2, 1], [1, 0, 2], [1, 2, 0], [2, 0, 1], [2, 1, 0]] {
            let state = ChunkState::sealed();
            assert!(state.pin() == Phase::Resident && state.begin_write());
            let left = order.map(|step| moves[step](&state));
            assert_eq!(left, [Remaining::OtherClaims, Remaining::OtherClaims, Remaining::NoClaim]);
            assert_eq!(state.evict(), EvictionAttempt::Busy);
            assert!(!state.begin_write());
        }
    }
}
