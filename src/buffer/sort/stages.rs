//! A sort while it takes records and while it gives them, and how each answers for its memory.

use super::arena::{self, Arena, split};
use super::merge::{Merge, Source};
use super::runs::Runs;
use crate::account::Account;
#[cfg(feature = "arrow")]
use crate::buffer::grant::no_room_for_dictionaries;
use crate::buffer::{Grant, Minimum, RecordReader, block_bytes};
use crate::error::{Error, ErrorKind, Result, size};

/// The longest key that is kept to turn records away by.
const MAX_CUTOFF: usize = 1 << 10;
/// Under a limit, at least this many records are dropped at a time.
const MIN_SURPLUS: usize = 1 << 10;
/// The heap that does not depend on the records.
const FIXED_BYTES: usize = Runs::HEAP_BYTES + MAX_CUTOFF;

#[derive(Clone, Copy, Debug)]
pub(super) struct Settings {
    pub(super) limit: usize,
    pub(super) threads: usize,
    pub(super) compress: bool,
}

/// A sort that takes records.
pub(super) struct Intake {
    arena: Option<Arena>,
    runs: Runs,
    settings: Settings,
    block: usize,
    /// A key that as many records as the limit are known not to exceed.
    cutoff: Option<Vec<u8>>,
    /// The heap that is charged beside the arena.
    heap: usize,
    /// Last, so that it outlives what it pays for.
    pub(super) grant: Grant,
}

impl Intake {
    /// `scratch` gives the heap that the caller needs, from the size of a block.
    pub(super) fn admit(
        parent: &Account,
        settings: Settings,
        scratch: impl FnOnce(usize) -> usize,
    ) -> Result<Self> {
        let block = block_bytes(parent.limit());
        let runs = Runs::new(block, settings.compress, settings.limit);
        let heap = FIXED_BYTES + scratch(block);
        let working = heap + 2 * block + 2 * arena::STEP;
        let mut grant = Grant::admit(parent, "sort", Minimum { working, blocks: runs.minimum() })?;
        grant.try_resize(heap)?;
        Ok(Self { arena: None, runs, settings, block, cutoff: None, heap, grant })
    }

    /// Whether a record with this key could be within the limit.
    #[inline]
    pub(super) fn wants(&self, key: &[u8]) -> bool {
        self.settings.limit > 0 && self.cutoff.as_deref().is_none_or(|cutoff| key < cutoff)
    }

    /// Whether no key is turned away.
    #[cfg(feature = "arrow")]
    pub(super) fn wants_all(&self) -> bool {
        self.settings.limit > 0 && self.cutoff.is_none()
    }

    #[inline]
    pub(super) fn push(&mut self, key: &[u8], value: &[u8]) -> Result<()> {
        self.answer_revocation()?;
        if !self.wants(key) {
            return Ok(());
        }
        let len = key.len() + value.len();
        if len > self.block {
            self.check_size(len, self.largest_row())?;
            self.insist(len, |this| this.runs.allow(&mut this.grant, len))?;
        }
        if !self.reserve(len)? {
            self.spill()?;
            self.insist(len, |this| this.reserve(len))?;
        }
        let arena = self.arena.as_mut().expect("room was reserved");
        arena.push(key, value);
        if arena.rows().saturating_sub(self.settings.limit) >= self.settings.limit.max(MIN_SURPLUS)
        {
            self.sort()?;
            self.arena.iter_mut().for_each(Arena::compact);
        }
        Ok(())
    }

    #[inline]
    fn reserve(&mut self, len: usize) -> Result<bool> {
        let arena = match &mut self.arena {
            Some(arena) => arena,
            // The rest of the limit lets blocks go to disk in large requests, in the background.
            empty => empty.insert(Arena::new(
                (self.grant.limit() / 4 * 3).max(2 * self.block).max(len + Arena::OVERHEAD),
            )?),
        };
        arena.reserve(len, |resident| self.grant.try_resize(self.heap + resident))
    }

    /// Charges `more` bytes of the caller's heap, which it needs for a row of `len` bytes.
    pub(super) fn grow_scratch(&mut self, more: usize, len: usize) -> Result<()> {
        self.insist(len, |this| {
            let resident = this.arena.as_ref().map_or(0, Arena::resident);
            this.grant.try_resize(this.heap + more + resident)
        })?;
        self.heap += more;
        Ok(())
    }

    /// Charges `more` bytes of heap for the caller's ordered dictionaries, until the sort ends.
    #[cfg(feature = "arrow")]
    pub(super) fn grow_dictionaries(&mut self, more: usize) -> Result<()> {
        self.grow_scratch(more, more).map_err(|error| match error.kind() {
            ErrorKind::OutOfMemory => no_room_for_dictionaries(self.grant.account(), more),
            _ => error,
        })
    }

