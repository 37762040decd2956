//! What an operator should know of a dataset before it hurts.

use super::cursor::SPAN_BYTES;
use super::dataset::Dataset;
use super::partition::Partition;
use crate::error::size;
use serde::{Deserialize, Serialize};
use std::sync::Arc;

/// A pin is long-held after this many seconds.
const LONG_PIN: u32 = 10;
/// A scan slows with the first, and a table's default policy stays below it.
const MANY_DELETED: f64 = 0.2;
/// In a partition. The default policy leaves fewer.
const MANY_SMALL: usize = 32;
const MANY_PARTITIONS: usize = 1000;
/// Of the limit.
const MUCH_METADATA: f64 = 0.25;

/// A dataset's counts, which cost a moment for each partition.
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
    /// Those that are only on disk.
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
        let (partitions, account) = (self.partitions(), self.account());
        let mut summary = DatasetSummary {
            id: self.id(),
            name: self.name().map(Into::into),
            account: account.path(),
            partitions: partitions.len(),
            live_rows: partitions.iter().map(Partition::rows).sum(),
            old_versions: Arc::strong_count(&self.0.bodies) - 1,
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
        let (limit, mut crowded, mut tiny) = (self.account().limit(), 0, 0);
        health.scan_open_bytes = (health.summary.partitions * SPAN_BYTES) as u64;
        for tree in self.partitions().iter().filter_map(Partition::tree_if_present) {
            let fullness = |it: &super::SegmentEntry| {
                self.0.format.fullness(&it.segment, limit) * it.live_fraction()
            };
            let (small, all) =
                (tree.entries().filter(|it| fullness(it) < 0.5).count(), tree.totals().segments);
            health.small_segments += small;
            crowded += usize::from(small > MANY_SMALL.max(all / 2));
            tiny += usize::from(all <= 1 && small == all);
            for chunk in tree.chunks() {
                let (len, pinned_for) = (chunk.len() as u64, chunk.seconds_pinned());
                if !chunk.is_resident() {
                    health.spilled_bytes += len;
                    continue;
                }
                health.resident_bytes += len;
                health.pinned_bytes += pinned_for.map_or(0, |_| len);
                health.long_pinned_bytes += if pinned_for > Some(LONG_PIN) { len } else { 0 };
            }
        }

        let DatasetSummary { live_rows, deleted_rows, old_versions, metadata_bytes, .. } =
            health.summary;
        let (stored, failure) = (live_rows + deleted_rows, self.0.format.failure());
        let (metadata, pinned) =
            (size(metadata_bytes as usize), size(health.long_pinned_bytes as usize));
        let mut find = |kind, applies: bool, advice: std::fmt::Arguments| {
            health.findings.extend(applies.then(|| Finding { kind, advice: advice.to_string() }));
        };
        find(
            FindingKind::DeletedRows,
            deleted_rows as f64 > stored as f64 * MANY_DELETED,
            format_args!("{deleted_rows} of {stored} stored rows are deleted. Compact the table."),
        );
        find(
            FindingKind::SmallSegments,
            crowded > 0,
            format_args!("Partitions made mostly of small segments: {crowded}. Compact the table."),
        );
        find(
            FindingKind::SmallPartitions,
            tiny > MANY_PARTITIONS,
            format_args!(
                "{tiny} partitions are small. Every scan opens each, and compaction never merges \
                 them. Append to a few partitions instead of adding new ones."
            ),
        );
        find(
            FindingKind::OldVersions,
            old_versions > 0,
            format_args!(
                "Old versions that are still held: {old_versions}. If that lasts, finish or drop \
                 the scans and partition handles from before the last change."
            ),
        );
        find(
            FindingKind::Metadata,
            metadata_bytes as f64 > limit as f64 * MUCH_METADATA,
            format_args!(
                "Metadata, which cannot spill, takes {metadata}. Compact, or raise the limit."
            ),
        );
        find(
            FindingKind::LongPins,
            pinned.0 > 0,
            format_args!(
                "{pinned} has been pinned for over {LONG_PIN} seconds, and cannot spill. Drop or \
                 copy the batches and blocks that are kept, and close idle scans."
            ),
        );
        if let Some(error) = failure {
            let advice =
                format_args!("Make room, and compact the table. The last try failed: {error}");
            find(FindingKind::CompactionFailed, true, advice);
        }
        health
    }
}
