//! The grouper against a `HashMap`, and under faults.

#[cfg(feature = "arrow")]
mod batches;
mod bytes;
mod company;
mod faults;
#[cfg(feature = "arrow")]
mod floats;
