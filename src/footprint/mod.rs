//! How many bytes a value keeps alive.

#[cfg(feature = "arrow")]
mod arrays;
mod collections;
mod leaves;
mod meter;
mod tally;
mod wrappers;

pub(crate) use leaves::owns_nothing;
pub use meter::{Footprint, Meter};
pub(crate) use meter::{Reach, walk};
pub use tally::Measurement;
pub(crate) use tally::Tally;
pub(crate) use wrappers::measured;

/// Measures what `value` keeps alive, in time proportional to the allocations that it reaches.
///
/// It knows no store, so an Arrow buffer or `Bytes` that points into a chunk counts as heap.
/// [`Store::footprint`](crate::Store::footprint) tells them apart.
///
/// ```
/// let shared = std::sync::Arc::new(vec![0u8; 1000]);
/// let measured = forebay::footprint(&[shared.clone(), shared]);
/// assert!((1000..1100).contains(&measured.heap));
/// ```
pub fn footprint<T: Footprint + ?Sized>(value: &T) -> Measurement {
    walk(value, Tally::default(), Reach::All, &|_| false).measurement(size_of_val(value))
}
