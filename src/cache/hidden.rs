//! The partitions that have been freed, and are still in their [directory](super::directory)'s tree.

use std::collections::BTreeMap;
use std::ops::RangeInclusive;
use std::sync::Arc;

/// For each index, the partition's live rows. They are `None` if its page could not be read, in which
/// case the tree may not have such a partition at all.
#[derive(Clone, Default)]
pub(super) struct HiddenPartitions(Arc<BTreeMap<usize, Option<u64>>>);

impl HiddenPartitions {
    pub fn contains(&self, index: usize) -> bool {
        self.0.contains_key(&index)
    }

    pub fn first(&self) -> Option<usize> {
        self.0.keys().next().copied()
    }

    pub fn insert(&mut self, index: usize, rows: Option<u64>) {
        Arc::make_mut(&mut self.0).insert(index, rows);
    }

    pub fn remove(&mut self, index: usize) {
        // Otherwise each publish would copy the map.
        if self.contains(index) {
            Arc::make_mut(&mut self.0).remove(&index);
        }
    }

    /// The indexes whose rows are not known.
    pub fn unread(&self) -> impl Iterator<Item = usize> {
        self.0.iter().filter(|(_, rows)| rows.is_none()).map(|(&index, _)| index)
    }

    /// How many are known to be in the tree.
    pub fn count(&self) -> usize {
        self.0.values().flatten().count()
    }

    /// The rows that are known, of those with these indexes.
    pub fn rows_in(&self, indexes: RangeInclusive<usize>) -> u64 {
        self.0.range(indexes).filter_map(|(_, &rows)| rows).sum()
    }
}
