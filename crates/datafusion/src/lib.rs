//! Forebay for [DataFusion](datafusion): cached tables, operator memory and spill files under one
//! memory budget.
//!
//! ```
//! use datafusion::prelude::SessionContext;
//! use forebay::{MIB, Store};
//! use forebay_datafusion::SessionExt;
//!
//! # #[tokio::main]
//! # async fn main() -> Result<(), Box<dyn std::error::Error>> {
//! let store = Store::builder().memory(128 * MIB).build()?;
//! let session = SessionContext::new().with_forebay(&store)?;
//!
//! let numbers = session.sql("SELECT * FROM range(100000)").await?.cache().await?;
//! assert_eq!(numbers.count().await?, 100_000);
//! assert!(store.stats().peak <= 128 * MIB);
//! # Ok(())
//! # }
//! ```
//!
//! [`SessionExt::with_forebay`] installs pieces that also work alone: [`ForebayPool`],
//! [`ForebaySpill`], [`ForebayCache`], [`monitoring_schema`], and the rules [`ForebayOperators`],
//! [`ForebayDistinct`] and [`ForebayChanges`].
//! [`ForebayTable`] makes any [`forebay::Table`] a table that SQL can read and change.

mod allowance;
mod cache;
mod changes;
mod create_table;
mod error;
mod field_path;
mod file_reads;
mod file_sinks;
mod hand_off;
mod list_items;
mod monitor;
mod narrow_dictionaries;
mod operators;
mod parquet_readers;
mod plan_tables;
mod pool;
mod query;
mod remote;
mod replacement;
mod session;
mod slice_sizes;
mod spill;
mod strands;
mod stream_input;
mod streams;
mod table;
mod uploads;
mod workspace;

pub use cache::{CachedTable, ForebayCache};
pub use changes::ForebayChanges;
pub use forebay_objects::RangeCache;
pub use monitor::monitoring_schema;
pub use operators::{ForebayDistinct, ForebayOperators};
pub use pool::ForebayPool;
pub use session::SessionExt;
pub use spill::ForebaySpill;
pub use table::ForebayTable;

/// The parts that `forebay-ballista` of the same version builds on. They are not public API.
#[doc(hidden)]
pub mod internal {
    pub use crate::cache::{
        FilesVersion, FillLookup, VersionedSlot, asks_about_files, scan_of_cache, without_listings,
    };
    pub use crate::error::failure;
    pub use crate::file_reads::ChargedRegistry;
    pub use crate::plan_tables::{reads_table, tables_read};
    pub use crate::pool::charge_what_is_spare;
    pub use crate::query::{
        batch_rows_within, charge_in_flight, charged_runtime, one_batch_per_exchange_file,
        until_aborted,
    };
    pub use crate::remote::{
        QueryFiles, RemoteCache, RemotePlanner, RemoteScanExec, Scope, listing_urls,
        plan_with_versions, remote_scan_of,
    };
    pub use crate::replacement::PlanRef;
    pub use crate::session::{
        Sealed, carry_over, fit_file_caches_to, partitions_within, replace_table,
        with_merge_memory_within, without_copied_top_k,
    };
    pub use crate::streams::{BatchStream, batches, coalesced, deferred};
    pub use crate::table::{
        ScanExec, SnapshotSource, TableSnapshot, filter_above_scan, merge_statistics,
        partition_statistics, pushdown_support, write_partition,
    };
}

#[cfg(doctest)]
#[doc = include_str!("../../../docs/getting-started.md")]
struct GettingStartedPage;

#[cfg(doctest)]
#[doc = include_str!("../../../docs/datafusion.md")]
struct ManualPage;

#[cfg(doctest)]
#[doc = include_str!("../../../docs/remote-files.md")]
struct RemoteFilesPage;
