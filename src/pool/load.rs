//! Reading spilled chunks back: one load however many readers miss.

use super::core::{AccountInner, list};
use super::frame::{ENTRY_BYTES, Frame};
use super::pin::Hold;
use super::record::Record;
use super::state::Phase;
use crate::budget::{Charge, Room};
use crate::error::Result;
use crate::memory::Pages;
use crate::spill::{Disk, padded_len};
use std::io::IoSliceMut;
use std::sync::{Arc, atomic::Ordering::Relaxed};

/// Makes every held chunk resident. They must share one home.
///
/// The memory for all that are missing is charged at once, so two readers cannot each get half
/// of what they need. A loader waits only for writes, never for another load.
pub(super) fn load(holds: &[Hold]) -> Result<()> {
    load_with(holds, AccountInner::charge_for_pages)
}

/// How a load pays for its memory.
type Pay = fn(&AccountInner, usize) -> Result<(Charge, Room)>;

/// As `load`, with an overdraft where no room can be made.
pub(super) fn force_load(holds: &[Hold]) -> Result<()> {
    load_with(holds, |home, bytes| {
        super::tentatively(|| home.charge_for_pages(bytes))
            .or_else(|_| Ok(home.budget.force_charge(bytes)))
    })
}

fn load_with(holds: &[Hold], pay: Pay) -> Result<()> {
    let Some(first) = holds.first() else { return Ok(()) };
    let pool = &first.record().home.pool;
    let Some(disk) = &pool.disk else { return Ok(()) };
    let in_phase =
        |phase| holds.iter().map(Hold::record).filter(move |record| record.state.phase() == phase);
    let mut residents = pool.residents.lock();
    loop {
        if let Some(lost) = in_phase(Phase::Lost).next() {
            return Err(disk.checksum_error(lost.extent().position));
        }
        let claims: Vec<_> = in_phase(Phase::Spilled).map(Claim::begin).collect();
        if !claims.is_empty() {
            drop(residents);
            read(disk, claims, pay)?;
            residents = pool.residents.lock();
        } else if in_phase(Phase::Loading).next().is_some() {
            residents = pool.changed.wait(residents);
        } else {
            return Ok(());
        }
    }
}

/// The duty to load one chunk. However it drops, the chunk leaves the loading phase.
struct Claim<'a> {
    record: &'a Arc<Record>,
    outcome: Outcome,
}

enum Outcome {
    /// The disk copy may well be whole, so the next reader tries again.
    Failed,
    Loaded(Frame),
    Damaged,
}

impl<'a> Claim<'a> {
    fn begin(record: &'a Arc<Record>) -> Self {
        record.state.begin_load();
        Self { record, outcome: Outcome::Failed }
    }
}

impl Drop for Claim<'_> {
    fn drop(&mut self) {
        let pool = &self.record.home.pool;
        let mut residents = pool.residents.lock();
        self.record.state.end_load(match std::mem::replace(&mut self.outcome, Outcome::Failed) {
            Outcome::Failed => Phase::Spilled,
            Outcome::Damaged => Phase::Lost,
            Outcome::Loaded(frame) => {
                pool.copied.fetch_add(frame.bytes(), Relaxed);
                list(&mut residents, self.record.clone(), frame, 0, false);
                Phase::Resident
            }
        });
        pool.changed.notify_all(&residents);
    }
}

/// One chunk of a request. The fields drop in order: memory, its charge, and only then the claim.
struct Part<'a> {
    pages: Pages,
    charge: Charge,
    claim: Claim<'a>,
}

/// Reads the claimed chunks, with one request for each run of neighbouring extents.
fn read(disk: &Disk, mut claims: Vec<Claim<'_>>, pay: Pay) -> Result<()> {
    let home = &claims[0].record.home;
    let pool = &home.pool;
    let cost = |claim: &Claim| pool.heap.round_up(claim.record.len) + ENTRY_BYTES;
    let (mut charge, room) = pay(home, claims.iter().map(cost).sum())?;

    claims.sort_by_key(|claim| claim.record.extent().position);
    let mut parts = Vec::with_capacity(claims.len());
    for claim in claims {
        let own = charge.split(cost(&claim));
        // Idle pages that the remaining chunks are charged for can stay.
        parts.push(Part {
            pages: pool.heap.take(claim.record.len, room.root + charge.bytes())?,
            charge: own,
            claim,
        });
    }

    let mut parts = parts.into_iter().peekable();
    while let Some(first) = parts.next() {
        let start = first.claim.record.extent().position;
        let mut len = padded_len(first.claim.record.len);
        let mut run = vec![first];
        while let Some(next) = parts.next_if(|next| {
            len < pool.sizing().request()
                && next.claim.record.extent().position == start + len as u64
        }) {
            len += padded_len(next.claim.record.len);
            run.push(next);
        }
        let mut blocks: Vec<_> = run
            .iter_mut()
            .map(|part| IoSliceMut::new(&mut part.pages[..padded_len(part.claim.record.len)]))
            .collect();
        disk.read(start, &mut blocks)?;
        for Part { pages, charge, mut claim } in run {
            let record = claim.record;
            claim.outcome =
                if disk.checksum(&pages[..padded_len(record.len)]) == record.extent().checksum {
                    Outcome::Loaded(Frame::fit(&record.home, pages, record.len, charge))
                } else {
                    drop((pages, charge));
                    Outcome::Damaged
                };
        }
    }
    Ok(())
}
