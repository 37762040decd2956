//! [`Tracker`]: a collection together with the reservation that pays for it.
//!
//! Measuring the whole collection after each addition would take quadratic time. So the tracker
//! keeps an estimate between full measurements:
//!
//! 1. A full measurement starts a new tally, and notes the collection's *shallow* size: its own
//!    storage, without what the elements own.
//! 2. Each added item is measured into the same tally, so what it shares with earlier ones is not
//!    counted again.
//! 3. The estimate is the tally, plus what the shallow size has grown by.
//! 4. Once the additions have taken a fixed share of the steps that the full measurement took, the
//!    next one is due. That keeps the cost of an addition constant on average.
//!
//! A tracker has one owner and no lock. Growing its reservation may block on the disk, to evict.

use crate::account::{Account, Reservation};
use crate::error::Result;
use crate::footprint::{Coverage, Footprint, FootprintTally, Meter, measure_into};
use std::{fmt, mem, ops::Deref};

/// The reservation is a multiple of this many bytes, so that most additions do not change it.
const RESERVATION_STEP_BYTES: usize = 4096;
/// A full measurement is due once additions have taken the last one's steps divided by this.
const REMEASURE_DIVISOR: usize = 8;

/// Keeps a [`Reservation`] in step with the heap of a growing collection, which it dereferences
/// to. Chunks in the collection are charged already, and are not charged again.
///
/// ```
/// # let store = forebay::Store::builder().build()?;
/// let mut lines = forebay::Tracker::new(store.account(), Vec::new())?;
/// for _ in 0..1000 {
///     lines.add("x".repeat(100), Vec::push)?;
/// }
/// assert!(store.account().used() >= 124_000);
/// lines.edit(std::mem::take)?;
/// assert_eq!(store.account().used(), 0);
/// # Ok::<(), forebay::Error>(())
/// ```
pub struct Tracker<C> {
    collection: C,
    reservation: Reservation,
    /// The last full measurement, and every item since, so that what they share counts once.
    tally: FootprintTally,
    /// The collection's shallow size at the last full measurement.
    shallow_bytes: usize,
    /// The tally's count of steps at which the next full measurement is due.
    remeasure_at_steps: usize,
}

impl<C: Footprint> Tracker<C> {
    /// Measures `collection` and charges it to `account`.
    ///
    /// # Errors
    ///
    /// Those of [`Account::reserve`]. The collection is then dropped.
    pub fn new(account: &Account, collection: C) -> Result<Self> {
        let reservation = account.reserve(0)?;
        let mut tracker = Self {
            collection,
            reservation,
            tally: FootprintTally::default(),
            shallow_bytes: 0,
            remeasure_at_steps: 0,
        };
        tracker.edit(|_| ())?;
        Ok(tracker)
    }

    /// Has `insert` put `item` in the collection, and charges for it, at an amortised cost
    /// proportional to measuring the item.
    ///
    /// What the item owns and the collection's own growth are charged at once. Anything else,
    /// such as an inner list that grows or an entry that is replaced, shows at the next full
    /// measurement, within an eighth as many additions as the collection has parts.
    ///
    /// # Errors
    ///
    /// Those of [`edit`](Self::edit), and as there, the item stays in the collection. An addition
    /// is refused only after a full measurement, and never on an estimate.
    pub fn add<T: Footprint, R>(
        &mut self,
        item: T,
        insert: impl FnOnce(&mut C, T) -> R,
    ) -> Result<R> {
        let tally = mem::take(&mut self.tally);
        self.tally = self.measure_into(&item, tally, Coverage::Deep);
        let result = insert(&mut self.collection, item);
        if self.tally.steps < self.remeasure_at_steps {
            let heap =
                (self.tally.heap() + self.measure_shallow()).saturating_sub(self.shallow_bytes);
            // The estimate may be too high, as when entries have been replaced. So a refusal here
            // is not final: measure everything, and ask again.
            if self.reservation.set_bytes_quietly(self.bytes_to_charge(heap)).is_ok() {
                return Ok(result);
            }
        }
        self.edit(|_| result)
    }

    /// Makes any change, such as draining the collection, and then measures all of it.
    ///
    /// If the collection has grown, this may spill chunks to make room, and block on that.
    ///
    /// # Errors
    ///
    /// Those of [`Reservation::try_grow`]: [`OutOfMemory`](crate::ErrorKind::OutOfMemory) if the
    /// budget has no room, for one. The change then stands, and the reservation does not cover it,
    /// so shrink or drop the collection next.
    pub fn edit<R>(&mut self, change: impl FnOnce(&mut C) -> R) -> Result<R> {
        let result = change(&mut self.collection);
        // Free the old tally first, so that two are never in memory at once.
        self.tally = FootprintTally::default();
        self.tally = self.measure_into(&self.collection, FootprintTally::default(), Coverage::Deep);
        self.shallow_bytes = self.measure_shallow();
        self.remeasure_at_steps = self.tally.steps + self.tally.steps / REMEASURE_DIVISOR;
        self.reservation.set_bytes(self.bytes_to_charge(self.tally.heap())).map(|()| result)
    }

    /// The reservation. It covers the collection's heap and the tracker's own, rounded up to 4 KiB.
    pub fn reservation(&self) -> &Reservation {
        &self.reservation
    }

    /// Ends the tracking. The collection stays charged, at its last size, until the reservation
    /// drops.
    pub fn into_parts(self) -> (C, Reservation) {
        (self.collection, self.reservation)
    }

    fn measure_shallow(&self) -> usize {
        self.measure_into(&self.collection, FootprintTally::default(), Coverage::Shallow).heap()
    }

    fn measure_into(
        &self,
        value: &impl Footprint,
        tally: FootprintTally,
        coverage: Coverage,
    ) -> FootprintTally {
        let account = self.reservation.account();
        measure_into(value, tally, coverage, &|address| account.is_pool_address(address))
    }

    /// The size of the reservation for a collection that has `heap` bytes.
    fn bytes_to_charge(&self, heap: usize) -> usize {
        (heap + self.tally.own_heap_bytes()).next_multiple_of(RESERVATION_STEP_BYTES)
    }
}

impl<C> Deref for Tracker<C> {
    type Target = C;

    fn deref(&self) -> &C {
        &self.collection
    }
}

impl<C: Footprint> Footprint for Tracker<C> {
    fn measure<'a>(&'a self, meter: &mut Meter<'a>) {
        meter.add_heap(self.tally.own_heap_bytes());
        meter.add(&self.collection);
    }
}

impl<C> fmt::Debug for Tracker<C> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Tracker").field(&self.reservation).finish()
    }
}
