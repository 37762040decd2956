//! The [`Footprint`] trait, and the [`Meter`] that traverses a value through it.
//!
//! The traversal is depth first: [`Meter::add`] calls the part's `measure`, which calls `add` for
//! its own parts. Two things complicate that.
//!
//! **Deep values.** A linked list of a million nodes would overflow the call stack. So past a fixed
//! depth, `add` pushes the visit onto the meter's own stack of deferred work and returns.
//! [`measure_into`] then runs the deferred visits, each starting again from depth zero.
//!
//! **Locks.** The meter only *tries* a `Mutex`, `RwLock` or `RefCell`, and counts one that is in
//! use as skipped. So a measurement never waits for a lock of the value's. One that is made for a
//! store does take the store's lock, briefly, to look up each buffer's address.
//!
//! A deferred visit may borrow from behind one of the value's locks, so the guard goes onto the
//! same stack, below those visits, and is released only when they are done. That is the one use of
//! `unsafe` here; see S9 in `SAFETY.md`.

#![allow(unsafe_code)]

use super::tally::FootprintTally;
use std::alloc::Layout;
use std::cell::{Ref, RefCell};
use std::ops::{Deref, Range};
use std::sync::{Mutex, MutexGuard, RwLock, RwLockReadGuard, TryLockError, TryLockResult};
use std::{fmt, mem, ptr};

/// How many values deep the traversal recurses before it defers the rest.
const MAX_RECURSION_DEPTH: usize = 64;
/// How many values deep [`Coverage::Shallow`] looks. It ignores anything deeper.
const MAX_SHALLOW_DEPTH: usize = 8;

/// A type that can say what memory it keeps alive. [`footprint`](crate::footprint()) asks it.
///
/// Derive it, or implement it by naming the parts that the type owns:
///
/// ```
/// use forebay::{Footprint, Meter};
///
/// struct Posting {
///     term: String,
///     documents: Vec<u32>,
/// }
///
/// impl Footprint for Posting {
///     fn measure<'a>(&'a self, meter: &mut Meter<'a>) {
///         meter.add(&self.term);
///         meter.add(&self.documents);
///     }
/// }
///
/// let posting = Posting { term: "weir".into(), documents: vec![1, 2] };
/// assert_eq!(forebay::footprint(&posting).heap, 12);
/// ```
#[diagnostic::on_unimplemented(
    message = "the footprint of `{Self}` is unknown",
    label = "this may own memory",
    note = "derive or implement `Footprint` for it, or mark the field `#[footprint(scaffolding)]` to leave out what it owns"
)]
pub trait Footprint {
    /// Tells `meter` what this value owns beyond its own size.
    ///
    /// Collections skip elements that need no drop, since those can own nothing.
    fn measure<'a>(&'a self, meter: &mut Meter<'a>);
}

/// How much of a value to visit.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Coverage {
    /// Everything that the value owns.
    Deep,
    /// The outer collections' own storage, and not what their elements own. The cost does not grow
    /// with their length, so a `Tracker` can afford this after every addition.
    Shallow,
}

/// A measurement that is under way. An implementation of [`Footprint`] tells it what a value owns.
// Callers must never be able to make one, or they could swap it for ours (S9).
pub struct Meter<'a> {
    tally: FootprintTally,
    coverage: Coverage,
    /// Tells whether an address is in a store's pages, and so not on the heap.
    is_pool_address: &'a dyn Fn(usize) -> bool,
    /// How many calls of `add` are on the call stack.
    depth: usize,
    /// A stack. Entries must only ever leave from the top (S9).
    deferred: Vec<Deferred<'a>>,
}

