//! The states that need no code from the caller: numbers, booleans and plain structs, and options,
//! arrays and tuples of any states.
//!
//! A plain value is encoded as its own bytes, since only this process reads them again. An array or
//! a tuple is its parts end to end, each after a `u32` length unless its length is fixed.

use super::state::GroupState;
use super::thread_safe::ThreadSafe;
use crate::error::{Error, ErrorKind, Result};
use bytemuck::Pod;

/// A plain struct as a [`GroupState`], which starts as zeros.
///
/// ```
/// use forebay::buffer::{PodState, RecordGrouper};
///
/// #[derive(Clone, Copy, bytemuck::Pod, bytemuck::Zeroable)]
/// #[repr(C)]
/// struct Mean { sum: f64, count: f64 }
///
/// # let store = forebay::Store::builder().build()?;
/// let merge = |PodState(mean): &mut PodState<Mean>, PodState(later): PodState<Mean>| {
///     *mean = Mean { sum: mean.sum + later.sum, count: mean.count + later.count };
/// };
/// let mut grouper = RecordGrouper::builder(store.account(), merge).records()?;
/// grouper.push(b"key", |mean| merge(mean, PodState(Mean { sum: 2.5, count: 1. })))?;
/// assert_eq!(grouper.finish()?.next_group()?.unwrap().1.0.sum, 2.5);
/// # Ok::<(), forebay::Error>(())
/// ```
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct PodState<T>(pub T);

#[cold]
fn wrong_length() -> Error {
    Error::new(ErrorKind::Corrupt, "a state is damaged: it has the wrong length")
}

impl<T: Pod> GroupState for PodState<T> {
    const ENCODED_LEN: Option<usize> = Some(size_of::<T>());
    const THREAD_SAFE: Option<ThreadSafe<Self>> = ThreadSafe::<Self>::IF_PARTS_ARE;

    fn empty() -> Self {
        Self(T::zeroed())
    }

    fn heap_bytes(&self) -> usize {
        0
    }

    fn encode(&self, out: &mut Vec<u8>) {
        out.extend_from_slice(bytemuck::bytes_of(&self.0));
    }

    fn decode(bytes: &[u8]) -> Result<Self> {
        bytemuck::try_pod_read_unaligned(bytes).map(Self).map_err(|_| wrong_length())
    }
}

/// Implements the trait for scalars. In `type: stored = read`, the type is encoded as the plain type
/// `stored`, and `read` converts that back. A type by itself is stored as it is.
macro_rules! scalars {
    ($($type:ty: $stored:ty = $read:expr),*) => {$(
        impl GroupState for $type {
            const ENCODED_LEN: Option<usize> = Some(size_of::<$stored>());
            const THREAD_SAFE: Option<ThreadSafe<Self>> = ThreadSafe::YES;

            #[inline]
            fn empty() -> Self {
                Self::default()
            }

            #[inline]
            fn heap_bytes(&self) -> usize {
                0
            }

            #[inline]
            fn encode(&self, out: &mut Vec<u8>) {
                PodState(<$stored>::from(*self)).encode(out);
            }

            #[inline]
            fn decode(bytes: &[u8]) -> Result<Self> {
                PodState::<$stored>::decode(bytes).map(|it| it.0).map($read)
            }
        }
    )*};
    ($($type:ty),*) => { scalars!($($type: $type = std::convert::identity),*); };
}

scalars!(u8, u16, u32, u64, u128, usize, i8, i16, i32, i64, i128, isize, f32, f64);
scalars!(bool: u8 = |byte| byte != 0);

/// Writes one part of a state, after its length unless that is fixed.
#[inline]
fn encode_part<S: GroupState>(part: &S, out: &mut Vec<u8>) {
    if S::ENCODED_LEN.is_some() {
        return part.encode(out);
    }
    // The length is known only afterwards, so room is left for it.
    let start = out.len() + size_of::<u32>();
    out.resize(start, 0);
    part.encode(out);
    let len = (out.len() - start) as u32;
    out[start - size_of::<u32>()..start].copy_from_slice(&len.to_ne_bytes());
}

/// Reads what [`encode_part`] wrote, and cuts it off the front of `bytes`.
#[inline]
fn decode_part<S: GroupState>(bytes: &mut &[u8]) -> Result<S> {
    let len = match S::ENCODED_LEN {
        Some(len) => len,
        None => {
            u32::decode(bytes.split_off(..size_of::<u32>()).ok_or_else(wrong_length)?)? as usize
        }
    };
    S::decode(bytes.split_off(..len).ok_or_else(wrong_length)?)
}

