//! Growable buffers that can say beforehand how much they will grow, and the sizes that they
//! report.
//!
//! Staged memory is reserved from a budget before it is allocated. `Vec` does not promise how it
//! grows, and doubling would leave up to half of the reservation unused. So [`StagingVec`] chooses
//! its own capacity, and every stage builds its `cost` from that of its vectors.

use std::iter::Sum;
use std::ops::{Add, Deref, DerefMut};

use arrow_buffer::{ArrowNativeType, BooleanBuffer, Buffer, ToByteSlice, bit_mask};
use bytes::Bytes;

use super::memory::{LentBytes, StagingMemory};
use crate::error::{Error, ErrorKind, Result};
use crate::unchecked;

/// What a stage holds, or what some rows would add to it.
#[derive(Clone, Copy)]
pub(super) struct StagedSize {
    /// The bytes in the Arrow buffers that the stage becomes. These count toward a segment's size.
    pub(super) bytes: usize,
    /// The bytes on the heap or in lent pages, including spare capacity and indexes. These are charged to the
    /// budget.
    pub(super) heap: usize,
    /// Whether an offset, a key or a run end would outgrow its type, or the rows cannot join the
    /// staged ones for another reason.
    pub(super) overflows: bool,
}

impl StagedSize {
    pub(super) const NONE: Self = Self::overhead(0);

    /// Heap that is no part of any Arrow buffer.
    pub(super) const fn overhead(heap: usize) -> Self {
        Self { bytes: 0, heap, overflows: false }
    }

    /// A size of zero, which overflows unless a `T` can hold `index`. Add it to a cost to check the
    /// largest offset, key or run end that the rows would need.
    pub(super) fn check_fits<T: ArrowNativeType>(index: usize) -> Self {
        Self { overflows: T::from_usize(index).is_none(), ..Self::NONE }
    }
}

impl Add for StagedSize {
    type Output = Self;

    fn add(self, other: Self) -> Self {
        Self {
            bytes: self.bytes + other.bytes,
            heap: self.heap + other.heap,
            overflows: self.overflows || other.overflows,
        }
    }
}

impl Sum for StagedSize {
    fn sum<I: Iterator<Item = Self>>(sizes: I) -> Self {
        sizes.fold(Self::NONE, Self::add)
    }
}

/// Converts `index` to the type of an offset, a key or a run end. Fails if it is too large.
pub(super) fn narrow_index<T: ArrowNativeType>(index: usize) -> Result<T> {
    T::from_usize(index).ok_or_else(|| {
        let bits = size_of::<T>() * 8;
        let message = format!("a column holds more than its {bits}-bit offsets or keys can reach");
        Error::new(ErrorKind::TooLarge, message)
    })
}

/// The capacity that follows `capacity`: a quarter more, and a few items so that zero grows too.
#[inline]
fn grown(capacity: usize) -> usize {
    capacity + capacity / 4 + 4
}

/// An upper bound on the handles of a vector that is in pages.
const LENT_HANDLE_BYTES: usize = 128;

/// A vector that grows by a quarter at a time, since its spare capacity is charged to the budget.
#[derive(Default)]
pub(super) struct StagingVec<T> {
    items: Items<T>,
    memory: StagingMemory,
}

enum Items<T> {
    Heap(Vec<T>),
    Lent(Box<LentItems>),
}

impl<T> Default for Items<T> {
    fn default() -> Self {
        Self::Heap(Vec::new())
    }
}

/// Its counts are of items. They are kept here so that reading them makes no call to the lender's code.
struct LentItems {
    bytes: Box<dyn LentBytes>,
    len: usize,
    capacity: usize,
}

impl AsRef<[u8]> for LentItems {
    fn as_ref(&self) -> &[u8] {
        &self.bytes
    }
}

impl<T: ArrowNativeType> StagingVec<T> {
    pub(super) fn new(memory: &StagingMemory) -> Self {
        Self { items: Items::default(), memory: memory.clone() }
    }

    #[inline]
    pub(super) fn len(&self) -> usize {
        match &self.items {
            Items::Heap(items) => items.len(),
            Items::Lent(items) => items.len,
        }
    }

    #[inline]
    fn capacity(&self) -> usize {
        match &self.items {
            Items::Heap(items) => items.capacity(),
            Items::Lent(items) => items.capacity,
        }
    }

    pub(super) fn held(&self) -> StagedSize {
        let handles = if let Items::Lent(_) = self.items { LENT_HANDLE_BYTES } else { 0 };
        StagedSize {
            bytes: self.len() * size_of::<T>(),
            ..StagedSize::overhead(self.capacity() * size_of::<T>() + handles)
        }
    }

    /// An upper bound on what `count` more items add, whether they come in one step or many.
    pub(super) fn cost(&self, count: usize) -> StagedSize {
        let needed = self.len() + count;
        let mut growth = 0;
        if needed > self.capacity() {
            // At worst the vector is full just before the last item, and grows once more.
            let is_lent = self.memory.lender_for(needed * size_of::<T>()).is_some();
            let handles = if is_lent { LENT_HANDLE_BYTES } else { 0 };
            growth = grown(needed) * size_of::<T>() + handles - self.held().heap;
        }
        StagedSize { bytes: count * size_of::<T>(), ..StagedSize::overhead(growth) }
    }

