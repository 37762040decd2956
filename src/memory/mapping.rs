//! A mapping that one owner has to itself, and that can grow.
//!
//! This is for working memory that is too large for the [page heap](super::PageHeap). There it would
//! need a long run of free pages, and the small chunks that later settled in that run would keep it
//! mapped. A mapping of its own takes no more address space than its size, and goes back to the
//! system as it drops.
//!
//! Its bytes start as zeros, and only the pages that have been touched are resident. Nothing here
//! locks or knows of the budget.

use crate::error::{Error, Result, size};
use crate::os::{self, HugePages, SYSTEM};
use memmap2::MmapMut;
use std::io;
use std::ops::{Deref, DerefMut};

pub(crate) struct Mapping {
    map: MmapMut,
    uses_huge_pages: bool,
}

fn mapping_error(len: usize, cause: io::Error) -> Error {
    Error::io(format_args!("map {}", size(len)), cause)
}

impl Mapping {
    /// Fails if the process is out of address space.
    pub fn new(len: usize) -> Result<Self> {
        let map = os::map_anonymous(len).map_err(|cause| mapping_error(len, cause))?;
        Ok(Self { map, uses_huge_pages: false })
    }

    /// Whether [`grow_to`](Self::grow_to) copies the bytes, which are then resident twice for a
    /// moment. Otherwise the system moves the pages themselves.
    pub fn grows_by_copying() -> bool {
        !SYSTEM.can_remap()
    }

    /// Grows to `len`, perhaps at another address, and keeps at least the first `kept` bytes. On
    /// failure it is unchanged.
    pub fn grow_to(&mut self, len: usize, kept: usize) -> Result<()> {
        if !Self::grows_by_copying() {
            return self.remap(len);
        }
        let mut larger = Self::new(len)?;
        if self.uses_huge_pages {
            larger.use_huge_pages();
        }
        larger[..kept].copy_from_slice(&self[..kept]);
        *self = larger;
        Ok(())
    }

    /// Grows to `len` without reading a byte, or fails if the system cannot do that.
    pub fn remap(&mut self, len: usize) -> Result<()> {
        SYSTEM.remap(&mut self.map, len).map_err(|cause| mapping_error(len, cause))
    }

    /// Asks for huge pages from now on, which are faster to touch first and to read at random.
    /// Touching one byte can then make a whole huge page resident, though only within the mapping.
    pub fn use_huge_pages(&mut self) {
        if !self.uses_huge_pages {
            // The advice covers all of it, since a mapping with two kinds of page cannot be remapped.
            SYSTEM.set_huge_pages(&self.map, 0..self.map.len(), HugePages::On);
            self.uses_huge_pages = true;
        }
    }
}

impl Deref for Mapping {
    type Target = [u8];

    #[inline]
    fn deref(&self) -> &[u8] {
        &self.map
    }
}

impl DerefMut for Mapping {
    #[inline]
    fn deref_mut(&mut self) -> &mut [u8] {
        &mut self.map
    }
}
