//! The sorter of byte records, and the settings of both sorters.

use super::stages::{Intake, Outflow, Settings};
use crate::account::Account;
use crate::account::Revocations;
use crate::buffer::attempt::attempt;
use crate::error::Result;
use std::fmt;

/// The settings of a sorter, of either kind.
#[derive(Debug)]
#[must_use]
pub struct SorterBuilder<'a> {
    account: &'a Account,
    settings: Settings,
}

impl SorterBuilder<'_> {
    /// Gives only the first `rows` rows of the order. Nothing spills if twice as many, and a
    /// thousand more, fit in memory.
    pub fn limit(mut self, rows: usize) -> Self {
        self.settings.limit = rows;
        self
    }

    /// Sorts each run on this many threads, the caller's among them. The others last only as long
    /// as the call that needs them. The default is one, and zero means the same.
    pub fn threads(mut self, count: usize) -> Self {
        self.settings.threads = count.max(1);
        self
    }

    /// Compresses runs with LZ4, which trades processor time for disk. Off by default.
    pub fn compress(mut self, compress: bool) -> Self {
        self.settings.compress = compress;
        self
    }

    /// Opens a sorter of byte records. Fails as [`RecordSorter::new`] does.
    pub fn records(self) -> Result<RecordSorter> {
        self.with_scratch(|_| 0)
    }

    pub(super) fn with_scratch(self, scratch: impl FnOnce(usize) -> usize) -> Result<RecordSorter> {
        let intake = Intake::admit(self.account, self.settings, scratch)?;
        Ok(RecordSorter { revocations: intake.grant.revocations(), intake: Ok(intake) })
    }
}

/// Sorts records by the bytes of their keys, in whatever memory it is left. Records with equal keys
/// keep their order.
///
/// After an error it holds no memory or disk, and every call repeats that error.
///
/// ```
/// # use forebay::buffer::RecordSorter;
/// # let store = forebay::Store::builder().build()?;
/// let mut sorter = RecordSorter::new(store.account())?;
/// sorter.push(b"pear", b"green")?;
/// sorter.push(b"apple", b"red")?;
/// let mut sorted = sorter.finish()?;
/// assert_eq!(sorted.next_record()?, Some((&b"apple"[..], &b"red"[..])));
/// # Ok::<(), forebay::Error>(())
/// ```
pub struct RecordSorter {
    intake: Result<Intake>,
    revocations: Revocations,
}

impl RecordSorter {
    /// Opens a sorter with the default settings, and sets its minimum memory aside.
    ///
    /// Fails, stating that minimum, if `account` has no room for it.
    pub fn new(account: &Account) -> Result<Self> {
        Self::builder(account).records()
    }

    /// Starts on a sorter with other settings.
    pub fn builder(account: &Account) -> SorterBuilder<'_> {
        let settings = Settings { limit: usize::MAX, threads: 1, compress: false };
        SorterBuilder { account, settings }
    }

    /// Copies a record in. When memory is refused or revoked, it first sorts and spills those that
    /// it holds, and blocks on that.
    ///
    /// Fails if the disk is full, the account is aborted, or the record is over an eighth of the
    /// limit. One that is larger than a block (64 to 256 KiB) also fails if others hold the memory
    /// that it needs.
    #[inline]
    pub fn push(&mut self, key: &[u8], value: &[u8]) -> Result<()> {
        self.attempt(|intake| intake.push(key, value))
    }

    /// Tells an engine when the sorter is asked for its memory, before and after it finishes.
    pub fn revocations(&self) -> Revocations {
        self.revocations.clone()
    }

    /// Spills if the sorter has been asked for its memory, and otherwise costs one atomic load.
    /// Fails if the disk is full or the account is aborted.
    pub fn answer_revocation(&mut self) -> Result<()> {
        self.attempt(Intake::answer_revocation)
    }

    /// Spills the records in memory as a run, unasked, and keeps only the minimum memory.
    /// Fails as [`answer_revocation`](Self::answer_revocation) does.
    pub fn spill(&mut self) -> Result<()> {
        self.attempt(Intake::release)
    }

    /// Sorts the records in memory, and merges runs until the rest can be read at once. Fails if
    /// the disk does or the account is aborted.
    pub fn finish(self) -> Result<SortedRecords> {
        Ok(SortedRecords {
            outflow: Ok(Some(self.intake?.finish()?)),
            revocations: self.revocations,
        })
    }

    #[inline]
    pub(super) fn attempt(&mut self, step: impl FnOnce(&mut Intake) -> Result<()>) -> Result<()> {
        attempt(&mut self.intake, step)
    }
}

/// The records of a [`RecordSorter`], in order. Disk is freed as they are read, and all else at
/// their end or at an error, which every later call repeats.
pub struct SortedRecords {
    outflow: Result<Option<Outflow>>,
    revocations: Revocations,
}

impl SortedRecords {
    /// The next key and value. May block on a read, or on a spill if memory has been revoked.
    /// Fails if the disk does or the account is aborted.
    #[inline]
    pub fn next_record(&mut self) -> Result<Option<(&[u8], &[u8])>> {
        self.attempt(Outflow::advance)?;
        Ok(self.current())
    }

    /// As [`RecordSorter::revocations`].
    pub fn revocations(&self) -> Revocations {
        self.revocations.clone()
    }

    /// As [`RecordSorter::answer_revocation`]: the records still in memory spill.
    pub fn answer_revocation(&mut self) -> Result<()> {
        self.attempt(|outflow| outflow.answer_revocation().map(|()| true))
    }

    /// The last record given, again.
    #[inline]
    pub(super) fn current(&self) -> Option<(&[u8], &[u8])> {
        self.outflow.as_ref().ok()?.as_ref()?.current()
    }

    /// Runs a step that says whether the sort goes on.
    #[inline]
    pub(super) fn attempt(
        &mut self,
        step: impl FnOnce(&mut Outflow) -> Result<bool>,
    ) -> Result<()> {
        attempt(&mut self.outflow, |outflow| {
            if outflow.as_mut().map(step).transpose()? == Some(false) {
                *outflow = None;
            }
            Ok(())
        })
    }
}

impl fmt::Debug for RecordSorter {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("RecordSorter").finish_non_exhaustive()
    }
}

impl fmt::Debug for SortedRecords {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("SortedRecords").finish_non_exhaustive()
    }
}
