//! Vectors that can say beforehand how much they will grow.

use std::iter::Sum;
use std::ops::{Add, Deref, DerefMut};

use arrow_buffer::{ArrowNativeType, BooleanBuffer, Buffer, bit_mask};

use crate::error::{Error, ErrorKind, Result};

/// What a stage holds, or what some rows would add to it.
#[derive(Clone, Copy)]
pub(super) struct Size {
    /// In the Arrow buffers that it becomes.
    pub(super) bytes: usize,
    /// On the heap, spare room and indexes included.
    pub(super) heap: usize,
    /// Whether an offset, a key or a run end would outgrow its type, or the rows cannot join the
    /// staged ones for another reason.
    pub(super) overflows: bool,
}

impl Size {
    pub(super) const NONE: Self = Self::overhead(0);

    pub(super) const fn overhead(heap: usize) -> Self {
        Self { bytes: 0, heap, overflows: false }
    }

    /// No size, but an overflow unless a `T` can hold `index`.
    pub(super) fn reaching<T: ArrowNativeType>(index: usize) -> Self {
        Self { overflows: T::from_usize(index).is_none(), ..Self::NONE }
    }
}

impl Add for Size {
    type Output = Self;

    fn add(self, other: Self) -> Self {
        Self {
            bytes: self.bytes + other.bytes,
            heap: self.heap + other.heap,
            overflows: self.overflows || other.overflows,
        }
    }
}

impl Sum for Size {
    fn sum<I: Iterator<Item = Self>>(sizes: I) -> Self {
        sizes.fold(Self::NONE, Self::add)
    }
}

/// `index` as an offset, a key or a run end.
pub(super) fn narrow<T: ArrowNativeType>(index: usize) -> Result<T> {
    T::from_usize(index).ok_or_else(|| {
        let bits = size_of::<T>() * 8;
        let message = format!("a column holds more than its {bits}-bit offsets or keys can reach");
        Error::new(ErrorKind::TooLarge, message)
    })
}

/// A vector that grows by a quarter, since its spare room is charged to the budget.
#[derive(Default)]
pub(super) struct Pile<T>(Vec<T>);

impl<T: ArrowNativeType> Pile<T> {
    pub(super) fn held(&self) -> Size {
        Size {
            bytes: size_of_val(&self.0[..]),
            ..Size::overhead(self.0.capacity() * size_of::<T>())
        }
    }

    /// At most what `count` more items add, in one step or many.
    pub(super) fn cost(&self, count: usize) -> Size {
        let (needed, capacity) = (self.0.len() + count, self.0.capacity());
        let growth = if needed > capacity { needed + needed / 4 + 4 - capacity } else { 0 };
        Size { bytes: count * size_of::<T>(), ..Size::overhead(growth * size_of::<T>()) }
    }

    #[inline]
    pub(super) fn reserve(&mut self, count: usize) {
        if count > self.0.capacity() - self.0.len() {
            let roomier = self.0.capacity() + self.0.capacity() / 4 + 4;
            self.0.reserve_exact(count.max(roomier - self.0.len()));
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

impl<T> Deref for Pile<T> {
    type Target = [T];

    fn deref(&self) -> &[T] {
        &self.0
    }
}

impl<T> DerefMut for Pile<T> {
    fn deref_mut(&mut self) -> &mut [T] {
        &mut self.0
    }
}

/// A pile of bits. Those past the end are zero.
#[derive(Default)]
pub(super) struct Bits {
    bytes: Pile<u8>,
    len: usize,
}

impl Bits {
    pub(super) fn len(&self) -> usize {
        self.len
    }

    pub(super) fn held(&self) -> Size {
        self.bytes.held()
    }

    pub(super) fn cost(&self, count: usize) -> Size {
        self.bytes.cost(self.new_bytes(count))
    }

    fn new_bytes(&self, count: usize) -> usize {
        (self.len + count).div_ceil(8) - self.bytes.len()
    }

    pub(super) fn copy(&mut self, from: &BooleanBuffer, start: usize, count: usize) {
        self.bytes.extend(std::iter::repeat_n(0, self.new_bytes(count)));
        bit_mask::set_bits(&mut self.bytes, from.values(), self.len, from.offset() + start, count);
        self.len += count;
    }

    /// Appends ones until there are `len` bits.
    pub(super) fn fill_to(&mut self, len: usize) {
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
