//! Caches of a plan's rows: those of tables and views, which are filled on first use, and the
//! snapshots that `DataFrame::cache` takes.

mod blocking;
mod bypass;
mod factory;
mod fill;
mod provider;
mod slot;
mod writes;

use parking_lot::Mutex;

pub use bypass::{BypassCaches, asks_about_files};
pub use factory::{ForebayCache, scan_of_cache};
pub use provider::CachedTable;
pub use slot::{FillLookup, FillSlot};
pub use writes::{CacheRegistry, WriteThrough, reads_table};
