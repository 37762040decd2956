//! What a dataset of records holds. Each of its segments is one chunk.

use super::exchange;
use super::tag::Tag;
use crate::cache::{DatasetFormat, ImportedSegment, PartitionDraft};
use crate::error::Result;
use bytemuck::Pod;
use std::{any::Any, fmt};

/// A chunk's alignment, and so the most that a record's type may need.
pub(super) const ALIGN: usize = 64;

/// How large the next chunk of a partition should be.
pub(super) fn chunk_bytes(draft: &PartitionDraft) -> usize {
    1 << draft.segment_bytes(1 << 20).ilog2()
}

/// A plain type, as far as it can be told from another.
#[derive(Clone, PartialEq)]
pub(crate) struct Plain {
    pub tag: String,
    pub size: usize,
}

impl Plain {
    fn of<T: Pod + Tag>() -> Self {
        const { assert!(align_of::<T>() <= ALIGN, "a record's alignment is at most 64") };
        Self { tag: T::tag(), size: size_of::<T>() }
    }

    fn sized<T: Pod + Tag>() -> Self {
        const { assert!(size_of::<T>() > 0, "a record or item must have a size") };
        Self::of::<T>()
    }
}

#[derive(Clone, PartialEq)]
pub(crate) enum RecordFormat {
    Blobs,
    Pods(Plain),
    Lists {
        header: Plain,
        item: Plain,
    },
    /// With the type's tag. Laid out as lists of bytes with no header.
    Values(String),
}

impl RecordFormat {
    pub fn blobs() -> Self {
        Self::Blobs
    }

    pub fn pods<T: Pod + Tag>() -> Self {
        Self::Pods(Plain::sized::<T>())
    }

    pub fn lists<H: Pod + Tag, T: Pod + Tag>() -> Self {
        Self::Lists { header: Plain::of::<H>(), item: Plain::sized::<T>() }
    }

    pub fn values<T: Tag>() -> Self {
        Self::Values(T::tag())
    }

    /// Whether `format` is this one; if not, this one in words.
    pub(super) fn check(&self, format: &dyn DatasetFormat) -> Result<(), String> {
        if (format as &dyn Any).downcast_ref() == Some(self) {
            Ok(())
        } else {
            Err(self.to_string())
        }
    }
}

impl DatasetFormat for RecordFormat {
    fn heap_bytes(&self) -> usize {
        match self {
            Self::Blobs => 0,
            Self::Pods(Plain { tag, .. }) | Self::Values(tag) => tag.len(),
            Self::Lists { header, item } => header.tag.len() + item.tag.len(),
        }
    }

    fn description(&self) -> String {
        exchange::describe(self)
    }

    fn validate(&self, segment: &ImportedSegment) -> Result<Vec<u8>> {
        exchange::validate(self, segment).map(|()| Vec::new())
    }
}

impl fmt::Display for Plain {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:?} ({} bytes)", self.tag, self.size)
    }
}

impl fmt::Display for RecordFormat {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Blobs => f.write_str("raw bytes"),
            Self::Pods(record) => write!(f, "records of {record}"),
            Self::Lists { header, item } => write!(f, "lists of {item} with a header of {header}"),
            Self::Values(tag) => write!(f, "values of {tag:?}"),
        }
    }
}
