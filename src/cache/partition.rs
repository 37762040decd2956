//! One version of a partition: an immutable list of shared segments.

use super::dataset::Dataset;
use crate::budget::Charge;
use crate::pool::Chunk;
use std::{fmt, sync::Arc};

/// What the allocator adds to one heap block, at most.
pub(super) const BLOCK_HEADER: usize = 24;

/// A few chunks that are read together.
pub(crate) struct Segment {
    pub rows: usize,
    pub chunks: Box<[Chunk]>,
    /// The format's own notes, which stay in memory.
    pub notes: Box<[u8]>,
    pub(super) _charge: Charge,
}

impl Segment {
    /// The heap of a segment, and of its place in a list that may be half empty.
    pub(super) fn cost(chunks: usize, notes: usize) -> usize {
        size_of::<Self>() + (4 + chunks) * size_of::<usize>() + notes + 3 * BLOCK_HEADER
    }
}

pub(super) struct Version {
    pub number: u64,
    pub rows: u64,
    pub segments: Box<[Arc<Segment>]>,
    pub notes: Box<[u8]>,
    pub _charge: Charge,
}

impl Version {
    /// The heap of a version, and of its place in the dataset's map.
    pub fn cost(notes: usize) -> usize {
        size_of::<Self>() + 6 * size_of::<usize>() + notes + 3 * BLOCK_HEADER
    }
}

/// One version of one partition, of any format.
///
/// It stays whole and readable for as long as it is held, even if the partition is freed or
/// replaced meanwhile. Its bytes are refunded when the last holder lets go.
#[derive(Clone)]
pub struct Partition {
    pub(super) dataset: Dataset,
    pub(super) index: usize,
    pub(super) version: Arc<Version>,
}

impl Partition {
    /// The dataset that it was published in.
    pub fn dataset(&self) -> &Dataset {
        &self.dataset
    }

    /// Its number within the dataset.
    pub fn index(&self) -> usize {
        self.index
    }

    /// Grows with every partition that the dataset publishes, so it is never reused.
    pub fn version(&self) -> u64 {
        self.version.number
    }

    /// Its rows, records or bytes, as the format counts.
    pub fn rows(&self) -> u64 {
        self.version.rows
    }

    pub(crate) fn segments(&self) -> &[Arc<Segment>] {
        &self.version.segments
    }

    #[cfg(feature = "arrow")]
    pub(crate) fn notes(&self) -> &[u8] {
        &self.version.notes
    }
}

impl fmt::Debug for Partition {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        (f.debug_struct("Partition").field("dataset", &self.dataset).field("index", &self.index))
            .field("version", &self.version())
            .field("rows", &self.rows())
            .finish()
    }
}
