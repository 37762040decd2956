//! Reading spilled chunks back, with one load however many readers miss.
//!
//! 1. Under the store's lock, the loader moves each spilled chunk to the *loading* phase, acquires
//!    the memory for all of them in one request, and takes their pages. One request means that two
//!    readers cannot each get half of what they need.
//! 2. With no lock, it reads them and checks their checksums.
//! 3. Under the lock again, it lists them as resident, and wakes the readers who missed meanwhile.
//!
//! A loader that has claimed chunks waits only for writes, never for another load, so no two loaders
//! wait for each other.

use super::calls::check_may_block;
use super::frame::{ENTRY_BYTES, Frame};
use super::guard::PoolGuard;
use super::pin::Hold;
use super::record::Record;
use super::request::{Request, Terms, Urgency};
use super::state::Phase;
use crate::budget::{Amount, Levels, MemoryUse};
use crate::error::{Error, ErrorKind, Result};
use crate::memory::Pages;
use crate::spill::{Disk, padded_len};
use std::io::IoSliceMut;
use std::sync::Arc;

/// Why chunks are loaded, which decides how their memory is asked for.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum LoadReason {
    /// A reader may soon want them. That is not yet a use, and their memory is optional.
    ReadAhead,
    /// A reader is waiting for them.
    Demand,
    /// A reader whose progress frees memory is waiting for them, so they may overdraw.
    ForcedDemand,
}

/// Makes every held chunk resident for a reader that blocks, and so can wait for its turn among the
/// scans and writers.
pub(super) fn load_on_demand(holds: &mut [Hold], terms: Terms) -> Result<()> {
    let pool = holds[0].pool().clone();
    pool.with_turn(terms, |terms| load(pool.lock(), holds, LoadReason::Demand, terms))
}

/// Makes every held chunk resident, and releases the lock. They must all be of one account.
pub(super) fn load(
    mut state: PoolGuard<'_>,
    holds: &mut [Hold],
    reason: LoadReason,
    terms: Terms,
) -> Result<()> {
    while let Some(disk) = &state.pool.disk {
        let in_phase =
            |phase| holds.iter().map(Hold::record).filter(move |it| it.state.phase() == phase);
        if let Some(lost) = in_phase(Phase::Lost).next() {
            return Err(disk.checksum_error(lost.extent().position));
        }
        if !holds.iter().all(Hold::is_resident) {
            check_may_block()?;
        }
        let parts = Vec::from_iter(in_phase(Phase::Spilled).map(LoadPart::claim));
        if !parts.is_empty() {
            state = LoadBatch(parts).run(state, disk, reason, terms)?;
        } else if in_phase(Phase::Loading).next().is_some() {
            state = state.wait_for_chunks();
        } else {
            break;
        }
    }
    if reason != LoadReason::ReadAhead {
        holds.iter_mut().for_each(|hold| hold.admit_if_missed(&mut state));
    }
    Ok(())
}

/// The duty to load some chunks. However it ends, each leaves the loading phase. Dropping it
/// unfinished takes the store's lock.
struct LoadBatch<'a>(Vec<LoadPart<'a>>);

struct LoadPart<'a> {
    record: &'a Arc<Record>,
    /// What is on the ledger for it.
    charged: Amount,
    pages: Option<Pages>,
    /// Its phase when the batch ends. Until it has been read that is "spilled": the disk copy may
    /// well be whole after a failure, so the next reader tries again.
    next_phase: Phase,
}

impl<'a> LoadPart<'a> {
    fn claim(record: &'a Arc<Record>) -> Self {
        record.state.begin_load();
        Self { record, charged: Amount::default(), pages: None, next_phase: Phase::Spilled }
    }

    fn cost(&self) -> usize {
        self.record.account.pool.page_size.round_up(self.record.len) + ENTRY_BYTES
    }

    /// The whole disk blocks of its pages that its extent fills.
    fn blocks(&mut self) -> &mut [u8] {
        &mut self.pages.as_mut().expect("taken before the read")[..padded_len(self.record.len)]
    }

