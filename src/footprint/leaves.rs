//! `Footprint` for the types that count nothing beyond their own size.
//!
//! Plain values own no memory, and what a borrow or a weak reference points to belongs to someone
//! else. Iterators and closures may own memory, but cannot be looked into. They have an
//! implementation all the same, so that a struct with such a field can derive `Footprint`.

use std::collections::{btree_map, btree_set, hash_map, hash_set, vec_deque};
use std::sync::atomic;
use std::{cell, hash, iter, marker, net, num, ptr, rc, slice, str, sync, time, vec};

/// Implements `Footprint` with an empty `measure`. It takes a list of plain types, or a list of
/// types in brackets, each after its generic parameters if it has any: `{T} [Weak<T>]`.
macro_rules! owns_nothing {
    ($($({$($generics:tt)*})? [$type:ty]),* $(,)?) => {$(
        impl<$($($generics)*)?> $crate::footprint::Footprint for $type {
            fn measure<'m>(&'m self, _: &mut $crate::footprint::Meter<'m>) {}
        }
    )*};
    ($($type:ty),* $(,)?) => { owns_nothing!($([$type]),*); };
}
pub(crate) use owns_nothing;

// Plain values.
owns_nothing! {
    (), bool, char, str, f32, f64, u8, u16, u32, u64, u128, usize, i8, i16, i32, i64, i128, isize,
    num::NonZeroU8, num::NonZeroU16, num::NonZeroU32, num::NonZeroU64, num::NonZeroU128,
    num::NonZeroI8, num::NonZeroI16, num::NonZeroI32, num::NonZeroI64, num::NonZeroI128,
    num::NonZeroUsize, num::NonZeroIsize,
    atomic::AtomicU8, atomic::AtomicU16, atomic::AtomicU32, atomic::AtomicU64, atomic::AtomicUsize,
    atomic::AtomicI8, atomic::AtomicI16, atomic::AtomicI32, atomic::AtomicI64, atomic::AtomicIsize,
    atomic::AtomicBool, time::Duration, time::Instant, time::SystemTime,
    net::IpAddr, net::Ipv4Addr, net::Ipv6Addr, net::SocketAddr,
    std::cmp::Ordering, std::convert::Infallible, std::ffi::CStr, std::ffi::OsStr, std::path::Path,
    hash::RandomState, marker::PhantomPinned,
}
owns_nothing! {
    {T: Copy} [cell::Cell<T>], {T: ?Sized} [marker::PhantomData<T>], {H} [hash::BuildHasherDefault<H>],
}

// Borrows and weak references.
owns_nothing! {
    {T: ?Sized} [&T], {T: ?Sized} [&mut T], {T: ?Sized} [*const T], {T: ?Sized} [*mut T],
    {T: ?Sized} [ptr::NonNull<T>], {T: ?Sized} [rc::Weak<T>], {T: ?Sized} [sync::Weak<T>],
    {T: ?Sized} [cell::Ref<'_, T>], {T: ?Sized} [cell::RefMut<'_, T>],
    {T: ?Sized} [sync::MutexGuard<'_, T>],
    {T: ?Sized} [sync::RwLockReadGuard<'_, T>], {T: ?Sized} [sync::RwLockWriteGuard<'_, T>],
}

// Iterators.
owns_nothing! {
    {T} [slice::Iter<'_, T>], {T} [slice::IterMut<'_, T>], {T} [slice::Chunks<'_, T>],
    {T} [vec::IntoIter<T>], {T} [vec::Drain<'_, T>], [str::Chars<'_>], [str::Lines<'_>],
    {T} [vec_deque::Iter<'_, T>], {T} [vec_deque::IntoIter<T>],
    {K, V} [hash_map::Iter<'_, K, V>], {K, V} [hash_map::IntoIter<K, V>],
    {K, V} [btree_map::Iter<'_, K, V>], {K, V} [btree_map::IntoIter<K, V>],
    {T} [hash_set::Iter<'_, T>], {T} [hash_set::IntoIter<T>],
    {T} [btree_set::Iter<'_, T>], {T} [btree_set::IntoIter<T>],
    {I} [iter::Cloned<I>], {I} [iter::Copied<I>], {I} [iter::Enumerate<I>], {I} [iter::Fuse<I>],
    {I} [iter::Rev<I>], {I} [iter::Skip<I>], {I} [iter::Take<I>], {I: Iterator} [iter::Peekable<I>],
    {I, F} [iter::Map<I, F>], {I, F} [iter::Filter<I, F>], {I, F} [iter::FilterMap<I, F>],
    {A, B} [iter::Chain<A, B>], {A, B} [iter::Zip<A, B>],
}

/// Applies `owns_nothing!` to a trait object, with and without `Send` and `Sync`.
macro_rules! objects {
    ($generics:tt $($bound:tt)*) => {
        owns_nothing! {
            $generics [dyn $($bound)* + '_], $generics [dyn $($bound)* + Send + '_],
            $generics [dyn $($bound)* + Sync + '_], $generics [dyn $($bound)* + Send + Sync + '_],
        }
    };
}

objects!({T} Iterator<Item = T>);
objects!({T} DoubleEndedIterator<Item = T>);
objects!({T} ExactSizeIterator<Item = T>);

/// Applies `owns_nothing!` to function pointers and `dyn` closures, for each list of arguments.
macro_rules! functions {
    ($(($($argument:ident),*))*) => {$(
        owns_nothing!({R, $($argument),*} [fn($($argument),*) -> R]);
        objects!({R, $($argument),*} Fn($($argument),*) -> R);
        objects!({R, $($argument),*} FnMut($($argument),*) -> R);
        objects!({R, $($argument),*} FnOnce($($argument),*) -> R);
    )*};
}

functions!(()(A)(A, B)(A, B, C)(A, B, C, D));
