//! Smart pointers, and types that hold their parts inline.

use super::meter::{Footprint, Meter};
use std::borrow::Cow;
use std::cell::OnceCell;
use std::ops::{Range, RangeInclusive};
use std::sync::{Arc, OnceLock};
use std::{cmp::Reverse, num::Wrapping, rc::Rc};

/// Implements the trait from a list of `{generics} Type: |value, meter| body;`.
macro_rules! measured {
    ($({$($generics:tt)*} $type:ty: |$value:ident, $meter:ident| $body:expr;)*) => {$(
        impl<$($generics)*> Footprint for $type {
            fn measure<'m>(&'m self, $meter: &mut Meter<'m>) {
                let $value = self;
                $body
            }
        }
    )*};
}
pub(crate) use measured;

measured! {
    {T: Footprint + ?Sized} Box<T>: |boxed, meter| {
        meter.add_heap(size_of_val::<T>(boxed));
        meter.add::<T>(boxed);
    };
    {T: Footprint + ?Sized} Rc<T>: |shared, meter| meter.add_counted::<T>(shared);
    {T: Footprint + ?Sized} Arc<T>: |shared, meter| meter.add_counted::<T>(shared);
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