    /// Where its extent ends, and so where a neighbour's would start.
    fn end_position(&self) -> u64 {
        self.record.extent().position + padded_len(self.record.len) as u64
    }
}

impl LoadBatch<'_> {
    fn run<'g>(
        mut self,
        state: PoolGuard<'g>,
        disk: &Disk,
        reason: LoadReason,
        terms: Terms,
    ) -> Result<PoolGuard<'g>> {
        let pool = state.pool;
        self.0.sort_by_key(|part| part.record.extent().position);
        self.take_memory(state, reason, terms)?;
        self.read(disk, pool.sizing().request())?;
        let mut state = pool.lock();
        self.finish(&mut state);
        Ok(state)
    }

    /// Charges for the chunks, takes their pages, and releases the lock.
    fn take_memory(
        &mut self,
        state: PoolGuard<'_>,
        reason: LoadReason,
        terms: Terms,
    ) -> Result<()> {
        let account = &self.0[0].record.account;
        let bytes = self.0.iter().map(LoadPart::cost).sum();
        // Other readers of these chunks wait for this load.
        let request = Request::new(account, MemoryUse::LoadedPages, bytes, terms);
        let request = Request { is_awaited: true, ..request };
        let (mut state, granted) = match reason {
            LoadReason::ReadAhead => {
                (state.acquire(request.with_urgency(Urgency::Optional))?, bytes)
            }
            LoadReason::Demand => (state.acquire(request)?, bytes),
            LoadReason::ForcedDemand => state.acquire_or_overdraw(request),
        };
        let outcome = if granted < bytes {
            self.0[0].charged = Amount::evictable(granted);
            Err(Error::new(ErrorKind::OutOfMemory, "the overdraft is more than can be counted"))
        } else {
            self.0.iter_mut().for_each(|part| part.charged = Amount::evictable(part.cost()));
            self.0.iter_mut().try_for_each(|part| {
                state.heap.take(part.record.len).map(|pages| part.pages = Some(pages))
            })
        };
        drop(state);
        outcome.map_err(|error| account.pool.refusal(account.node, bytes, terms, error))
    }

    /// Reads the chunks, with one request for each run of neighbouring extents.
    fn read(&mut self, disk: &Disk, request_bytes: usize) -> Result<()> {
        let mut unread = &mut self.0[..];
        while let Some(first) = unread.first() {
            let start = first.record.extent().position;
            let joins_run = |pair: &[LoadPart]| {
                let end = pair[0].end_position();
                end - start < request_bytes as u64 && pair[1].record.extent().position == end
            };
            let run_len = 1 + unread.windows(2).take_while(|pair| joins_run(pair)).count();
            let (run, rest) = std::mem::take(&mut unread).split_at_mut(run_len);
            unread = rest;

            disk.read(
                start,
                &mut Vec::from_iter(run.iter_mut().map(|it| IoSliceMut::new(it.blocks()))),
            )?;
            for part in run {
                let is_whole = disk.checksum(part.blocks()) == part.record.extent().checksum;
                part.next_phase = if is_whole { Phase::Resident } else { Phase::Lost };
            }
        }
        Ok(())
    }

    /// Lists the chunks that were read whole, refunds the rest, and wakes those who wait for any.
    fn finish(&mut self, state: &mut PoolGuard<'_>) {
        for LoadPart { record, charged, pages, next_phase } in self.0.drain(..) {
            match (pages, next_phase) {
                (Some(pages), Phase::Resident) => {
                    let frame = Frame::fit(state, &record.account, pages, record.len, charged);
                    state.list_loaded(record, frame);
                }
                (pages, _) => {
                    pages.into_iter().for_each(|pages| state.heap.give_back(pages));
                    state.ledger.refund(record.account.node, Levels::All, charged);
                }
            }
            record.state.end_load(next_phase);
        }
        state.notify_chunks_changed();
    }
}

impl Drop for LoadBatch<'_> {
    fn drop(&mut self) {
        if let Some(&LoadPart { record, .. }) = self.0.first() {
            self.finish(&mut record.account.pool.lock());
        }
    }
}
