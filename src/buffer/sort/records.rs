//! The sorter of byte records, and the builder of both kinds of sorter.
//!
//! These are the public faces of a [`SortInput`] and a [`SortOutput`], which do the work. Each call
//! runs as one step of a [`Reclaimable`], so a failure frees everything.

use super::input::{SortInput, SorterSettings};
use super::output::SortOutput;
use crate::account::{Account, Revocations};
use crate::buffer::idle::{Reclaimable, Revocable};
#[cfg(doc)]
use crate::error::ErrorKind;
use crate::error::Result;
use std::fmt;

/// The settings of a sorter, of either kind.
#[derive(Debug)]
#[must_use]
pub struct SorterBuilder<'a> {
    account: &'a Account,
    settings: SorterSettings,
}

impl SorterBuilder<'_> {
    /// Gives only the first `rows` rows of the order. Nothing spills if twice as many, and a
    /// thousand more, fit in memory.
    pub fn limit(mut self, rows: usize) -> Self {
        self.settings.row_limit = rows;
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

    /// Opens a sorter of byte records.
    ///
    /// # Errors
    ///
    /// As [`RecordSorter::new`].
    pub fn records(self) -> Result<RecordSorter> {
        let input = self.admit(|_block_bytes| 0)?;
        Ok(RecordSorter { revocations: input.grant.revocations(), input: Reclaimable::new(input) })
    }

    /// Makes the core of either kind of sorter, as [`SortInput::admit`] does.
    pub(super) fn admit(self, scratch_bytes: impl FnOnce(usize) -> usize) -> Result<SortInput> {
        SortInput::admit(self.account, self.settings, scratch_bytes)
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
    input: Reclaimable<SortInput>,
    revocations: Revocations,
}

impl RecordSorter {
    /// Opens a sorter with the default settings, and sets its minimum memory aside.
    ///
    /// # Errors
    ///
    /// [`ErrorKind::TooLarge`] or [`ErrorKind::OutOfMemory`] if the sorter is
    /// [not admitted](crate::buffer#admission). The message states its minimum.
    pub fn new(account: &Account) -> Result<Self> {
        Self::builder(account).records()
    }

    /// Starts on a sorter with other settings.
    pub fn builder(account: &Account) -> SorterBuilder<'_> {
        let settings = SorterSettings { row_limit: usize::MAX, threads: 1, compress: false };
        SorterBuilder { account, settings }
    }

    /// Copies a record in. When memory is refused or revoked, it first sorts and spills those that
    /// it holds, and blocks on that.
    ///
    /// # Errors
    ///
    /// Each of these [poisons](crate::buffer#failures) the sorter:
    ///
    /// - [`ErrorKind::TooLarge`] if the record is over an eighth of the limit.
    /// - [`ErrorKind::OutOfMemory`] if it is larger than a block (64 to 256 KiB), and others hold
    ///   the memory that it needs, and do not give it back within the store's
    ///   [patience](crate::StoreBuilder::revocation_patience).
    /// - Any error of [`spill`](Self::spill).
    #[inline]
    pub fn push(&mut self, key: &[u8], value: &[u8]) -> Result<()> {
        self.input.run(|input| input.push(key, value))
    }

    /// Tells an engine when the sorter is asked for its memory, before and after it finishes.
    pub fn revocations(&self) -> Revocations {
        self.revocations.clone()
    }

    /// Spills if the sorter has been asked for its memory, and otherwise costs two atomic loads.
    ///
    /// # Errors
    ///
    /// As [`spill`](Self::spill).
    pub fn answer_revocation(&mut self) -> Result<()> {
        self.input.run(SortInput::answer_revocation)
    }

    /// Spills the records in memory as a run, unasked, and keeps only the minimum memory.
    ///
    /// # Errors
    ///
    /// Each of these [poisons](crate::buffer#failures) the sorter:
    ///
    /// - [`ErrorKind::DiskFull`] if the run does not fit on the disk.
    /// - [`ErrorKind::Io`] if the disk fails, or a thread to sort on cannot be started.
    /// - [`ErrorKind::Corrupt`] if earlier runs must be merged, and one is damaged.
    /// - [`ErrorKind::Aborted`] if the account has been aborted.
    pub fn spill(&mut self) -> Result<()> {
        self.input.run(SortInput::spill_and_free_arena)
    }

    /// Sorts the records in memory, and merges runs until the rest can be read at once.
    ///
    /// # Errors
    ///
    /// As [`spill`](Self::spill).
    pub fn finish(mut self) -> Result<SortedRecords> {
        let output = self.input.resume().take()?.finish(true)?;
        Ok(SortedRecords {
            copy: Vec::new(),
            output: Reclaimable::new(output),
            revocations: self.revocations,
        })
    }
}

/// The records of a [`RecordSorter`], in order. Disk is freed as they are read, and all else at
/// their end or at an error, which every later call repeats.
pub struct SortedRecords {
    /// The key and value that the caller has, if another thread may meanwhile spill their original.
    copy: Vec<u8>,
    output: Reclaimable<SortOutput>,
    revocations: Revocations,
}

/// Where the record is that the caller is about to borrow.
enum RecordPlace {
    InMerge,
    Copied { key_len: usize },
}

impl SortedRecords {
    /// The next key and value. May block on a read, or on a spill if memory has been revoked.
    ///
    /// The record is a copy if that lets another thread spill the sorter while you hold it. If
    /// [`finish`](RecordSorter::finish) found no memory for a copy, it is the original, and only the
    /// next call answers a revocation. The sorter then holds blocks of its runs, and no other records.
    ///
    /// # Errors
    ///
    /// - [`ErrorKind::Io`] or [`ErrorKind::Corrupt`] if a run cannot be read.
    /// - [`ErrorKind::DiskFull`] if memory was revoked, and its records do not fit on the disk.
    /// - [`ErrorKind::Aborted`] if the account has been aborted.
    #[inline]
    pub fn next_record(&mut self) -> Result<Option<(&[u8], &[u8])>> {
        let copy = &mut self.copy;
        let found = self.output.resume().next(|output| {
            if !output.advance()? {
                return Ok(None);
            }
            if !(output.is_copy_charged && output.grant().has_surplus()) {
                return Ok(Some(RecordPlace::InMerge));
            }
            let (key, value) = output.current().expect("it has moved to a record");
            copy.clear();
            copy.reserve_exact(key.len() + value.len());
            copy.extend_from_slice(key);
            copy.extend_from_slice(value);
            Ok(Some(RecordPlace::Copied { key_len: key.len() }))
        });
        match found {
            // The caller borrows from the contents, so they cannot go idle.
            Ok(Some(RecordPlace::InMerge)) => Ok(self.output.resume().get()?.current()),
            Ok(Some(RecordPlace::Copied { key_len })) => {
                self.output.go_idle();
                Ok(Some(self.copy.split_at(key_len)))
            }
            end_or_error => {
                self.copy = Vec::new();
                end_or_error.map(|_| None)
            }
        }
    }

    /// As [`RecordSorter::revocations`].
    pub fn revocations(&self) -> Revocations {
        self.revocations.clone()
    }

    /// If the sorter has been asked for its memory, spills the records that are still in it.
    ///
    /// # Errors
    ///
    /// As [`next_record`](Self::next_record).
    pub fn answer_revocation(&mut self) -> Result<()> {
        self.output.call(|output| output.run_unless_ended(SortOutput::answer_revocation))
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
