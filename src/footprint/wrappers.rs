//! [`Footprint`] for smart pointers, and for types that hold their parts inline.
//!
//! A smart pointer counts its allocation, and then what the value in it owns. An `Option`, a tuple
//! and the like allocate nothing, so they only pass their parts on. This file also has the macro
//! that the other files write their implementations with.

use super::meter::{Footprint, Meter};
use std::borrow::Cow;
use std::cell::OnceCell;
use std::ops::{Range, RangeInclusive};
use std::sync::{Arc, OnceLock};
use std::{cmp::Reverse, num::Wrapping, rc::Rc};

/// Implements [`Footprint`] for each of a list of `{generics} Type: |value, meter| body;`. The body
/// becomes that of `measure`, with `value` for `self`.
macro_rules! impl_footprint {
    ($({$($generics:tt)*} $type:ty: |$value:ident, $meter:ident| $body:expr;)*) => {$(
        impl<$($generics)*> Footprint for $type {
            fn measure<'m>(&'m self, $meter: &mut Meter<'m>) {
                let $value = self;
                $body
            }
        }
    )*};
}
pub(crate) use impl_footprint;

impl_footprint! {
    {T: Footprint + ?Sized} Box<T>: |boxed, meter| {
        meter.add_heap(size_of_val::<T>(boxed));
        meter.add::<T>(boxed);
    };
    {T: Footprint + ?Sized} Rc<T>: |shared, meter| meter.add_ref_counted::<T>(shared);
    {T: Footprint + ?Sized} Arc<T>: |shared, meter| meter.add_ref_counted::<T>(shared);
    {T: ToOwned<Owned: Footprint> + ?Sized} Cow<'_, T>: |cow, meter| if let Cow::Owned(owned) = cow {
        meter.add(owned);
    };
    {T: Footprint} Option<T>: |option, meter| option.iter().for_each(|value| meter.add(value));
    {T: Footprint, E: Footprint} Result<T, E>: |result, meter| match result {
        Ok(value) => meter.add(value),
        Err(error) => meter.add(error),
    };
    {T: Footprint} OnceCell<T>: |cell, meter| meter.add_each(cell.get());
    {T: Footprint} OnceLock<T>: |cell, meter| meter.add_each(cell.get());
    {T: Footprint} Reverse<T>: |wrapper, meter| meter.add(&wrapper.0);
    {T: Footprint} Wrapping<T>: |wrapper, meter| meter.add(&wrapper.0);
    {T: Footprint} Range<T>: |range, meter| meter.add_each([&range.start, &range.end]);
    {T: Footprint} RangeInclusive<T>: |range, meter| meter.add_each([range.start(), range.end()]);
}

/// Implements [`Footprint`] for the tuple of these types, and for each shorter one.
macro_rules! tuples {
    () => {};
    ($first:ident $($rest:ident)*) => {
        impl<$first: Footprint, $($rest: Footprint),*> Footprint for ($first, $($rest),*) {
            #[allow(non_snake_case)]
            fn measure<'m>(&'m self, meter: &mut Meter<'m>) {
                let ($first, $($rest),*) = self;
                meter.add($first);
                $(meter.add($rest);)*
            }
        }
        tuples!($($rest)*);
    };
}

tuples!(A B C D E F G H I J K L);
