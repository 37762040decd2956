//! What a grouper needs to know of the caller's states, and how it spills one.
//!
//! A spilled state is the value of a [record](crate::buffer::record), under its group's key.

use super::thread_safe::ThreadSafe;
use crate::buffer::record::RecordLayout;
use crate::error::{Error, ErrorKind, Result};

/// What a grouper keeps for each key.
///
/// Numbers and booleans start as zero and an `Option` as `None`. Arrays and tuples of states are
/// states, and [`PodState`](super::PodState) makes one of any plain struct. Implement this for a
/// state that starts as something else, or that grows:
///
/// ```
/// use forebay::buffer::{GroupState, ThreadSafe};
/// use forebay::{Error, Result};
///
/// struct Text(String);
///
/// impl GroupState for Text {
///     const THREAD_SAFE: Option<ThreadSafe<Self>> = ThreadSafe::YES;
///
///     fn empty() -> Self {
///         Text(String::new())
///     }
///
///     fn heap_bytes(&self) -> usize {
///         self.0.capacity()
///     }
///
///     fn encode(&self, out: &mut Vec<u8>) {
///         out.extend(self.0.as_bytes());
///     }
///
///     fn decode(bytes: &[u8]) -> Result<Self> {
///         Ok(Text(str::from_utf8(bytes).map_err(Error::external)?.to_owned()))
///     }
/// }
/// ```
pub trait GroupState: Sized {
    /// The length of every encoding, if all have the same. It saves four bytes a spilled state.
    const ENCODED_LEN: Option<usize> = None;

    /// Set this to [`ThreadSafe::YES`] if the state is `Send` and `'static`. A thread that needs the
    /// memory of a grouper which is between two calls can then spill it, and so run `encode`.
    ///
    /// Otherwise only the grouper's own calls spill it, and its table leaves at least a fifth of the
    /// limit to others. The states that Forebay provides are thread-safe if their parts are.
    const THREAD_SAFE: Option<ThreadSafe<Self>> = None;

    /// The state before its first update. It should allocate nothing.
    fn empty() -> Self;

    /// The heap that it owns. This is asked around every update, so it should take constant time.
    fn heap_bytes(&self) -> usize;

    /// Appends the state to `out`, to be spilled.
    fn encode(&self, out: &mut Vec<u8>);

    /// Reads what `encode` wrote.
    ///
    /// # Errors
    ///
    /// Any error ends the grouping, and reaches the grouper's caller as it is. The states that
    /// Forebay provides fail with [`ErrorKind::Corrupt`] if there are too few bytes.
    fn decode(bytes: &[u8]) -> Result<Self>;
}

/// The layout of a spilled record with a state of type `S`.
#[inline]
pub(super) const fn record_layout<S: GroupState>() -> RecordLayout {
    match S::ENCODED_LEN {
        Some(len) => RecordLayout::FixedValue(len),
        None => RecordLayout::KeyLengthFirst,
    }
}

/// Replaces the contents of `out` with the state's encoding. Fails if that is not as long as the
/// type has promised, since the record's key could not be found again.
#[inline]
pub(super) fn encode_state<S: GroupState>(state: &S, out: &mut Vec<u8>) -> Result<()> {
    out.clear();
    state.encode(out);
    match S::ENCODED_LEN {
        Some(len) if len != out.len() => {
            let message = format!("a state wrote {} bytes, but ENCODED_LEN is {len}", out.len());
            Err(Error::new(ErrorKind::InvalidInput, message))
        }
        _ => Ok(()),
    }
}
