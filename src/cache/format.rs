//! What the cache needs from a format, so that it can hold the format's segments without
//! understanding them.
//!
//! A dataset owns one [`DatasetFormat`] for its whole life. The cache calls it to export and import
//! segments and to judge their size. The format's own code gets it back by downcasting, through
//! `Dataset::format`. No method is called under a lock of the cache.

use super::draft::PartitionDraft;
use super::exchange::{ImportedSegment, ReceivedSegments, StreamForm};
use super::partition::PartitionSnapshot;
use super::segment::Segment;
use crate::account::Account;
use crate::error::{Error, Result};
use crate::pool::Pin;
use std::any::Any;
use std::{fmt, ops::Range};

/// What a dataset's segments mean: a table's schema and layout, or the type of its records.
/// `Display` says so for error messages.
pub trait DatasetFormat: Any + Send + Sync + fmt::Display {
    /// The heap that this value keeps alive, which the dataset is charged for.
    fn heap_bytes(&self) -> usize;

    /// The text by which an exported stream says what it holds. An import compares it byte for
    /// byte, so unlike `Display` it must never change.
    fn description(&self) -> String;

    /// The lowest version of the stream that can hold any of its segments, so that older releases read all that they can.
    fn stream_version(&self) -> u32 {
        1
    }

    /// Checks everything in an imported segment that readers take on trust. Returns the segment's
    /// local notes, which a stream does not carry.
    fn validate(&self, segment: &ImportedSegment) -> Result<Vec<u8>>;

    /// Whether the segments in a stream of this version have a form that it no longer stores.
    fn needs_migration(&self, _stream_version: u32) -> bool {
        false
    }

    /// Validates the segments of a stream that [needs migration](Self::needs_migration), and adds
    /// their rows to `draft`.
    fn migrate(
        &self,
        _segments: &mut ReceivedSegments,
        _draft: PartitionDraft,
    ) -> Result<PartitionDraft> {
        unreachable!("this format has only one form")
    }

    /// A segment's size, where 1 is the most that a writer puts in one under this memory limit.
    fn fullness(&self, _segment: &Segment, _limit: usize) -> f64 {
        1.
    }

    /// Whether rows can be deleted, and their segments rewritten.
    fn can_delete(&self) -> bool {
        false
    }

    /// Writes these live rows into new segments, which have no deleted rows. Only a format that
    /// [can delete](Self::can_delete) is asked to.
    fn rewrite(&self, _snapshot: &PartitionSnapshot, _rows: Range<u64>) -> Result<PartitionDraft> {
        unreachable!("this format has no deleted rows")
    }

    /// How a stream has the segment, if it cannot hold it as it is stored. `pins` has all of the
    /// segment's chunks, in order. It runs in a step, and asks for memory through `account`, which is
    /// the dataset's.
    fn stream_form(
        &self,
        _segment: &Segment,
        _pins: &[Pin],
        _account: &Account,
    ) -> Result<Option<StreamForm>> {
        Ok(None)
    }

    /// Why the dataset's last compaction failed, if it did.
    fn failure(&self) -> Option<Error> {
        None
    }
}
