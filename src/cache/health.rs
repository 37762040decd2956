//! Reports on a dataset, which tell an operator of trouble before it hurts.
//!
//! A [`DatasetSummary`] has the counts that the trees keep up to date, so it is cheap. A [`Health`]
//! adds a pass over every segment and chunk, and compares what it counts with the thresholds below
//! to give [`Finding`]s.
//!
//! Neither reads the disk, rebuilds a partition or counts as a read. They lock the dataset only to
//! take its directory, so in a busy dataset the figures need not be from one moment.

use super::dataset::Dataset;
use super::index::{CensusTaker, LONG_PIN_SECONDS};
use super::pending_rows::SPAN_BYTES;
use crate::error::size;
use serde::{Deserialize, Serialize};
use std::sync::Arc;

/// The fraction of stored rows that may be deleted. A table's default policy stays below it.
const MAX_DELETED_FRACTION: f64 = 0.2;
/// The partitions that may have one small segment or none.
const MAX_SMALL_PARTITIONS: usize = 1000;
/// The fraction of the memory limit that metadata may take.
const MAX_METADATA_FRACTION: f64 = 0.25;

/// A dataset's counts; see [`Dataset::summary`].
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct DatasetSummary {
    /// Unique within its store.
    pub id: u64,
    /// Its name, if it has one.
    pub name: Option<String>,
    /// The path of its account.
    pub account: String,
    /// How many partitions it has.
    pub partitions: usize,
    /// How many segments those have.
    pub segments: usize,
    /// The rows that a scan returns.
    pub live_rows: u64,
    /// Rows that are deleted, and still stored.
    pub deleted_rows: u64,
    /// Replaced or freed versions that handles or scans still keep.
    pub old_versions: usize,
    /// The part of its index that is in memory: its current partitions, their segments and their
    /// bitmaps.
    pub metadata_bytes: u64,
    /// All that its account is charged for.
    pub memory_bytes: u64,
}

/// A dataset's state, and what to do about it; see [`Dataset::health`].
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Health {
    /// Its counts.
    pub summary: DatasetSummary,
    /// Segments that are less than half full.
    pub small_segments: usize,
    /// Encoded bytes of the current versions that are in memory.
    pub resident_bytes: u64,
    /// Encoded bytes of the current versions that are only on disk.
    pub spilled_bytes: u64,
    /// Of the resident bytes, those that are pinned.
    pub pinned_bytes: u64,
    /// Of those, what has been pinned without a break for ten seconds. A store with no threads
    /// counts from the first report that saw the pin.
    pub long_pinned_bytes: u64,
    /// What opening a scan of all of it is charged.
    pub scan_open_bytes: u64,
    /// Empty if all is well.
    pub findings: Vec<Finding>,
}

/// One thing that is wrong with a dataset.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Finding {
    /// What it is, for a program.
    pub kind: FindingKind,
    /// What it is and what to do, for a person.
    pub advice: String,
}

/// The kinds of [`Finding`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum FindingKind {
    /// Over a fifth of the stored rows are deleted.
    DeletedRows,
    /// Over half of a partition's segments, and over 32, are small.
    SmallSegments,
    /// Over 1,000 partitions have one small segment or none.
    SmallPartitions,
    /// Readers keep versions that are no longer current.
    OldVersions,
    /// Metadata takes over a quarter of the limit.
    Metadata,
    /// Some chunks have been pinned for ten seconds.
    LongPins,
    /// The last compaction failed.
    CompactionFailed,
}

/// As in JSON, such as `deleted_rows`.
impl std::fmt::Display for FindingKind {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        self.serialize(f)
    }
}

impl Dataset {
    /// Its counts. Looks at no chunk, so it is cheap enough to poll.
    pub fn summary(&self) -> DatasetSummary {
        let directory = self.directory();
        let mut taker = CensusTaker::new(&self.0.index);
        taker.skips_segments = true;
        directory.tree.count(&mut taker);
        let all_trees = Arc::strong_count(&self.0.index.tree_counter) - 1;
        let account = self.account();
        DatasetSummary {
            id: self.id(),
            name: self.name().map(Into::into),
            account: account.path(),
            partitions: directory.partition_count(),
            segments: taker.census.segments,
            live_rows: directory.rows(),
            deleted_rows: taker.census.deleted_rows,
            old_versions: all_trees.saturating_sub(taker.trees),
            metadata_bytes: directory.tree.heap_bytes() as u64,
            memory_bytes: account.used() as u64,
        }
    }

