//! What the catalog knows of a keyed cache, which is only its counts.

use serde::{Deserialize, Serialize};
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

/// What a `KeyedCache` holds, and how it has served since it was opened.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct KeyedCacheSummary {
    /// The name that it was opened with.
    pub name: String,
    /// Entries in memory. Most are on the disk too.
    pub entries_in_memory: u64,
    /// What those are charged, with their records.
    pub bytes_in_memory: u64,
    /// Entries on the disk.
    pub entries_on_disk: u64,
    /// The size of its files.
    pub bytes_on_disk: u64,
    /// Values that were found in memory, or shared from another caller's load.
    pub memory_hits: u64,
    /// Values that were read from the disk.
    pub disk_hits: u64,
    /// Calls of `get` that found nothing, and loads that were run.
    pub misses: u64,
    /// The bytes of all the hits.
    pub bytes_served: u64,
}

/// The live form of a [`KeyedCacheSummary`]. The counts guard nothing, and are relaxed.
#[derive(Default)]
pub(crate) struct KeyedCounters {
    pub name: String,
    pub entries_in_memory: AtomicU64,
    pub bytes_in_memory: AtomicU64,
    pub entries_on_disk: AtomicU64,
    pub bytes_on_disk: AtomicU64,
    pub memory_hits: AtomicU64,
    pub disk_hits: AtomicU64,
    pub misses: AtomicU64,
    pub bytes_served: AtomicU64,
}

impl KeyedCounters {
    pub fn summary(&self) -> KeyedCacheSummary {
        KeyedCacheSummary {
            name: self.name.clone(),
            entries_in_memory: self.entries_in_memory.load(Relaxed),
            bytes_in_memory: self.bytes_in_memory.load(Relaxed),
            entries_on_disk: self.entries_on_disk.load(Relaxed),
            bytes_on_disk: self.bytes_on_disk.load(Relaxed),
            memory_hits: self.memory_hits.load(Relaxed),
            disk_hits: self.disk_hits.load(Relaxed),
            misses: self.misses.load(Relaxed),
            bytes_served: self.bytes_served.load(Relaxed),
        }
    }
}
