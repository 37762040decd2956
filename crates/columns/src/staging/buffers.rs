//! Growable buffers that can say beforehand how much they will grow, and the sizes that they
//! report.
//!
//! Staged memory is reserved from a budget before it is allocated. `Vec` does not promise how it
//! grows, and doubling would leave up to half of the reservation unused. So [`StagingVec`] chooses
//! its own capacity, and every stage builds its `cost` from that of its vectors.

use std::iter::Sum;
use std::ops::{Add, Deref, DerefMut};

use arrow_buffer::{ArrowNativeType, BooleanBuffer, Buffer, bit_mask};

use crate::error::{Error, ErrorKind, Result};

/// What a stage holds, or what some rows would add to it.
#[derive(Clone, Copy)]
pub(super) struct StagedSize {
    /// The bytes in the Arrow buffers that the stage becomes. These count toward a segment's size.
    pub(super) bytes: usize,
    /// The bytes on the heap, including spare capacity and indexes. These are charged to the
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

/// A vector that grows by a quarter at a time, since its spare capacity is charged to the budget.
#[derive(Default)]
pub(super) struct StagingVec<T>(Vec<T>);

impl<T: ArrowNativeType> StagingVec<T> {
    pub(super) fn held(&self) -> StagedSize {
        StagedSize {
            bytes: size_of_val(&self.0[..]),
            ..StagedSize::overhead(self.0.capacity() * size_of::<T>())
        }
    }

    /// An upper bound on what `count` more items add, whether they come in one step or many.
    pub(super) fn cost(&self, count: usize) -> StagedSize {
        let needed = self.0.len() + count;
        let capacity = self.0.capacity();
        // At worst the vector is full just before the last item, and grows once more.
        let growth = if needed > capacity { grown(needed) - capacity } else { 0 };
        StagedSize {
            bytes: count * size_of::<T>(),
            ..StagedSize::overhead(growth * size_of::<T>())
        }
    }

    #[inline]
    pub(super) fn reserve(&mut self, count: usize) {
        if count > self.0.capacity() - self.0.len() {
            self.0.reserve_exact(count.max(grown(self.0.capacity()) - self.0.len()));
        }
    }

    #[inline]
    pub(super) fn push(&mut self, item: T) {
        self.reserve(1);
        self.0.push(item);
    }

    #[inline]
    pub(super) fn copy(&mut self, items: &[T]) {
        self.reserve(items.len());
        self.0.extend_from_slice(items);
    }

    pub(super) fn extend(&mut self, items: impl ExactSizeIterator<Item = T>) {
        self.reserve(items.len());
        self.0.extend(items);
    }

    pub(super) fn finish(self) -> Buffer {
        Buffer::from_vec(self.0)
    }
}

impl<T> Deref for StagingVec<T> {
    type Target = [T];

    fn deref(&self) -> &[T] {
        &self.0
    }
}

impl<T> DerefMut for StagingVec<T> {
    fn deref_mut(&mut self) -> &mut [T] {
        &mut self.0
    }
}

/// A bitmap that grows as a [`StagingVec`] does. The bits past its end are zero.
#[derive(Default)]
pub(super) struct StagingBitmap {
    bytes: StagingVec<u8>,
    len: usize,
}

impl StagingBitmap {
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
