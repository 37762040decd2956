//! Programs that follow the user docs. A change that breaks one needs an upgrade step in CHANGELOG.md.

mod contracts;
#[cfg(feature = "arrow")]
mod engine;
mod records;
