//! Caches of a plan's rows, kept in a Forebay table.
//!
//! A [`CachedTable`] (`provider`) is one of two kinds:
//!
//! - The cache of a table, a view or a plan is filled by the first query that reads it, and again
//!   after it has been cleared. `fill` runs a fill, and `slot` makes queries that race share one. A
//!   write goes to the table behind the cache and clears it (`writes`). So does a change of the
//!   files that it was read from (`source_files`). A query that asks about files reads past it (`bypass`).
//! - The result of `DataFrame::cache` (`factory`) is filled once, during that call (`blocking`).

mod blocking;
mod bypass;
mod factory;
mod fill;
mod provider;
mod slot;
mod source_files;
mod writes;

// `slot` takes its lock from here, so that the loom models can give it theirs.
use parking_lot::Mutex;

pub use bypass::{BypassCaches, asks_about_files};
pub use factory::{ForebayCache, scan_of_cache};
pub use provider::CachedTable;
pub use slot::{FillLookup, VersionedSlot};
pub use source_files::{FilesVersion, without_listings};
pub use writes::{CacheRegistry, WriteThrough};
