//! Taking chunks out of memory, in the policy's order.
//!
//! Eviction has a quick half and a slow half. [`Evictor::evict_copied`] runs under the store's lock
//! and frees chunks that already have a disk copy. If that frees nothing, it says what would: a
//! write, a wait for another thread's write, dropping a partition, or having a keyed cache forget.
//! [`Evictor::do_blocking`] does that with the lock released. `acquire` alternates the two until the ledger has room.

use super::account::{DropKey, EvictionAction};
use super::guard::PoolGuard;
use super::index_nodes::IndexPager;
use super::policy::Readiness::{self, BeingWritten, Copied, Droppable};
use super::record::Record;
use super::request::{AllowedEviction, Terms};
use super::shared::Pool;
use super::state::EvictionAttempt;
use super::write::{DroppableChunks, WriteBatch};
use crate::budget::{NodeId, Shortfall};
use crate::error::{Error, Result};
use std::sync::{Arc, Weak};

/// What one request has learnt while making room, so that it does not try the same thing for ever.
#[derive(Clone)]
pub(super) struct Evictor {
    terms: Terms,
    /// Whether chunks that have no disk copy may be given one.
    may_write: bool,
    only_forgets: bool,
    /// After this, only chunks that have a disk copy are evicted.
    pub failed_write: Option<Error>,
    /// Cleared once no partition could be dropped. Their chunks then spill like any other.
    may_drop: bool,
    /// Whether the pinned chunks that it meets are asked to wake the waiters.
    watches_pins: bool,
    pub index_pager: IndexPager,
}

/// How a walk through the victims ended.
pub(super) enum Progress {
    /// Something has changed, so the ledger is worth asking again.
    Made,
    Needs(BlockingWork),
    /// Every chunk in the way is pinned, or cannot be written.
    None,
}

pub(super) enum BlockingWork {
    Write,
    /// Other threads are writing or releasing enough of the victims.
    Wait,
    /// The policy has come to a chunk of this droppable partition.
    DropPartition(DropKey),
    /// It has come to a value of the keyed cache that has this account.
    Forget(NodeId),
}

impl Evictor {
    pub fn new(pool: &Pool, terms: Terms, allowed: AllowedEviction) -> Self {
        let may_write = allowed == AllowedEviction::Any && pool.disk.is_some();
        let index_pager = IndexPager::default();
        Self {
            terms,
            may_write,
            only_forgets: allowed == AllowedEviction::OnlyForgetting,
            failed_write: None,
            may_drop: true,
            watches_pins: false,
            index_pager,
        }
    }

    /// Returns `false` if it was watching them already.
    pub fn start_watching_pins(&mut self) -> bool {
        !std::mem::replace(&mut self.watches_pins, true)
    }

    pub fn without_watching_pins(&self) -> Self {
        Self { watches_pins: false, ..self.clone() }
    }

    /// Has it try to drop partitions and to page out nodes again, since a reader may have let go of one.
    pub fn retry_drops(&mut self) {
        self.may_drop = true;
        self.index_pager.retry();
    }

    /// Whether a write, a drop or paging out has failed, which might succeed later.
    pub fn has_failed(&self) -> bool {
        self.failed_write.is_some() || !self.may_drop || self.index_pager.has_failed()
    }