/// Work that the traversal has put off.
enum Deferred<'a> {
    /// Measures a part that was too deep to recurse into.
    Visit(Box<dyn FnOnce(&mut Meter<'a>) + 'a>),
    /// Holds a lock's guard, and so keeps alive what the entries above this one borrow.
    Release(#[expect(dead_code, reason = "held for its drop")] Box<dyn ErasedGuard + 'a>),
}

/// Hides a guard's type, so that guards of all types can share one stack. They are only dropped.
trait ErasedGuard {}
impl<T> ErasedGuard for T {}

/// A guard whose target stays where it is, and readable, until the guard drops, even if the guard
/// itself is moved. The unsafe block in `add_guarded` relies on that.
trait StableGuard: Deref {}
impl<T: ?Sized> StableGuard for Ref<'_, T> {}
impl<T: ?Sized> StableGuard for MutexGuard<'_, T> {}
impl<T: ?Sized> StableGuard for RwLockReadGuard<'_, T> {}

/// Adds what `value` owns to `tally`, and returns it. Shared memory that the tally has already seen
/// is not counted again. `is_pool_address` tells whether an address is in a store's pages.
pub(crate) fn measure_into<T: Footprint + ?Sized>(
    value: &T,
    tally: FootprintTally,
    coverage: Coverage,
    is_pool_address: &dyn Fn(usize) -> bool,
) -> FootprintTally {
    let mut meter = Meter { tally, coverage, is_pool_address, depth: 0, deferred: Vec::new() };
    meter.add(value);
    // A `Release` needs no action: dropping it releases its guard.
    while let Some(next) = meter.deferred.pop() {
        if let Deferred::Visit(visit) = next {
            visit(&mut meter);
        }
    }
    mem::take(&mut meter.tally)
}

impl<'a> Meter<'a> {
    /// Counts what `part` owns, but not its own size, which belongs to whatever contains it.
    ///
    /// Call this, and not the part's `measure`, since this is what keeps a deep chain of values
    /// from overflowing the stack.
    pub fn add<T: Footprint + ?Sized>(&mut self, part: &'a T) {
        self.tally.steps += 1;
        let max_depth = if self.is_shallow() { MAX_SHALLOW_DEPTH } else { MAX_RECURSION_DEPTH };
        if self.depth < max_depth {
            self.depth += 1;
            part.measure(self);
            self.depth -= 1;
        } else if !self.is_shallow() {
            self.deferred.push(Deferred::Visit(Box::new(move |meter| meter.add(part))));
        }
    }

    /// Counts what a collection's elements own. Costs nothing if their type needs no drop.
    pub fn add_each<T: Footprint + 'a>(&mut self, elements: impl IntoIterator<Item = &'a T>) {
        if mem::needs_drop::<T>() && !self.is_shallow() {
            elements.into_iter().for_each(|element| self.add(element));
        }
    }

    /// As [`add`](Self::add), for a part that can be borrowed only briefly, such as one behind
    /// another crate's lock. The part is measured in full before this returns, so a long chain of
    /// these calls can overflow the stack.
    pub fn add_now<T: Footprint + ?Sized>(&mut self, part: &T) {
        self.tally =
            measure_into(part, mem::take(&mut self.tally), self.coverage, self.is_pool_address);
    }

    /// Counts `bytes` that the value has allocated itself.
    pub fn add_heap(&mut self, bytes: usize) {
        self.tally.heap += bytes;
    }

    /// Records a visit to the shared allocation at `address`, and returns whether it is the first
    /// in this measurement. Count the allocation only if it is.
    pub fn first_visit<T: ?Sized>(&mut self, address: *const T) -> bool {
        self.tally.seen.insert(address.addr())
    }

    /// Counts, once, the allocation of an `Rc` or `Arc` that holds `value`, and what that owns.
    pub(super) fn add_ref_counted<T: Footprint + ?Sized>(&mut self, value: &'a T) {
        if self.first_visit(value) {
            // The allocation starts with the strong and the weak count.
            let block = Layout::new::<[usize; 2]>().extend(Layout::for_value(value));
            self.add_heap(block.expect("it was allocated").0.pad_to_align().size());
            self.add(value);
        }
    }

    /// Counts memory that is known only as a range of addresses, such as that of a `Bytes`. Other
    /// ranges may overlap it, and it may be in a chunk. Asking that takes the store's lock, if the
    /// measurement is for a store.
    pub(super) fn add_view(&mut self, start: *const u8, len: usize) {
        let range = start.addr()..start.addr() + len;
        if (self.is_pool_address)(range.start) {
            self.add_off_heap(range);
        } else {
            self.tally.viewed.insert(range);
        }
    }

    /// Counts memory of a chunk. If a view of the same addresses is counted as heap, before or
    /// after this, the overlap moves to off-heap.
    pub(crate) fn add_off_heap(&mut self, addresses: Range<usize>) {
        self.tally.viewed.insert(addresses.clone());
        self.tally.off_heap.insert(addresses);
    }

    pub(super) fn is_shallow(&self) -> bool {
        self.coverage == Coverage::Shallow
    }

    /// Records the cost of a pass over this many `elements` that did not go through `add`.
    pub(super) fn add_steps(&mut self, elements: usize) {
        self.tally.steps += elements;
    }

    /// Counts what is behind a lock, given its guard, or `None` if the lock was in use.
    fn add_guarded<G: StableGuard<Target: Footprint> + 'a>(&mut self, guard: Option<G>) {
        let Some(guard) = guard else {
            self.tally.skipped += 1;
            return;
        };
        let target = ptr::from_ref(&*guard);
        self.deferred.push(Deferred::Release(Box::new(guard)));
        let height_with_guard = self.deferred.len();
        // SAFETY: the target is valid until the guard drops. Borrows of it can be kept only in
        // entries of `deferred` above the guard's, and entries leave from the top (S9).
        self.add(unsafe { &*target });
        // If no visit was deferred, nothing borrows through the guard, so release it at once.
        if self.deferred.len() == height_with_guard {
            self.deferred.pop();
        }
    }
}

impl Drop for Meter<'_> {
    fn drop(&mut self) {
        // Entries are left only after a panic. A `Vec` would drop them from the bottom, but an
        // inner guard borrows from what an outer one guards, so they must go from the top (S9).
        while self.deferred.pop().is_some() {}
    }
}

impl fmt::Debug for Meter<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Meter").field(&self.tally.measurement(0)).finish()
    }
}

/// The guard, unless the lock is in use. A poisoned lock still owns its memory, so it is measured.
fn acquired<G>(attempt: TryLockResult<G>) -> Option<G> {
    match attempt {
        Ok(guard) => Some(guard),
        Err(TryLockError::Poisoned(poisoned)) => Some(poisoned.into_inner()),
        Err(TryLockError::WouldBlock) => None,
    }
}

impl<T: Footprint + ?Sized> Footprint for RefCell<T> {
    fn measure<'a>(&'a self, meter: &mut Meter<'a>) {
        meter.add_guarded(self.try_borrow().ok());
    }
}

impl<T: Footprint + ?Sized> Footprint for Mutex<T> {
    fn measure<'a>(&'a self, meter: &mut Meter<'a>) {
        meter.add_guarded(acquired(self.try_lock()));
    }
}

impl<T: Footprint + ?Sized> Footprint for RwLock<T> {
    fn measure<'a>(&'a self, meter: &mut Meter<'a>) {
        meter.add_guarded(acquired(self.try_read()));
    }
}
