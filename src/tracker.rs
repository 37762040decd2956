//! A collection together with the reservation that pays for it.

use crate::account::{Account, Reservation};
use crate::error::Result;
use crate::footprint::{Footprint, Meter, Reach, Tally, walk};
use std::{fmt, mem, ops::Deref};

/// The reservation moves in steps of this many bytes, so most additions leave the ledger alone.
const STEP: usize = 4096;
/// The whole is measured again once additions have cost this fraction of measuring it.
const REMEASURE: usize = 8;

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
    tally: Tally,
    /// The collection's own storage at that measurement.
    outline: usize,
    /// The tally's steps at which the next one is due.
    due: usize,
}

impl<C: Footprint> Tracker<C> {
    /// Measures `collection` and charges it to `account`. Fails as [`Account::reserve`] does.
    pub fn new(account: &Account, collection: C) -> Result<Self> {
        let reservation = account.reserve(0)?;
        let mut tracker =
            Self { collection, reservation, tally: Tally::default(), outline: 0, due: 0 };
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
    /// Fails as [`edit`](Self::edit) does, and only after a full measurement.
    pub fn add<T: Footprint, R>(
        &mut self,
        item: T,
        insert: impl FnOnce(&mut C, T) -> R,
    ) -> Result<R> {
        let tally = mem::take(&mut self.tally);
        self.tally = self.walk(&item, tally, Reach::All);
        let result = insert(&mut self.collection, item);
        if self.tally.steps < self.due {
            let heap = (self.tally.heap() + self.measure_outline()).saturating_sub(self.outline);
            if self.reservation.set_bytes_quietly(self.bytes_to_charge(heap)).is_ok() {
                return Ok(result);
            }
        }
        self.edit(|_| result)
    }

    /// Makes any change, such as draining the collection, and then measures all of it.
    ///
    /// May spill chunks, and block on that. Fails if the budget has no room. The change then
    /// stands and the reservation is short of it, so shrink or drop the collection next.
    pub fn edit<R>(&mut self, change: impl FnOnce(&mut C) -> R) -> Result<R> {
        let result = change(&mut self.collection);
        self.tally = Tally::default();
        self.tally = self.walk(&self.collection, Tally::default(), Reach::All);
        self.outline = self.measure_outline();
        self.due = self.tally.steps + self.tally.steps / REMEASURE;
        self.reservation.set_bytes(self.bytes_to_charge(self.tally.heap())).map(|()| result)
    }

    /// What is charged: the collection's heap and the tracker's own, rounded up to 4 KiB.
    pub fn reservation(&self) -> &Reservation {
        &self.reservation
    }

    /// Ends the tracking. The charge lasts as long as the reservation.
    pub fn into_parts(self) -> (C, Reservation) {
        (self.collection, self.reservation)
    }

    fn measure_outline(&self) -> usize {
        self.walk(&self.collection, Tally::default(), Reach::Outline).heap()
    }

    fn walk(&self, value: &impl Footprint, tally: Tally, reach: Reach) -> Tally {
        let account = self.reservation.account();
        walk(value, tally, reach, &|address| account.is_pool_address(address))
    }

    fn bytes_to_charge(&self, heap: usize) -> usize {
        (heap + self.tally.overhead()).next_multiple_of(STEP)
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
        meter.add_heap(self.tally.overhead());
        meter.add(&self.collection);
    }
}

impl<C> fmt::Debug for Tracker<C> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Tracker").field(&self.reservation).finish()
    }
}
