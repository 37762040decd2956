//! Making disk copies of the next victims, in large gathered requests.
//!
//! Direct I/O is fast only in requests of a few MiB, and most chunks are far smaller. So a
//! [`WriteBatch`] claims many chunks under the store's lock, writes them as one request without it,
//! and takes the lock again to mark them all as copied. The chunks stay resident, and can be pinned,
//! all the while. Evicting them is a separate step.

use super::guard::PoolGuard;
use super::in_flight::DiskWork;
use super::pin::WriteClaim;
use super::policy::{EntryId, EvictionWalk, Readiness};
use super::request::Terms;
use super::shared::Pool;
use crate::budget::ROOT;
use crate::error::Result;
use crate::memory::slot_size;
use crate::spill::{BLOCK, Disk, Extent, padded_len};
use std::sync::Arc;

/// The most slot-sized chunks in one request. Direct I/O needs whole aligned blocks, so each is
/// copied to one on the stack, and spilling never asks the budget for memory.
const MAX_SMALL_CHUNKS: usize = 16;

#[repr(align(4096))]
struct AlignedBlocks([[u8; BLOCK]; MAX_SMALL_CHUNKS]);

/// Whether a batch takes the chunks of partitions that could be dropped instead.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum DroppableChunks {
    Skip,
    /// The last resort, when no partition can be dropped.
    Write,
}

impl DroppableChunks {
    pub fn chunks_to_write(self) -> &'static [Readiness] {
        match self {
            Self::Skip => &[Readiness::Unwritten],
            Self::Write => &[Readiness::Unwritten, Readiness::Droppable],
        }
    }
}

/// The chunks of one write request. Dropping it takes the store's lock.
pub(super) struct WriteBatch<'a> {
    pool: &'a Arc<Pool>,
    disk: &'a Disk,
    /// With their lanes.
    chunks: Vec<(u32, WriteClaim)>,
    /// What evicting the chunks will free.
    pub resident_bytes: usize,
    _disk_work: DiskWork<'a>,
}

impl<'a> WriteBatch<'a> {
    /// Claims the first chunks of the store's cold queue that need a disk copy, if there are any.
    pub fn claim_cold(state: &mut PoolGuard<'a>) -> Option<Self> {
        let walk = state.residents.begin_walk(ROOT, DroppableChunks::Skip.chunks_to_write());
        Self::claim(state, &mut walk.cold_only())
    }

    /// Claims the next chunks of a walk through those that have no disk copy, if there are any.
    pub fn claim(state: &mut PoolGuard<'a>, walk: &mut EvictionWalk) -> Option<Self> {
        Self::claim_from(state, |state| state.residents.next(walk))
    }

    /// Claims those that need a disk copy among the resident chunks that `next` gives.
    pub fn claim_from(
        state: &mut PoolGuard<'a>,
        mut next: impl FnMut(&mut PoolGuard<'a>) -> Option<EntryId>,
    ) -> Option<Self> {
        let pool = state.pool;
        let disk = pool.disk.as_ref()?;
        let request_bytes = pool.sizing().request();
        let most_bytes = disk.quota_left().min(disk.preferred_write_bytes());
        let mut chunks = Vec::new();
        let mut pinned = Vec::new();
        let (mut bytes, mut resident_bytes, mut small_chunks) = (0, 0, 0);
        while bytes < request_bytes
            && small_chunks < MAX_SMALL_CHUNKS
            && let Some(id) = next(state)
        {
            let resident = state.residents.get(id);
            let record = &resident.record;
            if !record.state.wants_write() {
                pinned.extend(record.state.is_pinned().then_some(id));
            } else if !chunks.is_empty() && bytes + padded_len(record.len) > most_bytes {
                // The first chunk is always tried, so that a full quota gives its error.
                break;
            } else if let Some(claim) = WriteClaim::begin(record) {
                bytes += padded_len(record.len);
                small_chunks += usize::from(slot_size(record.len).is_some());
                chunks.push((resident.lane, claim));
                resident_bytes += state.residents.bytes(id);
                state.residents.set_readiness(id, Readiness::BeingWritten);
            }
        }
        state.residents.set_aside_if_many(&pinned);
        state.writes_under_way += chunks.len();
        (!chunks.is_empty()).then(|| Self {
            pool,
            disk,
            chunks,
            resident_bytes,
            _disk_work: state.begin_disk_work(),
        })
    }

    /// Writes the chunks, lane by lane. On failure they stay resident, as they were.
    pub fn write(mut self, terms: Terms) -> Result<()> {
        self.chunks.sort_by_key(|&(lane, _)| lane);
        let mut small_blocks = AlignedBlocks([[0; BLOCK]; MAX_SMALL_CHUNKS]);
        let mut spare_blocks = small_blocks.0.iter_mut();
        let blocks: Vec<&[u8]> = (self.chunks.iter())
            .map(|(_, chunk)| match chunk.bytes() {
                bytes if bytes.len() >= BLOCK => bytes,
                bytes => {
                    let block = spare_blocks.next().expect("claimed no more than fit");
                    block[..bytes.len()].copy_from_slice(bytes);
                    &block[..]
                }
            })
            .collect();
        let checksums: Vec<_> = blocks.iter().map(|block| self.disk.checksum(block)).collect();
        let overdraft = terms.is_reclaiming().then(|| self.pool.disk_headroom(self.disk) as u64);
        let mut position = self.disk.write(&blocks, overdraft)?;
        for ((_, chunk), checksum) in self.chunks.iter_mut().zip(checksums) {
            chunk.succeed(Extent { position, checksum });
            position += padded_len(chunk.len()) as u64;
        }
        Ok(())
    }
}

impl Drop for WriteBatch<'_> {
    /// Ends the claims however the write ended, a panic in the caller's `SpillFile` included.
    fn drop(&mut self) {
        let mut state = self.pool.lock();
        state.writes_under_way -= self.chunks.len();
        let records = Vec::from_iter(self.chunks.drain(..).map(|(_, claim)| claim.end(&mut state)));
        state.notify_chunks_changed();
        // Those that were freed meanwhile go here, which may take the lock.
        drop(state);
        drop(records);
    }
}

impl PoolGuard<'_> {
    /// Gives the front of the cold queue its disk copies, so that evicting it later is free.
    pub(super) fn write_behind(mut self) {
        let batch = WriteBatch::claim_cold(&mut self);
        drop(self);
        // If it fails, whoever needs the room will try again, and be told.
        _ = batch.map(|batch| batch.write(Terms::default()));
    }
}
