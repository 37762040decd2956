//! When keys that have no entry were last used.
//!
//! It is a table with one key in each slot. A key that lands on another's slot replaces it, so old keys fade
//! with no list to keep. A wrong answer can cost a hit, and nothing else.

use super::key::EntryId;

const MIN_SLOTS: usize = 256;

#[derive(Clone, Copy, Default)]
pub(super) struct PastUse {
    /// By the owner's clock, which starts at 1.
    pub time: u64,
    /// How often it had been used again.
    pub reuses: u8,
    fingerprint: u32,
}

#[derive(Default)]
pub(super) struct History {
    /// None, or a power of two of them.
    slots: Vec<PastUse>,
}

impl History {
    /// The heap of the smallest table.
    pub const BASE_BYTES: usize = MIN_SLOTS * size_of::<PastUse>();

    pub fn get(&self, id: EntryId) -> Option<PastUse> {
        let past = self.slots.get(self.slot_of(id.fingerprint()))?;
        (past.time > 0 && past.fingerprint == id.fingerprint()).then_some(*past)
    }

    pub fn record(&mut self, id: EntryId, time: u64, reuses: u8) {
        self.put(PastUse { time, reuses, fingerprint: id.fingerprint() });
    }

    /// Gives it between half as many slots as `keys` and twice as many.
    pub fn resize_for(&mut self, keys: usize) {
        let keys = keys.max(MIN_SLOTS);
        if !(keys / 2..=2 * keys).contains(&self.slots.len()) {
            let slots = vec![PastUse::default(); keys.next_power_of_two()];
            let earlier = std::mem::replace(&mut self.slots, slots);
            earlier.into_iter().filter(|past| past.time > 0).for_each(|past| self.put(past));
        }
    }

    fn put(&mut self, past: PastUse) {
        let slot = self.slot_of(past.fingerprint);
        self.slots.get_mut(slot).into_iter().for_each(|slot| *slot = past);
    }

    fn slot_of(&self, fingerprint: u32) -> usize {
        fingerprint as usize & self.slots.len().wrapping_sub(1)
    }
}
