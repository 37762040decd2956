//! The grouper against a `HashMap`, and under faults.

#[path = "../support/allocator.rs"]
mod allocator;
#[cfg(feature = "arrow")]
mod batches;
mod bytes;
mod faults;
#[cfg(feature = "arrow")]
mod floats;
mod states;
#[path = "../support/mod.rs"]
mod support;
