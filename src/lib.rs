//! An off-heap columnar cache and spill buffer under one hard memory budget.

#[cfg(feature = "arrow")]
pub mod arrow;
#[cfg(feature = "arrow")]
mod column;
mod error;
#[cfg(test)]
mod test_alloc;

pub use error::{Error, ErrorKind, Result};