    #[inline]
    pub(super) fn reserve(&mut self, count: usize) {
        if count > self.capacity() - self.len() {
            self.grow_for(self.len() + count);
        }
    }

    /// If the lender has no pages, which takes a process that is out of address space, the heap is tried.
    fn grow_for(&mut self, needed: usize) {
        let capacity = grown(self.capacity()).max(needed);
        if self.try_grow_in_pages(needed * size_of::<T>(), capacity * size_of::<T>()) {
            return;
        }
        if let Items::Heap(items) = &mut self.items {
            items.reserve_exact(capacity - items.len());
        } else {
            let mut items = Vec::with_capacity(capacity);
            items.extend_from_slice(self);
            self.items = Items::Heap(items);
        }
    }

    fn try_grow_in_pages(&mut self, needed_bytes: usize, wanted_bytes: usize) -> bool {
        let Some(lender) = self.memory.lender_for(needed_bytes) else { return false };
        let page = lender.page_bytes();
        let bytes = needed_bytes.div_ceil(page).max(wanted_bytes / page) * page;
        let capacity = bytes / size_of::<T>();
        match &mut self.items {
            Items::Lent(items) => {
                if !items.bytes.try_grow_to(bytes) {
                    return false;
                }
                items.capacity = capacity;
            }
            Items::Heap(items) => {
                let mut lent = lender.lend();
                if !lent.try_grow_to(bytes) {
                    return false;
                }
                lent.append(items.to_byte_slice());
                let len = items.len();
                self.items = Items::Lent(Box::new(LentItems { bytes: lent, len, capacity }));
            }
        }
        true
    }

    #[inline]
    pub(super) fn push(&mut self, item: T) {
        self.copy(&[item]);
    }

    #[inline]
    pub(super) fn copy(&mut self, more: &[T]) {
        self.reserve(more.len());
        match &mut self.items {
            Items::Heap(items) => items.extend_from_slice(more),
            Items::Lent(items) => {
                items.bytes.append(more.to_byte_slice());
                items.len += more.len();
            }
        }
    }

    pub(super) fn extend(&mut self, more: impl ExactSizeIterator<Item = T>) {
        self.reserve(more.len());
        match &mut self.items {
            Items::Heap(items) => items.extend(more),
            Items::Lent(items) => {
                let start = items.len;
                items.len += more.len();
                items.bytes.append_zeros(more.len() * size_of::<T>());
                self[start..].iter_mut().zip(more).for_each(|(slot, item)| *slot = item);
            }
        }
    }

    pub(super) fn finish(self) -> Buffer {
        match self.items {
            Items::Heap(items) => Buffer::from_vec(items),
            Items::Lent(items) => Bytes::from_owner(*items).into(),
        }
    }
}

impl<T: ArrowNativeType> Deref for StagingVec<T> {
    type Target = [T];

    #[inline]
    fn deref(&self) -> &[T] {
        match &self.items {
            Items::Heap(items) => items,
            Items::Lent(items) => unchecked::as_items(&items.bytes),
        }
    }
}

impl<T: ArrowNativeType> DerefMut for StagingVec<T> {
    #[inline]
    fn deref_mut(&mut self) -> &mut [T] {
        match &mut self.items {
            Items::Heap(items) => items,
            Items::Lent(items) => unchecked::as_items_mut(&mut items.bytes),
        }
    }
}

/// A bitmap that grows as a [`StagingVec`] does. The bits past its end are zero.
pub(super) struct StagingBitmap {
    bytes: StagingVec<u8>,
    len: usize,
}

impl StagingBitmap {
    pub(super) fn new(memory: &StagingMemory) -> Self {
        Self { bytes: StagingVec::new(memory), len: 0 }
    }

    pub(super) fn len(&self) -> usize {
        self.len
    }

    pub(super) fn held(&self) -> StagedSize {
        self.bytes.held()
    }

    pub(super) fn cost(&self, count: usize) -> StagedSize {
        self.bytes.cost(self.new_bytes(count))
    }

    /// The bytes that must be added to hold `count` more bits.
    fn new_bytes(&self, count: usize) -> usize {
        (self.len + count).div_ceil(8) - self.bytes.len()
    }

    /// Appends `count` bits of `from`, starting at `start`.
    pub(super) fn copy(&mut self, from: &BooleanBuffer, start: usize, count: usize) {
        self.bytes.extend(std::iter::repeat_n(0, self.new_bytes(count)));
        bit_mask::set_bits(&mut self.bytes, from.values(), self.len, from.offset() + start, count);
        self.len += count;
    }

    /// Appends ones until there are `len` bits.
    pub(super) fn fill_to(&mut self, len: usize) {
        // Fill the rest of the last byte, add whole bytes of ones, and clear what lies past the
        // end.
        let first = self.len / 8;
        if let Some(partial) = self.bytes.get_mut(first) {
            *partial |= u8::MAX << (self.len % 8);
        }
        self.bytes.extend(std::iter::repeat_n(u8::MAX, self.new_bytes(len - self.len)));
        if let Some(partial) = self.bytes.get_mut(len / 8) {
            *partial &= !(u8::MAX << (len % 8));
        }
        self.len = len;
    }

    pub(super) fn finish(self) -> BooleanBuffer {
        BooleanBuffer::new(self.bytes.finish(), 0, self.len)
    }
}