    /// The chunks that could leave. The others are not even visited.
    fn victims(&self, pool: &Pool) -> &'static [Readiness] {
        // A waiter watches all pins, since another thread may write a chunk that it could not.
        if self.can_write() || (self.watches_pins && pool.disk.is_some()) {
            Readiness::ALL
        } else if self.may_drop {
            &[Copied, BeingWritten, Droppable]
        } else {
            &[Copied, BeingWritten]
        }
    }

    fn can_write(&self) -> bool {
        self.may_write && self.failed_write.is_none()
    }

    /// Evicts chunks that have a disk copy, below the node that is short, until they cover it.
    pub fn evict_copied(&mut self, state: &mut PoolGuard<'_>, shortfall: Shortfall) -> Progress {
        let look_ahead = shortfall.bytes.saturating_add(2 * state.pool.sizing().request());
        let victims = self.victims(state.pool);
        let mut walk = state.residents.begin_walk(shortfall.node, victims);
        // The bytes of the victims so far, by what each needs.
        let (mut freed, mut busy, mut unwritten) = (0, 0, 0);
        let mut pinned = Vec::new();
        let mut nominee = None;
        let mut was_unpinned = false;

        while freed < shortfall.bytes {
            // Once we know what to write or wait for, we only look for a way to do without. A cold
            // chunk a little further on is as good a victim as those. A hot one is not.
            let is_looking_ahead = freed + busy + unwritten >= shortfall.bytes;
            if is_looking_ahead {
                let victims: &[_] = if self.may_drop { &[Copied, Droppable] } else { &[Copied] };
                walk = walk.narrowed_to(victims).cold_only();
            }
            let Some(id) = state.residents.next(&mut walk) else { break };
            if is_looking_ahead
                && freed + state.residents.uncopied_bytes_before(&walk) >= look_ahead
            {
                break;
            }
            let record = &state.residents.get(id).record;
            // Those that can be forgotten come before all others.
            if self.only_forgets && record.account.eviction_action != EvictionAction::Forget {
                break;
            }
            let bytes = state.residents.bytes(id);
            match (record.state.evict(), record.account.eviction_action) {
                (EvictionAttempt::Evicted, _) => {
                    state.unlist_evicted(id);
                    freed += bytes;
                }
                (EvictionAttempt::Pinned, _) => {
                    was_unpinned |= self.watches_pins && !state.watch_pins_of(id);
                    pinned.push(id);
                }
                (EvictionAttempt::Busy, _) => busy += bytes,
                (EvictionAttempt::Unwritten, EvictionAction::DropPartition { key, .. })
                    if self.may_drop =>
                {
                    nominee = Some(BlockingWork::DropPartition(key));
                    break;
                }
                (EvictionAttempt::Unwritten, EvictionAction::Forget) => {
                    nominee = Some(BlockingWork::Forget(record.account.node));
                    // Its owner may choose another, and the next turn should be another cache's.
                    state.residents.send_to_back(id);
                    break;
                }
                (EvictionAttempt::Unwritten, _) if self.can_write() => unwritten += bytes,
                (EvictionAttempt::Unwritten, _) => {}
            }
        }
        state.residents.defer_pinned(&pinned);

        if freed > 0 || was_unpinned {
            Progress::Made
        } else if unwritten > 0 && busy < shortfall.bytes {
            Progress::Needs(BlockingWork::Write)
        } else if busy > 0 {
            Progress::Needs(BlockingWork::Wait)
        } else if let Some(work) = nominee {
            Progress::Needs(work)
        } else {
            self.check_chunks_set_aside(state, shortfall.node)
        }
    }

    /// The last hope: chunks that the policy set aside while they were pinned may be free by now.
    fn check_chunks_set_aside(&self, state: &mut PoolGuard<'_>, node: NodeId) -> Progress {
        let mut still_pinned = Vec::new();
        let mut was_unpinned = state.residents.put_back_all_unpinned(node, &mut still_pinned);
        if self.watches_pins {
            was_unpinned |= !still_pinned.into_iter().all(|id| state.watch_pins_of(id));
        }
        if was_unpinned { Progress::Made } else { Progress::None }
    }

    /// Does what `evict_copied` has asked for, with the lock released meanwhile.
    pub fn do_blocking<'a>(
        &mut self,
        work: BlockingWork,
        mut state: PoolGuard<'a>,
        shortfall: Shortfall,
    ) -> PoolGuard<'a> {
        match work {
            BlockingWork::Write => self.write(state, shortfall),
            BlockingWork::Wait => state.wait_for_chunks(),
            BlockingWork::DropPartition(nominee) => {
                let pool = state.pool;
                let disk_work = state.begin_disk_work();
                let (state, was_dropped) = state.unlocked(|| {
                    let _disk_work = disk_work;
                    let dropper = pool.dropper.get().and_then(Weak::upgrade);
                    dropper.is_some_and(|dropper| dropper.drop_one(shortfall.node, nominee))
                });
                self.may_drop = was_dropped;
                state
            }
            BlockingWork::Forget(node) => {
                let forgetter = state.forgetters.get(&node).cloned();
                let disk_work = state.begin_disk_work();
                let forget = || {
                    let _disk_work = disk_work;
                    forgetter.into_iter().for_each(|it| it.forget(shortfall.bytes));
                };
                state.unlocked(forget).0
            }
        }
    }

    /// Makes disk copies until they cover the shortfall. The next walk evicts those chunks.
    fn write<'a>(&mut self, mut state: PoolGuard<'a>, shortfall: Shortfall) -> PoolGuard<'a> {
        let droppable = if self.may_drop { DroppableChunks::Skip } else { DroppableChunks::Write };
        let mut walk = state.residents.begin_walk(shortfall.node, droppable.chunks_to_write());
        let mut written = 0;
        while written < shortfall.bytes
            && self.failed_write.is_none()
            && let Some(batch) = WriteBatch::claim(&mut state, &mut walk)
        {
            written += batch.resident_bytes;
            (state, self.failed_write) = state.unlocked(|| batch.write(self.terms).err());
        }
        state
    }
}