/// The sum of the lengths, if all are fixed.
const fn total_len(lens: &[Option<usize>]) -> Option<usize> {
    let [first, rest @ ..] = lens else { return Some(0) };
    match (*first, total_len(rest)) {
        (Some(first), Some(rest)) => Some(first + rest),
        _ => None,
    }
}

impl<S: GroupState> GroupState for Option<S> {
    const THREAD_SAFE: Option<ThreadSafe<Self>> = ThreadSafe::<Self>::IF_PARTS_ARE;

    fn empty() -> Self {
        None
    }

    fn heap_bytes(&self) -> usize {
        self.as_ref().map_or(0, S::heap_bytes)
    }

    fn encode(&self, out: &mut Vec<u8>) {
        self.is_some().encode(out);
        self.iter().for_each(|state| state.encode(out));
    }

    fn decode(mut bytes: &[u8]) -> Result<Self> {
        let is_some = decode_part::<bool>(&mut bytes)?;
        is_some.then(|| S::decode(bytes)).transpose()
    }
}

impl<S: GroupState, const N: usize> GroupState for [S; N] {
    const ENCODED_LEN: Option<usize> = match S::ENCODED_LEN {
        Some(len) => Some(N * len),
        None => None,
    };
    const THREAD_SAFE: Option<ThreadSafe<Self>> = ThreadSafe::<Self>::IF_PARTS_ARE;

    fn empty() -> Self {
        std::array::from_fn(|_| S::empty())
    }

    fn heap_bytes(&self) -> usize {
        self.iter().map(S::heap_bytes).sum()
    }

    fn encode(&self, out: &mut Vec<u8>) {
        self.iter().for_each(|part| encode_part(part, out));
    }

    fn decode(mut bytes: &[u8]) -> Result<Self> {
        let mut parts = Self::empty();
        for part in &mut parts {
            *part = decode_part(&mut bytes)?;
        }
        Ok(parts)
    }
}

/// Implements the trait for tuples, given as each part's type parameter and its index.
macro_rules! tuples {
    ($(($($part:ident $at:tt),*))*) => {$(
        #[allow(unused, clippy::unused_unit, reason = "the empty tuple")]
        impl<$($part: GroupState),*> GroupState for ($($part,)*) {
            const ENCODED_LEN: Option<usize> = total_len(&[$($part::ENCODED_LEN),*]);
            const THREAD_SAFE: Option<ThreadSafe<Self>> = ThreadSafe::<Self>::IF_PARTS_ARE;

            fn empty() -> Self {
                ($($part::empty(),)*)
            }

            fn heap_bytes(&self) -> usize {
                0 $(+ self.$at.heap_bytes())*
            }

            fn encode(&self, out: &mut Vec<u8>) {
                $(encode_part(&self.$at, out);)*
            }

            fn decode(mut bytes: &[u8]) -> Result<Self> {
                Ok(($(decode_part::<$part>(&mut bytes)?,)*))
            }
        }
    )*};
}

tuples! {
    ()
    (A 0, B 1)
    (A 0, B 1, C 2)
    (A 0, B 1, C 2, D 3)
    (A 0, B 1, C 2, D 3, E 4)
    (A 0, B 1, C 2, D 3, E 4, F 5)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn round_trip<S: GroupState + PartialEq + std::fmt::Debug>(state: S, len: Option<usize>) {
        let mut bytes = Vec::new();
        state.encode(&mut bytes);
        assert_eq!((S::decode(&bytes).unwrap(), S::ENCODED_LEN), (state, len));
        assert!(len.is_none_or(|len| len == bytes.len()));
        assert_eq!(S::decode(&bytes[..bytes.len() - 1]).unwrap_err().kind(), ErrorKind::Corrupt);
    }

    #[test]
    fn nested_states_come_back_and_cut_ones_are_refused() {
        round_trip((-5_i128, true, 2.5_f32, ()), Some(21));
        round_trip([(1_u8, PodState([7_u16; 2])); 3], Some(15));
        round_trip((Some(-1_i64), [None, Some(Some(3_u8)), Some(None)], 9_u16), None);
        assert_eq!(<(u64, Option<i8>, [bool; 1])>::empty(), (0, None, [false]));
    }
}
