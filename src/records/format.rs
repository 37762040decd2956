//! What a dataset of records holds: which of the four formats, and of what types.
//!
//! The dataset keeps a [`RecordFormat`] for its whole life. A typed handle or a writer makes the
//! one that it expects from its type parameters and compares the two, which is what keeps stored
//! bytes from being read as the wrong type.

use super::exchange;
use super::tag::Tag;
use crate::cache::{DatasetFormat, ImportedSegment};
use crate::error::Result;
use bytemuck::Pod;
use std::{any::Any, fmt};

/// A chunk's alignment, and so the most that a record's type may need.
pub(super) const CHUNK_ALIGN: usize = 64;

/// What is known at run time of a `Pod` type. Two types with equal tags and sizes count as one.
#[derive(Clone, PartialEq)]
pub(crate) struct PodType {
    pub tag: String,
    pub size: usize,
}

impl PodType {
    fn of<T: Pod + Tag>() -> Self {
        const { assert!(align_of::<T>() <= CHUNK_ALIGN, "a record's alignment is at most 64") };
        Self { tag: T::tag(), size: size_of::<T>() }
    }

    /// For a type whose values are counted by dividing a length by its size.
    fn of_nonzero_size<T: Pod + Tag>() -> Self {
        const { assert!(size_of::<T>() > 0, "a record or item must have a size") };
        Self::of::<T>()
    }
}

/// One of the formats of records, with its types.
#[derive(Clone, PartialEq)]
pub(crate) enum RecordFormat {
    Blobs,
    Pods(PodType),
    Lists {
        header: PodType,
        item: PodType,
    },
    /// Serde values of the type with this tag.
    Values(String),
}

impl RecordFormat {
    pub fn blobs() -> Self {
        Self::Blobs
    }

    pub fn pods<T: Pod + Tag>() -> Self {
        Self::Pods(PodType::of_nonzero_size::<T>())
    }

    pub fn lists<H: Pod + Tag, T: Pod + Tag>() -> Self {
        Self::Lists { header: PodType::of::<H>(), item: PodType::of_nonzero_size::<T>() }
    }

    pub fn values<T: Tag>() -> Self {
        Self::Values(T::tag())
    }

    /// Checks that `format` equals this one. The error is this one in words, for a message.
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
            Self::Pods(PodType { tag, .. }) | Self::Values(tag) => tag.len(),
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

impl fmt::Display for PodType {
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
