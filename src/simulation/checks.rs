//! Which errors a step may end in, and what must hold after it.

use super::disk::{Disk, Fault, Planned};
use super::world::{Stage, World};
use crate::{Chunk, ErrorKind, Result, Stats, Store, machine};
use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};

/// How a call ended, if not well.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Failure {
    Error(ErrorKind),
    Panic,
}

impl Stage {
    /// Makes a call, which may fail only as the faults so far explain.
    #[track_caller]
    pub fn call<T>(&mut self, call: impl FnOnce() -> Result<T>) -> Result<T, Failure> {
        self.call_or(&[], call)
    }

    /// As `call`, where the model has its own reasons to expect `also`.
    #[track_caller]
    pub fn call_or<T>(
        &mut self,
        also: &[ErrorKind],
        call: impl FnOnce() -> Result<T>,
    ) -> Result<T, Failure> {
        let (name, outcome) = match catch_unwind(AssertUnwindSafe(call)) {
            Ok(Ok(value)) => ("Ok".into(), Ok(value)),
            Ok(Err(error)) => {
                let kind = error.kind();
                assert!(also.contains(&kind) || self.explains(kind), "for no reason: {error:?}");
                (format!("{kind:?}"), Err(Failure::Error(kind)))
            }
            Err(cause) if cause.is::<Planned>() => ("Panic".into(), Err(Failure::Panic)),
            Err(cause) => resume_unwind(cause),
        };
        self.tally.add(name, 1);
        outcome
    }

    fn explains(&self, kind: ErrorKind) -> bool {
        let disk = self.disk.state();
        let fired = |fault| disk.fired.contains(&fault);
        let lacks_mappings = machine::with(|machine| machine.refused_mappings) > Some(0);
        match kind {
            ErrorKind::Corrupt => disk.is_damaged,
            ErrorKind::Io => fired(Fault::Failed) || fired(Fault::Panic),
            // A panic while another step spilled an idle buffer.
            ErrorKind::External => fired(Fault::Panic),
            ErrorKind::DiskFull => fired(Fault::Full) || self.has_quota,
            ErrorKind::OutOfMemory => self.is_tight || lacks_mappings,
            ErrorKind::TooLarge => self.store.stats().limit < crate::MIB,
            _ => false,
        }
    }

    /// From now on, faults that are over explain no error.
    pub fn forget_faults(&self) {
        self.disk.state().fired.clear();
        machine::with(|machine| machine.refused_mappings = 0);
    }

    /// What eviction cannot free.
    pub fn unevictable(&self) -> usize {
        let usage = self.store.account().usage();
        usage.accounts()[0].used - usage.accounts()[0].evictable
    }
}

pub fn check_empty(store: &Store, disk: &Disk) {
    // The first tidying finds what is idle, and the second returns it.
    (0..2).for_each(|_| while machine::work() {});
    let (stats, disk) = (store.stats(), disk.state());
    assert_eq!((stats.used, stats.chunks, stats.disk_bytes), (0, 0, 0));
    assert_eq!(store.account().recount(), 0);
    assert_eq!(store.account().usage().accounts().len(), 1);
    assert!(disk.blocks.is_empty() || disk.is_damaged, "{} blocks stay", disk.blocks.len());
}

impl World {
    pub fn has_buffer_or_job(&self) -> bool {
        !self.memory.is_not_sorting() || self.job.is_open()
    }

    pub fn check_limit(&self, before: Stats) {
        let now = self.stage.store.stats();
        if !self.stage.overdraws {
            assert!(now.peak <= now.limit.max(before.peak), "{before:?} to {now:?}");
            assert!(now.used <= now.limit.max(before.used), "{before:?} to {now:?}");
            // A buffer's prepaid bytes count as used even while their pages lie idle.
            let most = now.limit.max(before.used + before.idle);
            assert!(
                now.used + now.idle <= most || self.has_buffer_or_job(),
                "{before:?} to {now:?}"
            );
        }
    }

    /// `is_settled` says that no job is queued, which could hold chunks that the model has freed.
    pub fn recount(&self, is_settled: bool) {
        // The report comes first, since it takes slack back from reservations.
        let (unevictable, store) = (self.stage.unevictable(), &self.stage.store);
        let stats = store.stats();
        let (counted, evictable) = (store.account().recount(), stats.used - unevictable);
        // A buffer's first chunks are paid for in advance, and its tables and staged rows are pages
        // too. Those are unevictable, but must still be charged.
        let most = if self.has_buffer_or_job() { stats.used } else { evictable };
        // A job's writer may be building two chunks, whose pages are counted but not their records.
        let builders = if self.job.is_open() { 2 } else { 0 };
        let least = evictable.saturating_sub(builders * Chunk::BUILDER_BYTES);
        assert!(
            (least..=most).contains(&counted),
            "{counted} against {evictable}, with {:?}",
            self.job
        );
        self.memory.recount();

        let is_all_in_sight = self.tables.open_scans() == 0 && self.chunks.pinned_bytes() == 0;
        if !(is_settled && is_all_in_sight) || self.has_buffer_or_job() {
            return;
        }
        let mut chunks = self.chunks.loose().count();
        let mut on_disk: u64 = self.chunks.loose().map(Chunk::disk_bytes).sum();
        for (dataset, fixed) in &self.datasets {
            let (summary, usage) = (dataset.summary(), dataset.account().usage());
            let unevictable = usage.accounts()[0].used - usage.accounts()[0].evictable;
            let metadata = summary.metadata_bytes as usize;
            assert_eq!((unevictable, summary.old_versions), (fixed + metadata, 0), "{dataset}");
            let (its_chunks, its_disk_bytes) = dataset.recount();
            chunks += its_chunks;
            on_disk += its_disk_bytes;
        }
        on_disk += store.account().indexed_disk_bytes();
        assert_eq!((stats.chunks, stats.disk_bytes), (chunks, on_disk));
    }
}
