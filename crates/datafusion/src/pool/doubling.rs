//! Room for a grouping's next doubling.
//!
//! DataFusion's groupings double their hash tables first, and ask for the memory afterwards. If cached chunks had all the
//! rest of the budget, the process would pass its limit in between. So a large one is also charged as much again as it
//! holds, as far as that is spare.

use super::headroom;
use crate::hand_off::request_memory;
use datafusion::execution::memory_pool::MemoryConsumer;
use forebay::{Account, Kind, Reservation};
use parking_lot::Mutex;

/// A grouping is large if it holds more than the limit divided by this.
const LARGE_DIVISOR: usize = 32;

/// `None` for any other consumer. It is used under the lock of the consumer's own reservation, so nobody waits for this one.
#[derive(Debug)]
pub struct RoomToDouble(Option<Mutex<Reservation>>);

impl RoomToDouble {
    pub fn new(consumer: &MemoryConsumer, account: &Account) -> Self {
        // The first stage of a grouping has a cap, which allows for this.
        let doubles = ["SingleHashAggregateStream", "FinalHashAggregateStream"]
            .iter()
            .any(|name| consumer.name().starts_with(name));
        Self(doubles.then(|| Mutex::new(account.reservation(Kind::User, ""))))
    }

    /// Keeps room for a consumer that holds `bytes`. None may be kept yet.
    pub fn keep_for(&self, bytes: usize) {
        let Some(mut room) = self.0.as_ref().map(Mutex::lock) else { return };
        let limit = room.account().limit();
        if bytes > limit / LARGE_DIVISOR {
            let spare = room.account().available().saturating_sub(headroom(limit));
            _ = request_memory(|| room.try_grow_quietly(bytes.min(spare)));
        }
    }

    pub fn release(&self) {
        if let Some(mut room) = self.0.as_ref().map(Mutex::lock) {
            let bytes = room.bytes();
            room.shrink(bytes);
        }
    }
}
