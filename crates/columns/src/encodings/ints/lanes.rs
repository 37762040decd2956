//! The integer widths that a list can be decoded into.
//!
//! Values are `i64`s, but a caller often wants only their low 16 or 32 bits, as for a date or a
//! dictionary code. The low bits of a sum or a product depend only on the low bits of its terms. So
//! a reader can then work in the narrow type throughout, and a vector register holds two or four
//! times as many values. [`Lane`] lets one generic function serve all three widths.

use bytemuck::Pod;

use super::IntReader;

/// A type that values can be decoded into, as one lane of a vector: `u16`, `u32` or `i64`.
pub trait Lane: Pod + Into<i64> {
    /// Returns the low bits of `value`.
    fn low(value: i64) -> Self;

    /// Calls whichever of [`IntReader::read`], `read_u32` and `read_u16` gives this type.
    fn read(ints: &(impl IntReader + ?Sized), start: usize, out: &mut [Self]);

    /// Adds, wrapping.
    #[inline(always)]
    fn plus(self, other: Self) -> Self {
        Self::low(self.into().wrapping_add(other.into()))
    }

    /// Multiplies, wrapping.
    #[inline(always)]
    fn times(self, other: Self) -> Self {
        Self::low(self.into().wrapping_mul(other.into()))
    }
}

macro_rules! lanes {
    ($($lane:ty => $read:ident),*) => {$(
        impl Lane for $lane {
            #[inline(always)]
            fn low(value: i64) -> Self {
                value as Self
            }

            #[inline(always)]
            fn read(ints: &(impl IntReader + ?Sized), start: usize, out: &mut [Self]) {
                ints.$read(start, out);
            }
        }
    )*};
}
lanes!(u16 => read_u16, u32 => read_u32, i64 => read);

/// Implements the three `read` methods of [`IntReader`] by calling the type's own `fill`.
///
/// A reader writes `fill` once, generic in the [`Lane`]. The trait cannot have that method itself,
/// because it is used as a trait object.
macro_rules! impl_reads_with_fill {
    () => {
        impl_reads_with_fill!(u16 => read_u16, u32 => read_u32, i64 => read);
    };
    ($($lane:ty => $read:ident),*) => {$(
        fn $read(&self, start: usize, out: &mut [$lane]) {
            self.fill(start, out);
        }
    )*};
}
pub(super) use impl_reads_with_fill;
