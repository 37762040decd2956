//! The shuffle: rows divided among a fixed number of partitions.
//!
//! A row's partition is `hash % n`, which the caller can rely on, so the hash is not mixed. The rows
//! are in a [`PartitionTree`], which says how any number of partitions share a little memory.
//!
//! Each call first refuses what it can without changing anything, and then works in steps of a
//! [`Reclaimable`], so a failure frees everything.
//!
//! Pushing rows and taking them out may block on the disk.

use super::partition_tree::PartitionTree;
use super::partitioner::check_hashed_batch;
use crate::account::{Account, Revocations};
use crate::buffer::batch::{Batch, BlockSchema, Hashed};
use crate::buffer::idle::{Reclaimable, Revocable};
use crate::error::{Error, ErrorKind, Result};
use std::fmt;

/// Rows divided by their hashes. Each partition is first in, first out, and can be read at any time.
///
/// Partitions gather a few rows in revocable memory. When that is used up or revoked they turn their
/// rows into blocks one by one, the largest first, and blocks spill by themselves. With over 32
/// partitions, neighbours share their blocks until one of them is read, so that blocks stay large.
///
/// ```
/// use forebay::buffer::{Records, Shuffle};
///
/// # let store = forebay::Store::builder().build()?;
/// let mut shuffle = Shuffle::<Records>::new(store.account(), (), 2)?;
/// shuffle.push(&["ash", "birch", "cedar"].into_iter().collect(), &[7, 8, 9])?;
/// assert_eq!(shuffle.pop(1)?.unwrap().batch, ["ash", "cedar"].into_iter().collect());
/// # Ok::<(), forebay::Error>(())
/// ```
pub struct Shuffle<B: Batch> {
    contents: Reclaimable<PartitionTree<B>>,
    schema: BlockSchema<B>,
    partitions: usize,
    revocations: Revocations,
}

impl<B: Batch> Shuffle<B> {
    /// Opens a shuffle below `account`, and sets its minimum aside.
    ///
    /// # Errors
    ///
    /// - [`ErrorKind::InvalidInput`] if `partitions` is zero.
    /// - [`ErrorKind::TooLarge`] or [`ErrorKind::OutOfMemory`] if the shuffle is
    ///   [not admitted](crate::buffer#admission). The message states its minimum.
    pub fn new(account: &Account, schema: B::Schema, partitions: usize) -> Result<Self> {
        if partitions == 0 {
            return Err(Error::new(ErrorKind::InvalidInput, "a shuffle needs a partition"));
        }
        let tree = PartitionTree::<B>::admit(account, schema, partitions)?;
        let schema = tree.schema().clone();
        let revocations = tree.grant().revocations();
        let contents = Reclaimable::new(tree);
        Ok(Self { contents, schema, partitions, revocations })
    }

    /// Copies each row to partition `hash % partitions`. May spill, and block on that.
    ///
    /// # Errors
    ///
    /// These refuse the batch, and change nothing:
    ///
    /// - [`ErrorKind::TypeMismatch`] if it has another schema.
    /// - [`ErrorKind::InvalidInput`] if it does not have one hash for each row.
    ///
    /// These [poison](crate::buffer#failures) the shuffle:
    ///
    /// - [`ErrorKind::TooLarge`] if a row is too large for the limit.
    /// - [`ErrorKind::OutOfMemory`] if a row is larger than a block, and others hold the memory that
    ///   it needs.
    /// - [`ErrorKind::DiskFull`] or [`ErrorKind::Io`] if spilling fails.
    /// - [`ErrorKind::Aborted`] if the account has been aborted.
    pub fn push(&mut self, batch: &B, hashes: &[u64]) -> Result<()> {
        check_hashed_batch(batch, hashes, &self.schema)?;
        self.answer_revocation()?;
        self.contents.run(|tree| tree.push(batch, hashes))
    }

    /// Takes a partition's oldest rows, at most a block of them, or `None` if it has none for now.
    /// The rows are a copy, and the caller's. Blocks on the disk if they were spilled.
    ///
    /// With over 32 partitions, it may first have to divide the rows that this partition shares with
    /// its neighbours, which can spill. So reading partitions in order is cheapest.
    ///
    /// # Errors
    ///
    /// - [`ErrorKind::NotFound`] if there is no such partition. That changes nothing.
    /// - [`ErrorKind::Io`] or [`ErrorKind::Corrupt`] if the rows cannot be read, and any error of
    ///   [`answer_revocation`](Self::answer_revocation). These poison the shuffle.
    pub fn pop(&mut self, partition: usize) -> Result<Option<Hashed<B>>> {
        if partition >= self.partitions {
            let message = format!("a shuffle of {} has no partition {partition}", self.partitions);
            return Err(Error::new(ErrorKind::NotFound, message));
        }
        self.answer_revocation()?;
        self.contents.run(|tree| tree.pop(partition))
    }

    /// Tells a driver when to call [`answer_revocation`](Self::answer_revocation).
    pub fn revocations(&self) -> Revocations {
        self.revocations.clone()
    }

    /// If memory is wanted back, gives up at least half of the staged rows, by whole partitions.
    /// Otherwise it does nothing.
    ///
    /// # Errors
    ///
    /// [`ErrorKind::DiskFull`] or [`ErrorKind::Io`] if spilling fails, and [`ErrorKind::Aborted`] if
    /// the account has been aborted. Each [poisons](crate::buffer#failures) the shuffle.
    pub fn answer_revocation(&mut self) -> Result<()> {
        self.contents.run(PartitionTree::answer_revocation)
    }
}

impl<B: Batch> fmt::Debug for Shuffle<B> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Shuffle").field("partitions", &self.partitions).finish_non_exhaustive()
    }
}
