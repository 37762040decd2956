//! The grouper of byte keys, and the builder of both kinds of grouper.
//!
//! These are the public faces of a [`Grouping`], which does the work. Each call runs as one step of
//! a [`Reclaimable`], so a failure frees everything.

use super::grouping::{Grouping, MergeFn};
use super::key_form::KeyForm;
use super::memory::{ExtraScratch, GrouperMemory, GrouperSettings};
use super::state::GroupState;
use super::thread_safe::GrouperContents;
use crate::account::{Account, Revocations};
use crate::buffer::idle::{Reclaimable, Revocable};
#[cfg(doc)]
use crate::error::ErrorKind;
use crate::error::Result;
#[cfg(feature = "arrow")]
use forebay_columns::FloatOrder;
use std::fmt;

/// Keeps a state for each key, however many keys there are.
///
/// Each row updates the state of its key in a hash table. When memory runs out or is revoked, the
/// partial states spill into partitions by hash. These are merged one at a time, and one that is
/// too large splits again. A key's updates, and then its partial states, are seen in input order,
/// so the merge must be associative but need not be commutative.
///
/// An error, or a panic in the caller's code, frees everything and fails every later call.
///
/// ```
/// use forebay::buffer::RecordGrouper;
///
/// # let store = forebay::Store::builder().build()?;
/// let add = |count: &mut u64, later| *count += later;
/// let mut grouper = RecordGrouper::builder(store.account(), add).records()?;
/// for word in "the weir and the race".split(' ') {
///     grouper.push(word.as_bytes(), |count| *count += 1)?;
/// }
/// let mut groups = grouper.finish()?;
/// while let Some((word, count)) = groups.next_group()? {
///     assert_eq!(count, if word == b"the" { 2 } else { 1 });
/// }
/// # Ok::<(), forebay::Error>(())
/// ```
pub struct RecordGrouper<S> {
    contents: Reclaimable<GrouperContents<S>>,
    revocations: Revocations,
}

/// The settings of a [`RecordGrouper`], or of a grouper of Arrow batches.
#[must_use]
pub struct GrouperBuilder<'a, S> {
    parent: &'a Account,
    merge: MergeFn<S>,
    settings: GrouperSettings,
    #[cfg(feature = "arrow")]
    pub(super) float_order: FloatOrder,
}

impl<S: GroupState> GrouperBuilder<'_, S> {
    /// Makes room for a key and its state, heap included, of `bytes` together. Without this, there
    /// is room for 32 KiB at a limit of 4 MiB, rising to 128 KiB at larger ones.
    ///
    /// It raises the minimum memory by 6 to 15 times its size. The most is 1 GiB.
    pub fn largest_group(mut self, bytes: usize) -> Self {
        self.settings.largest_group = Some(bytes);
        self
    }

    /// Whether partial states are compressed with LZ4. By default they are.
    pub fn compress(mut self, compress: bool) -> Self {
        self.settings.compress = compress;
        self
    }

    /// Sets the minimum memory aside, and makes a grouper for byte keys.
    ///
    /// # Errors
    ///
    /// - [`ErrorKind::InvalidInput`] if [`largest_group`](Self::largest_group) is over 1 GiB.
    /// - [`ErrorKind::TooLarge`] or [`ErrorKind::OutOfMemory`] if the grouper is
    ///   [not admitted](crate::buffer#admission). The message states its minimum.
    pub fn records(self) -> Result<RecordGrouper<S>> {
        // The groups' keys are handed out as copies.
        let grouping = self.admit(KeyForm::Plain, ExtraScratch { groups: 1, bytes: 0 })?;
        let revocations = grouping.memory().grant.revocations();
        let contents = GrouperContents { extra: (), grouping }.into_reclaimable();
        Ok(RecordGrouper { contents, revocations })
    }

    /// Sets the minimum aside, with `extra` in it, and makes the core of either kind of grouper.
    pub(super) fn admit(self, key_form: KeyForm, extra: ExtraScratch) -> Result<Grouping<S>> {
        let memory = GrouperMemory::admit::<S>(self.parent, self.settings, extra)?;
        Ok(Grouping::new(memory, self.merge, key_form))
    }
}

