//! Extents that are listed only in index pages, which are themselves on the disk.
//!
//! An index frees its extents by reading its pages. If one cannot be read, nobody knows which extents
//! were below it. So the disk also keeps the union of all such *indexed* extents, and counts the
//! indexes. When the last one ends, whatever is still in the union is freed with no read at all.
//!
//! The union is small, since neighbours merge: it has at most one run for each free range and each
//! extent that a record in memory owns.

use super::disk::Disk;
use crate::memory::Runs;

/// An extent's position, and its length in whole blocks.
pub(crate) type DiskRange = (u64, usize);

#[derive(Default)]
pub(super) struct IndexedExtents {
    /// By position.
    union: Runs,
    /// How many values in memory own some of those extents.
    indexes: usize,
}

impl Disk {
    /// Counts one more index. It must end with [`end_index`](Self::end_index).
    pub fn begin_index(&self) {
        self.allocations.lock().indexed.indexes += 1;
    }

    /// Notes that these live extents now belong to an index that has begun.
    pub fn add_to_index(&self, ranges: impl IntoIterator<Item = DiskRange>) {
        let union = &mut self.allocations.lock().indexed.union;
        for (position, len) in ranges {
            union.insert(position..position + len as u64);
        }
    }

    /// Notes that these extents have left their index, and are the caller's to free.
    pub fn take_from_index(&self, ranges: impl IntoIterator<Item = DiskRange>) {
        let union = &mut self.allocations.lock().indexed.union;
        ranges
            .into_iter()
            .for_each(|(position, len)| union.remove(position..position + len as u64));
    }

    pub fn free_from_index(&self, (position, len): DiskRange) {
        self.take_from_index([(position, len)]);
        self.free(position, len);
    }

    /// Ends an index. `free_extents` must free those that it still has, as far as it can find them. It
    /// is not called for the last index, whose extents are all that are left.
    pub fn end_index(&self, free_extents: impl FnOnce()) {
        let mut allocations = self.allocations.lock();
        if allocations.indexed.indexes > 1 {
            drop(allocations);
            free_extents();
            allocations = self.allocations.lock();
        }
        allocations.indexed.indexes -= 1;
        while allocations.indexed.indexes == 0
            && let Some(run) = allocations.indexed.union.take_shortest(u64::MAX)
        {
            allocations.free(run.start, run.end - run.start);
        }
    }

    /// The bytes of all indexed extents.
    #[cfg(test)]
    pub fn indexed_bytes(&self) -> u64 {
        self.allocations.lock().indexed.union.total()
    }
}
