//! Programs that follow the user docs. A change that breaks one needs an upgrade step in CHANGELOG.md.
//!
//! They have a binary of their own, and use nothing from `tests/support`, so that the folder of an
//! earlier release can be run unchanged against this one.

mod contracts;
#[cfg(feature = "arrow")]
mod engine;
mod records;