impl<S: GroupState> RecordGrouper<S> {
    /// Starts on a grouper that is charged to a child of `account`. `merge` adds a partial state to
    /// the one made from earlier rows of the same key.
    pub fn builder(
        account: &Account,
        merge: impl FnMut(&mut S, S) + Send + 'static,
    ) -> GrouperBuilder<'_, S> {
        GrouperBuilder {
            parent: account,
            merge: Box::new(merge),
            settings: GrouperSettings { largest_group: None, compress: true },
            #[cfg(feature = "arrow")]
            float_order: FloatOrder::default(),
        }
    }

    /// Has `update` add a row to a partial state of `key`, at amortised constant cost.
    ///
    /// May spill, and block on that.
    ///
    /// # Errors
    ///
    /// Each of these [poisons](crate::buffer#failures) the grouper:
    ///
    /// - [`ErrorKind::TooLarge`] if the key and its state outgrow
    ///   [`largest_group`](GrouperBuilder::largest_group).
    /// - [`ErrorKind::InvalidInput`] if a state's encoding is not of its
    ///   [`ENCODED_LEN`](GroupState::ENCODED_LEN).
    /// - [`ErrorKind::DiskFull`] or [`ErrorKind::Io`] if spilling fails.
    /// - [`ErrorKind::Aborted`] if the account has been aborted.
    #[inline]
    pub fn push(&mut self, key: &[u8], update: impl FnOnce(&mut S)) -> Result<()> {
        self.contents.run(|contents| contents.grouping.push(key, update))
    }

    /// Tells a driver when memory is wanted back. It also serves the groups that come out.
    pub fn revocations(&self) -> Revocations {
        self.revocations.clone()
    }

    /// Spills if memory is wanted back, as every push does.
    ///
    /// # Errors
    ///
    /// As [`push`](Self::push).
    pub fn answer_revocation(&mut self) -> Result<()> {
        self.contents.run(Revocable::answer_revocation)
    }

    /// Ends the input. If anything has spilled, the rest does too, and this blocks on that.
    ///
    /// # Errors
    ///
    /// As [`push`](Self::push).
    pub fn finish(mut self) -> Result<GroupedRecords<S>> {
        self.contents.run(|contents| contents.grouping.end_pass())?;
        Ok(GroupedRecords {
            key: Vec::new(),
            contents: self.contents,
            revocations: self.revocations,
        })
    }
}

/// Each key of a [`RecordGrouper`] with its final state, in no particular order. The end, an
/// error or a drop frees everything.
pub struct GroupedRecords<S> {
    /// The key that the caller has. Another thread may meanwhile spill the table that it came from.
    key: Vec<u8>,
    contents: Reclaimable<GrouperContents<S>>,
    revocations: Revocations,
}

impl<S: GroupState> GroupedRecords<S> {
    /// The next group. The state is the caller's, and is no longer charged.
    ///
    /// May merge a partition, and block on the disk.
    ///
    /// # Errors
    ///
    /// As [`RecordGrouper::push`], since merging can spill again. Also [`ErrorKind::Io`] or
    /// [`ErrorKind::Corrupt`] if spilled states cannot be read, and any error of
    /// [`GroupState::decode`]. Every later call repeats the error.
    #[inline]
    pub fn next_group(&mut self) -> Result<Option<(&[u8], S)>> {
        let key = &mut self.key;
        let state = self.contents.call(|contents| {
            contents.next(|GrouperContents { grouping, .. }| {
                Ok(grouping.advance()?.inspect(|_| {
                    key.clear();
                    key.reserve_exact(grouping.key().len());
                    key.extend_from_slice(grouping.key());
                }))
            })
        });
        if !matches!(state, Ok(Some(_))) {
            self.key = Vec::new();
        }
        Ok(state?.map(|state| (&self.key[..], state)))
    }

    /// As [`RecordGrouper::revocations`].
    pub fn revocations(&self) -> Revocations {
        self.revocations.clone()
    }

    /// Spills if memory is wanted back, as every read does.
    ///
    /// # Errors
    ///
    /// As [`RecordGrouper::push`].
    pub fn answer_revocation(&mut self) -> Result<()> {
        self.contents.call(|contents| contents.run_unless_ended(Revocable::answer_revocation))
    }
}

impl<S> fmt::Debug for GrouperBuilder<'_, S> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("GrouperBuilder").field("settings", &self.settings).finish_non_exhaustive()
    }
}

impl<S> fmt::Debug for RecordGrouper<S> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("RecordGrouper").finish_non_exhaustive()
    }
}

impl<S> fmt::Debug for GroupedRecords<S> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("GroupedRecords").finish_non_exhaustive()
    }
}
