//! An off-heap columnar cache and spill buffer under one hard memory budget.
//!
//! A [`Store`] keeps its data in immutable [`Chunk`]s outside the heap. Those, its indexes and the
//! working memory of operators are all charged to [`Account`]s, under one budget. A chunk that
//! nobody has [pinned](Pin) spills to disk when its memory is needed, and comes back when it is
//! read. [`Dataset`]s are built from chunks: tables of Arrow batches, raw [`Blobs`], and an
//! engine's own records as [`Pods`], [`Lists`] or [`Values`]. A `KeyedCache` keeps what can be loaded again.
//!
//! ```
//! use forebay::{MIB, Store};
//!
//! let store = Store::builder().memory(8 * MIB).build()?;
//! let blobs = store.blobs("five times the budget")?;
//! let mut writer = blobs.writer(0)?;
//! for _ in 0..40 {
//!     writer.extend_from_slice(&vec![7; MIB])?;
//! }
//! let blob = writer.finish()?;
//!
//! let mut sevens = 0;
//! for pin in blob.blocks()? {
//!     sevens += pin?.iter().filter(|&&byte| byte == 7).count();
//! }
//! assert_eq!(sevens, 40 * MIB);
//! assert!(store.stats().peak <= 8 * MIB);
//! # Ok::<(), forebay::Error>(())
//! ```
//!
//! # Features
//!
//! On by default, `arrow` adds tables, `keyed` caches by key, and `derive` `#[derive(Footprint)]`.
//! `report` adds a page of HTML that shows where the memory went. `tracing` and `metrics` add events
//! and counters for those crates.

// The lower layers offer a few things that only tables or keyed caches use.
#![cfg_attr(not(all(feature = "arrow", feature = "keyed")), allow(dead_code, unused_imports))]

mod account;
#[cfg(feature = "arrow")]
pub mod arrow;
mod budget;
pub mod buffer;
mod cache;
pub mod cluster;
#[cfg(feature = "arrow")]
#[doc(hidden)]
pub mod encoded;
mod error;
#[cfg(feature = "arrow")]
pub mod filter;
#[cfg(feature = "arrow")]
mod flat_schema;
mod footprint;
mod handle_footprints;
#[cfg(feature = "keyed")]
mod keyed;
mod locality;
#[cfg(test)]
mod machine;
#[cfg(doctest)]
mod manual;
mod memory;
mod offload;
mod os;
mod pool;
mod records;
#[cfg(feature = "report")]
pub mod report;
#[cfg(all(test, feature = "arrow"))]
mod simulation;
mod spill;
mod store;
mod sync;
#[cfg(feature = "arrow")]
mod table;
mod telemetry;
mod tracker;
mod wire;

pub use account::{Account, AccountBuilder, Reservation, Revocations, SlackHandle};
pub use budget::{AccountUsage, Kind, RevocationOrder, Usage};
pub use cache::{
    Dataset, DatasetSummary, Finding, FindingKind, Health, KeyedCacheSummary, Partition,
    PartitionWriter, Size,
};
pub use error::{Error, ErrorKind, MemoryHolder, MemoryShortage, Result};
#[cfg(feature = "arrow")]
pub use filter::{Column, Filter, Literal, col};
pub use footprint::{Footprint, Measurement, Meter, footprint};
#[cfg(feature = "arrow")]
pub use forebay_columns::{FloatOrder, Layout};
#[cfg(feature = "derive")]
pub use forebay_derive::Footprint;
#[cfg(feature = "keyed")]
pub use keyed::{CacheKey, CacheValue, KeyedCache};
pub use locality::{Executor, Placement, Ticket};
pub use offload::Async;
pub use pool::{Chunk, ChunkBuilder, Pin};
pub use records::{
    Blob, BlobReader, BlobWriter, Blobs, BlockStream, Blocks, List, ListBlock, ListPartition,
    ListWriter, Lists, PodBlock, PodPartition, PodWriter, Pods, Tag, ValueBlock, ValuePartition,
    ValueWriter, Values,
};
pub use spill::{BLOCK as SPILL_BLOCK, DiskSpace, SpillFile, TempSpillFile, default_spill_dir};
#[cfg(feature = "keyed")]
pub use store::KeyedCacheBuilder;
#[doc(hidden)]
pub use store::ScratchFile;
pub use store::{
    DatasetBuilder, MIN_MEMORY, Scope, Snapshot, Stats, Store, StoreBuilder, WeakStore,
};
#[doc(hidden)]
pub use sync::without_blocking;
#[cfg(feature = "arrow")]
pub use table::{
    BatchStream, Batches, ColumnSize, ColumnStatistics, Compacted, Edit, Extreme, Scan,
    ScanCounters, Table, TablePartition, TableWriter,
};
pub use tracker::Tracker;

/// 1,024 bytes.
pub const KIB: usize = 1 << 10;
/// 1,024 KiB.
pub const MIB: usize = 1 << 20;
/// 1,024 MiB.
pub const GIB: usize = 1 << 30;