    /// Refunds the caller's heap, as of the next change in the charge.
    pub(super) fn shrink_scratch(&mut self, less: usize) {
        self.heap -= less;
    }

    /// The largest key and value together. A merge holds several at once.
    pub(super) fn largest_row(&self) -> usize {
        (self.grant.limit() / 8).clamp(self.block, arena::MAX_CAPACITY / 2)
    }

    pub(super) fn check_size(&self, len: usize, most: usize) -> Result<()> {
        if len <= most {
            return Ok(());
        }
        let message = format!(
            "a row of at least {} is too large to sort in {}, where the largest is {}. \
             Raise the limit to eight times the largest row.",
            size(len),
            size(self.grant.limit()),
            size(most)
        );
        Err(Error::new(ErrorKind::TooLarge, message))
    }

    /// Asks for memory, and if that is refused gives up the arena and asks again.
    fn insist(&mut self, len: usize, ask: impl Fn(&mut Self) -> Result<bool>) -> Result<()> {
        if ask(self)? || self.release().and_then(|()| ask(self))? {
            return Ok(());
        }
        let message = format!(
            "{} has no room for a row of {}: only rows of up to {} are sure of it. \
             Raise the limit, or run less beside the sort.",
            self.grant.account().path(),
            size(len),
            size(self.block)
        );
        Err(self.grant.account().refusal(ErrorKind::OutOfMemory, len, message))
    }

    fn sort(&mut self) -> Result<()> {
        let Some(arena) = &mut self.arena else { return Ok(()) };
        arena.sort(self.settings.limit, self.settings.threads)?;
        if arena.rows() == self.settings.limit {
            let (key, _) = split(arena.record(arena.rows() - 1));
            if key.len() <= MAX_CUTOFF {
                self.cutoff = Some(key.to_vec());
            }
        }
        Ok(())
    }

    /// Empties the arena into a run.
    fn spill(&mut self) -> Result<()> {
        self.sort()?;
        if let Some(arena) = self.arena.as_mut().filter(|arena| arena.rows() > 0) {
            self.runs.push(&mut self.grant, arena)?;
            arena.clear();
        }
        Ok(())
    }

    /// Spills, and gives the arena's memory back.
    pub(super) fn release(&mut self) -> Result<()> {
        self.spill()?;
        self.arena = None;
        self.grant.try_resize(self.heap).map(drop)
    }

    #[inline]
    pub(super) fn answer_revocation(&mut self) -> Result<()> {
        if self.grant.is_revoked() {
            self.release()?;
            self.grant.answer_revocation();
        }
        Ok(())
    }

    pub(super) fn finish(mut self) -> Result<Outflow> {
        if self.runs.widen_for_all(&mut self.grant)? {
            self.sort()?;
        } else {
            self.release()?;
        }
        let Self { arena, mut runs, settings, heap, mut grant, .. } = self;
        let merge = runs.merge(&mut grant, arena)?;
        Ok(Outflow { merge, runs, left: settings.limit, started: false, heap, grant })
    }
}

/// A sort that gives records. Those that never left the arena can still be revoked.
pub(super) struct Outflow {
    merge: Merge,
    runs: Runs,
    /// How many more records the limit allows.
    left: usize,
    started: bool,
    heap: usize,
    grant: Grant,
}

impl Outflow {
    /// Moves to the next record, and says whether there is one.
    #[inline]
    pub(super) fn advance(&mut self) -> Result<bool> {
        if self.left == 0 {
            return Ok(false);
        }
        self.left -= 1;
        if std::mem::replace(&mut self.started, true) {
            self.merge.advance()?;
        }
        self.answer_revocation()?;
        Ok(self.merge.record().is_some())
    }

    #[inline]
    pub(super) fn current(&self) -> Option<(&[u8], &[u8])> {
        self.merge.record().map(split)
    }

    #[inline]
    pub(super) fn answer_revocation(&mut self) -> Result<()> {
        if self.grant.is_revoked() { self.release() } else { Ok(()) }
    }

    /// Goes on from a run of what the arena has left.
    #[cold]
    fn release(&mut self) -> Result<()> {
        let source = self.merge.last_source();
        if let Source::Memory(arena, reached) = source {
            let mut reader =
                RecordReader::new(self.runs.write(&self.grant, arena, *reached - 1)?);
            reader.advance()?;
            *source = Source::Run(reader);
        }
        self.grant.try_resize(self.heap)?;
        self.grant.answer_revocation();
        Ok(())
    }
}