impl Pool {
    /// Evicts these chunks, which must keep their owners meanwhile, blocking on the disk. Returns
    /// `false` if one is pinned, or needs a write and there are no `write_terms`.
    pub(super) fn spill_chunks(
        self: &Arc<Self>,
        records: &[&Arc<Record>],
        write_terms: Option<Terms>,
    ) -> Result<bool> {
        let mut state = self.lock();
        loop {
            let can_leave = |record: &&Arc<Record>| {
                !record.state.is_pinned() && (write_terms.is_some() || record.state.is_on_disk())
            };
            if !records.iter().all(can_leave) {
                return Ok(false);
            }
            let mut unwritten = Vec::new();
            let mut is_any_busy = false;
            for record in records.iter().filter(|record| !record.state.is_idle_on_disk()) {
                match record.state.evict() {
                    EvictionAttempt::Evicted => state.unlist_evicted(record.entry_id()),
                    EvictionAttempt::Busy => is_any_busy = true,
                    EvictionAttempt::Unwritten if record.state.is_resident() => {
                        unwritten.push(record.entry_id());
                    }
                    // One that is spilled gets here if it had a pin a moment ago.
                    EvictionAttempt::Pinned | EvictionAttempt::Unwritten => return Ok(false),
                }
            }
            let mut unwritten = unwritten.into_iter().peekable();
            if unwritten.peek().is_some() {
                let batch = WriteBatch::claim_from(&mut state, |_| unwritten.next());
                drop(state);
                let (Some(batch), Some(terms)) = (batch, write_terms) else { return Ok(false) };
                batch.write(terms)?;
                state = self.lock();
            } else if is_any_busy {
                state = state.wait_for_chunks();
            } else {
                return Ok(true);
            }
        }
    }

    /// Evicts every chunk below `node` that can leave, blocking on the disk.
    pub fn spill_all(self: &Arc<Self>, node: NodeId) -> Result<()> {
        let everything = Shortfall::of_everything(node);
        let mut evictor = Evictor::new(self, Terms::default(), AllowedEviction::Any);
        let mut state = self.lock();
        loop {
            state.note_pages_freed();
            match evictor.evict_copied(&mut state, everything) {
                Progress::Made => {}
                Progress::Needs(work) => state = evictor.do_blocking(work, state, everything),
                Progress::None => return evictor.failed_write.map_or(Ok(()), Err),
            }
        }
    }
}
