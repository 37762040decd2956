//! The walk over a value, on a stack of bounded depth.

#![allow(unsafe_code)]

use super::tally::Tally;
use std::alloc::Layout;
use std::cell::{Ref, RefCell};
use std::ops::{Deref, Range};
use std::sync::{Mutex, MutexGuard, RwLock, RwLockReadGuard, TryLockError, TryLockResult};
use std::{fmt, mem, ptr};

/// How many values deep the walk recurses before it puts the rest off.
const DEPTH: usize = 64;
/// How many values deep [`Reach::Outline`] looks.
const OUTLINE_DEPTH: usize = 8;

/// A type that can say what memory it keeps alive. [`footprint`](crate::footprint()) asks it.
///
/// Derive it, or name what the type owns:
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
pub(crate) enum Reach {
    All,
    /// The outer collections' own storage and not their elements, at constant cost.
    Outline,
}

/// One measurement under way. See [`Footprint`].
// Callers must never be able to make one, or they could swap it for ours (S9).
pub struct Meter<'a> {
    tally: Tally,
    reach: Reach,
    in_store: &'a dyn Fn(usize) -> bool,
    depth: usize,
    later: Vec<Later<'a>>,
}

enum Later<'a> {
    Visit(Box<dyn FnOnce(&mut Meter<'a>) + 'a>),
    /// Keeps alive what the entries above it borrow.
    Release(#[expect(dead_code, reason = "held for its drop")] Box<dyn Held + 'a>),
}

trait Held {}
impl<T> Held for T {}

/// A guard whose target stays where it is, and readable, until the guard drops.
trait Guard: Deref {}
impl<T: ?Sized> Guard for Ref<'_, T> {}
impl<T: ?Sized> Guard for MutexGuard<'_, T> {}
impl<T: ?Sized> Guard for RwLockReadGuard<'_, T> {}

/// Adds `value` to `tally`. `in_store` says whether an address is in a chunk.
pub(crate) fn walk<T: Footprint + ?Sized>(
    value: &T,
    tally: Tally,
    reach: Reach,
    in_store: &dyn Fn(usize) -> bool,
) -> Tally {
    let mut meter = Meter { tally, reach, in_store, depth: 0, later: Vec::new() };
    meter.add(value);
    while let Some(next) = meter.later.pop() {
        if let Later::Visit(visit) = next {
            visit(&mut meter);
        }
    }
    mem::take(&mut meter.tally)
}

impl<'a> Meter<'a> {
    /// Counts what `part` owns, but not its own size. Call this and not the part's `measure`,
    /// since it is what keeps a deep chain off the stack.
    pub fn add<T: Footprint + ?Sized>(&mut self, part: &'a T) {
        self.tally.steps += 1;
        if self.depth < if self.is_outline() { OUTLINE_DEPTH } else { DEPTH } {
            self.depth += 1;
            part.measure(self);
            self.depth -= 1;
        } else if !self.is_outline() {
            self.later.push(Later::Visit(Box::new(move |meter| meter.add(part))));
        }
    }

    /// Counts what a collection's elements own. Costs nothing if their type needs no drop.
    pub fn add_each<T: Footprint + 'a>(&mut self, elements: impl IntoIterator<Item = &'a T>) {
        if mem::needs_drop::<T>() && !self.is_outline() {
            elements.into_iter().for_each(|element| self.add(element));
        }
    }

    /// As [`add`](Self::add), for a part that is only briefly at hand, such as one behind another
    /// crate's lock. A chain of these calls does use the stack.
    pub fn add_now<T: Footprint + ?Sized>(&mut self, part: &T) {
        self.tally = walk(part, mem::take(&mut self.tally), self.reach, self.in_store);
    }

    /// Counts `bytes` that the value has allocated itself.
    pub fn add_heap(&mut self, bytes: usize) {
        self.tally.heap += bytes;
    }

    /// Whether this measurement meets the shared allocation at `address` for the first time.
    /// Count it only then.
    pub fn first_visit<T: ?Sized>(&mut self, address: *const T) -> bool {
        self.tally.seen.insert(address.addr())
    }

    /// Counts, once, the allocation of an `Rc` or `Arc` that holds `value`, and what that owns.
    pub(super) fn add_counted<T: Footprint + ?Sized>(&mut self, value: &'a T) {
        if self.first_visit(value) {
            let block = Layout::new::<[usize; 2]>().extend(Layout::for_value(value));
            self.add_heap(block.expect("it was allocated").0.pad_to_align().size());
            self.add(value);
        }
    }

    /// Counts memory that other views may overlap, and that may be in a chunk.
    pub(super) fn add_view(&mut self, start: *const u8, len: usize) {
        let range = start.addr()..start.addr() + len;
        if (self.in_store)(range.start) {
            self.add_off_heap(range);
        } else {
            self.tally.viewed.insert(range);
        }
    }

    pub(crate) fn add_off_heap(&mut self, addresses: Range<usize>) {
        self.tally.viewed.insert(addresses.clone());
        self.tally.off_heap.insert(addresses);
    }

    pub(super) fn is_outline(&self) -> bool {
        self.reach == Reach::Outline
    }

    /// Notes a pass over `elements` that did not go through `add`.
    pub(super) fn spend(&mut self, elements: usize) {
        self.tally.steps += elements;
    }

    fn add_guarded<G: Guard<Target: Footprint> + 'a>(&mut self, guard: Option<G>) {
        let Some(guard) = guard else {
            self.tally.skipped += 1;
            return;
        };
        let target = ptr::from_ref(&*guard);
        self.later.push(Later::Release(Box::new(guard)));
        let height = self.later.len();
        // SAFETY: the target is valid until the guard drops. Borrows of it can be kept only in
        // entries of `later` above the guard's, and entries leave from the top (S9).
        self.add(unsafe { &*target });
        if self.later.len() == height {
            self.later.pop();
        }
    }
}

impl Drop for Meter<'_> {
    fn drop(&mut self) {
        // From the top, since an inner guard borrows from what an outer one guards (S9).
        while self.later.pop().is_some() {}
    }
}

impl fmt::Debug for Meter<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Meter").field(&self.tally.measurement(0)).finish()
    }
}

/// A poisoned lock still owns its memory.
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
