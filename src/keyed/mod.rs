//! A cache by key, which is filled by misses and may forget any entry.
//!
//! It has two *tiers*. A value is written to both at once, so memory can forget it without a write, and a
//! process that is killed leaves it on the disk.
//!
//! | File | Job |
//! |---|---|
//! | `cache`, `value`, `key` | The public handle, and turning its values and keys into bytes |
//! | `entries` | Keeping the two tiers in step, and sharing a load among those who miss |
//! | `memory`, `policy` | The values in chunks, and which of them goes when the pool needs room |
//! | `disk` | The values in files |
//! | `history` | What both tiers remember of keys that they do not have |
//!
//! # Locks
//!
//! `entries` has a single-flight guard for each key, and each tier has its own mutexes. The pool takes the
//! memory tier's while it evicts, so nobody asks for memory under that one. None is held during a load.

mod cache;
mod disk;
mod entries;
mod history;
mod key;
mod memory;
mod policy;
mod value;

pub use cache::KeyedCache;
#[cfg(test)]
pub(crate) use disk::CacheFile;
pub(crate) use disk::{DiskSettings, Folder, LastingFolder, TemporaryFolder};
pub use key::CacheKey;
pub use value::CacheValue;
