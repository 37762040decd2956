//! The widths that a list can be read in.
//!
//! The low bits of a sum or a product depend only on the low bits of its terms. So a reader that
//! wants only those, for a date or a code, can work in narrow words throughout, and a vector
//! register then holds two or four times as many.

use bytemuck::Pod;

use super::IntReader;

pub trait Lane: Pod + Into<i64> {
    /// The low bits of `value`.
    fn low(value: i64) -> Self;

    /// [`IntReader::read`] in this width.
    fn read(ints: &(impl IntReader + ?Sized), start: usize, out: &mut [Self]);

    #[inline(always)]
    fn plus(self, other: Self) -> Self {
        Self::low(self.into().wrapping_add(other.into()))
    }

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

/// Implements each read of [`IntReader`] by the type's own `fill`, which is generic in the [`Lane`].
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
