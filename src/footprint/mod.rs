//! Measuring how many bytes a value keeps alive, so that an engine can charge its own data to an
//! account.
//!
//! A type implements [`Footprint`] by telling a [`Meter`] what it has allocated and which parts it
//! owns. The meter visits those parts in turn, and adds everything up in a [`FootprintTally`],
//! which makes sure that shared memory counts once.
//!
//! | File | Job |
//! |---|---|
//! | `meter` | The trait and the traversal, and the implementations for locks and `RefCell` |
//! | `tally` | The running totals, and the [`Measurement`] that they end in |
//! | `leaves`, `wrappers`, `collections`, `arrays` | Implementations for std's, `bytes`' and Arrow's types |
//!
//! Forebay's own handles are in layers above this one, so `handle_footprints` has theirs.

#[cfg(feature = "arrow")]
mod arrays;
mod collections;
mod leaves;
mod meter;
mod tally;
mod wrappers;

pub(crate) use leaves::owns_nothing;
pub(crate) use meter::{Coverage, measure_into};
pub use meter::{Footprint, Meter};
pub(crate) use tally::FootprintTally;
pub use tally::Measurement;
pub(crate) use wrappers::impl_footprint;

/// Measures what `value` keeps alive, in time proportional to the allocations that it reaches.
///
/// This function knows no store, so an Arrow buffer or `Bytes` that points into a chunk counts as
/// heap. [`Store::footprint`](crate::Store::footprint) counts those as off-heap.
///
/// ```
/// let shared = std::sync::Arc::new(vec![0u8; 1000]);
/// let measured = forebay::footprint(&[shared.clone(), shared]);
/// assert!((1000..1100).contains(&measured.heap));
/// ```
pub fn footprint<T: Footprint + ?Sized>(value: &T) -> Measurement {
    measure_into(value, FootprintTally::default(), Coverage::Deep, &|_| false)
        .measurement(size_of_val(value))
}