    /// How many of its chunks have a record, and the disk space that is known in memory to be its own.
    #[cfg(test)]
    pub(crate) fn recount(&self) -> (usize, u64) {
        let mut taker = CensusTaker::new(&self.0.index);
        self.directory().tree.count(&mut taker);
        (taker.chunks, taker.owned_disk_bytes)
    }

    /// Its state, with advice on what is wrong. Costs a pass over the chunks that have a record in
    /// memory, and reads nothing.
    ///
    /// ```
    /// # let store = forebay::Store::builder().build()?;
    /// let blobs = store.blobs("frames")?;
    /// let _kept = blobs.get_or_compute(0, |writer| writer.extend_from_slice(b"a frame"))?;
    /// blobs.free_partition(0);
    /// assert_eq!(blobs.health().findings[0].kind, forebay::FindingKind::OldVersions);
    /// # Ok::<(), forebay::Error>(())
    /// ```
    pub fn health(&self) -> Health {
        let summary = self.summary();
        let directory = self.directory();
        let mut taker = CensusTaker::new(&self.0.index);
        directory.tree.count(&mut taker);
        let mut health = Health {
            summary,
            small_segments: taker.census.small_segments,
            resident_bytes: taker.resident_bytes,
            spilled_bytes: taker.census.spilled_bytes,
            pinned_bytes: taker.pinned_bytes,
            long_pinned_bytes: taker.long_pinned_bytes,
            scan_open_bytes: (directory.tree.top_children().count() * SPAN_BYTES) as u64,
            findings: Vec::new(),
        };
        let limit = self.account().limit();
        let small_partitions = taker.census.small_partitions;
        let fragmented_partitions = taker.census.fragmented_partitions;

        let DatasetSummary { live_rows, deleted_rows, old_versions, metadata_bytes, .. } =
            health.summary;
        let stored = live_rows + deleted_rows;
        let metadata = size(metadata_bytes as usize);
        let pinned = size(health.long_pinned_bytes as usize);
        let mut report_if = |kind, applies: bool, advice: std::fmt::Arguments| {
            health.findings.extend(applies.then(|| Finding { kind, advice: advice.to_string() }));
        };
        report_if(
            FindingKind::DeletedRows,
            deleted_rows as f64 > stored as f64 * MAX_DELETED_FRACTION,
            format_args!("{deleted_rows} of {stored} stored rows are deleted. Compact the table."),
        );
        report_if(
            FindingKind::SmallSegments,
            fragmented_partitions > 0,
            format_args!(
                "Partitions made mostly of small segments: {fragmented_partitions}. Compact the table."
            ),
        );
        report_if(
            FindingKind::SmallPartitions,
            small_partitions > MAX_SMALL_PARTITIONS,
            format_args!(
                "{small_partitions} partitions are small. Every scan opens each, and compaction never merges \
                 them. Append to a few partitions instead of adding new ones."
            ),
        );
        report_if(
            FindingKind::OldVersions,
            old_versions > 0,
            format_args!(
                "Old versions that are still held: {old_versions}. If that lasts, finish or drop \
                 the scans and partition handles from before the last change."
            ),
        );
        report_if(
            FindingKind::Metadata,
            metadata_bytes as f64 > limit as f64 * MAX_METADATA_FRACTION,
            format_args!(
                "Metadata takes {metadata}, which leaves less for data. Compact, or raise the limit."
            ),
        );
        report_if(
            FindingKind::LongPins,
            pinned.0 > 0,
            format_args!(
                "{pinned} has been pinned for over {LONG_PIN_SECONDS} seconds, and cannot spill. Drop or \
                 copy the batches and blocks that are kept, and close idle scans."
            ),
        );
        if let Some(error) = self.0.index.format.failure() {
            let advice = format!("Make room, and compact the table. The last try failed: {error}");
            health.findings.push(Finding { kind: FindingKind::CompactionFailed, advice });
        }
        health
    }
}
