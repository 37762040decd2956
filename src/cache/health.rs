//! Reports on a dataset, which tell an operator of trouble before it hurts.
//!
//! A [`DatasetSummary`] has the counts that the trees keep up to date, so it is cheap. A [`Health`]
//! adds a pass over every segment and chunk, and compares what it counts with the thresholds below
//! to give [`Finding`]s.
//!
//! Neither loads a chunk, rebuilds a partition or counts as a read. They lock the dataset only to
//! list its partitions, so in a busy dataset the figures need not be from one moment.

use super::cursor::SPAN_BYTES;
use super::dataset::Dataset;
use super::partition::Partition;
use super::segment::SegmentEntry;
use crate::error::size;
use serde::{Deserialize, Serialize};
use std::sync::Arc;

/// A pin is long-held after this many seconds.
const LONG_PIN_SECONDS: u32 = 10;
/// The fraction of stored rows that may be deleted. A table's default policy stays below it.
const MAX_DELETED_FRACTION: f64 = 0.2;
/// A segment is small if its live rows fill less than this fraction of a full one.
const SMALL_SEGMENT_FULLNESS: f64 = 0.5;
/// The small segments that a partition may have. A table's default policy leaves fewer.
const MAX_SMALL_SEGMENTS: usize = 32;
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
    /// The heap of its current segments, their bitmaps and their index. It cannot spill.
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
    /// What opening a scan of all of it is charged. Its time is in proportion.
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
    /// Its counts. Looks at no segment, so it is cheap enough to poll.
    pub fn summary(&self) -> DatasetSummary {
        let partitions = self.partitions();
        let account = self.account();
        let mut summary = DatasetSummary {
            id: self.id(),
            name: self.name().map(Into::into),
            account: account.path(),
            partitions: partitions.len(),
            live_rows: partitions.iter().map(Partition::rows).sum(),
            // This counts every living tree. The loop below takes off the current ones.
            old_versions: Arc::strong_count(&self.0.tree_counter) - 1,
            memory_bytes: account.used() as u64,
            ..DatasetSummary::default()
        };
        for totals in partitions.iter().filter_map(|it| Some(it.tree_if_present()?.totals())) {
            summary.segments += totals.segments;
            summary.deleted_rows += totals.deleted_rows;
            summary.metadata_bytes += totals.heap_bytes as u64;
            summary.old_versions = summary.old_versions.saturating_sub(1);
        }
        summary
    }

    /// Its state, with advice on what is wrong. Costs a pass over its chunks, and loads none.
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
        let mut health = Health { summary: self.summary(), ..Health::default() };
        health.scan_open_bytes = (health.summary.partitions * SPAN_BYTES) as u64;
        let limit = self.account().limit();
        let is_small = |entry: &&SegmentEntry| {
            let fullness = self.0.format.fullness(&entry.segment, limit) * entry.live_fraction();
            fullness < SMALL_SEGMENT_FULLNESS
        };
        let mut fragmented_partitions = 0;
        let mut small_partitions = 0;
        for tree in self.partitions().iter().filter_map(Partition::tree_if_present) {
            let segments = tree.totals().segments;
            let small = tree.entries().filter(is_small).count();
            health.small_segments += small;
            fragmented_partitions += usize::from(small > MAX_SMALL_SEGMENTS.max(segments / 2));
            small_partitions += usize::from(segments <= 1 && small == segments);
            for chunk in tree.chunks() {
                let len = chunk.len() as u64;
                let pinned_for = chunk.seconds_pinned();
                if !chunk.is_resident() {
                    health.spilled_bytes += len;
                    continue;
                }
                health.resident_bytes += len;
                health.pinned_bytes += pinned_for.map_or(0, |_| len);
                health.long_pinned_bytes +=
                    if pinned_for > Some(LONG_PIN_SECONDS) { len } else { 0 };
            }
        }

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
                "Metadata, which cannot spill, takes {metadata}. Compact, or raise the limit."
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
        if let Some(error) = self.0.format.failure() {
            let advice = format!("Make room, and compact the table. The last try failed: {error}");
            health.findings.push(Finding { kind: FindingKind::CompactionFailed, advice });
        }
        health
    }
}
