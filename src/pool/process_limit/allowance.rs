//! What one reading means for a store: how much it may hold, and how soon it must look again.
//!
//! This is arithmetic only. A reading's limit is divided like this:
//!
//! ```text
//! |<------------------------------ limit ------------------------------>|
//! |      outside      |                room                 |  margin   |
//! |                   |   the store holds   |            free           |
//! ```

use crate::memory::Reading;
use std::time::Duration;

const MIB: usize = 1 << 20;

/// Between two readings a store grows by at most this share of what was free. So this many stores
/// can fill at once, at any speed, without all taking the same room.
const GROWTH_SHARE: usize = 16;
/// The fastest growth of other memory that the next reading comes in time for: about the speed at
/// which one thread touches fresh pages.
const FASTEST_GROWTH_PER_SECOND: f64 = 2048. * MIB as f64;
const MIN_INTERVAL: Duration = Duration::from_millis(10);
const MAX_INTERVAL: Duration = Duration::from_secs(1);

/// What is kept free under `limit`, for the rest of the process to grow into while the store
/// notices and spills.
pub(crate) fn margin(limit: usize) -> usize {
    (limit / 10).clamp(4 * MIB, 2048 * MIB)
}

/// A store's share of one limit, as of one reading.
#[derive(Clone, Copy)]
pub(super) struct Allowance {
    pub reading: Reading,
    /// What is in use under the limit, and is not the store's.
    pub outside: usize,
}

impl Allowance {
    /// For a store that held `own_bytes` when the reading was taken.
    pub fn new(reading: Reading, own_bytes: usize) -> Self {
        // A reservation is charged before its memory is touched, so the store may seem the larger.
        Self { reading, outside: reading.used.saturating_sub(own_bytes) }
    }

    /// As it would be if `bytes` of the outside memory became the store's.
    pub fn with_claimed(self, bytes: usize) -> Self {
        Self { outside: self.outside.saturating_sub(bytes), ..self }
    }

    /// The most that the store can hold with the margin still free. It is in whole MiB, so that
    /// the store's limit does not move with every reading.
    pub fn room(self) -> usize {
        let limit = self.reading.limit;
        limit.saturating_sub(margin(limit)).saturating_sub(self.outside) / MIB * MIB
    }

    /// The least that a store with this `budget` is left, unless the user has stated a floor.
    pub fn default_floor(self, budget: usize) -> usize {
        let budget = budget.min(self.reading.limit);
        // Segments were cut to at most a sixteenth of the budget, and must stay readable. Work on one
        // can take three times its size. 256 MiB is enough to rewrite the largest.
        let workable = (budget / 5).clamp(4 * MIB, 256 * MIB);
        // Busy neighbours are ordinary, and a machine can often swap. They should not make a program fail.
        if self.reading.is_shared { workable.max(budget / 4) } else { workable }
    }

    /// How far the store may grow before it must take another reading.
    pub fn growth_step(self) -> usize {
        (self.free() / GROWTH_SHARE).clamp(MIB / 4, 64 * MIB)
    }

    /// How long this reading is good for.
    pub fn interval(self) -> Duration {
        let seconds_to_fill = self.free() as f64 / FASTEST_GROWTH_PER_SECOND;
        Duration::from_secs_f64(seconds_to_fill).clamp(MIN_INTERVAL, MAX_INTERVAL)
    }

    fn free(self) -> usize {
        self.reading.limit.saturating_sub(self.reading.used)
    }
}
