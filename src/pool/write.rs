//! Making disk copies of the next victims, in large gathered requests.
//!
//! Direct I/O is fast only in requests of a few MiB, and most chunks are far smaller. So a
//! [`WriteBatch`] claims many chunks under the store's lock, writes them as one request without it,
//! and takes the lock again to mark them all as copied. The chunks stay resident, and can be pinned,
//! all the while. Evicting them is a separate step.

use super::account::EvictionAction;
use super::guard::PoolGuard;
use super::in_flight::DiskWork;
use super::pin::WriteClaim;
use super::policy::EvictionWalk;
use super::request::Terms;
use super::shared::Pool;
use crate::error::Result;
use crate::memory::slot_size;
use crate::spill::{BLOCK, Disk, Extent, padded_len};
use std::sync::Arc;

/// The most slot-sized chunks in one request. Direct I/O needs whole aligned blocks, so each is
/// copied to one on the stack, and spilling never asks the budget for memory.
const MAX_SMALL_CHUNKS: usize = 16;
/// Filling up a request is not worth a walk past more than so many requests' worth of chunks that
/// need no write.
const MAX_REQUESTS_PASSED: usize = 4;

#[repr(align(4096))]
struct AlignedBlocks([[u8; BLOCK]; MAX_SMALL_CHUNKS]);

/// Whether a batch takes the chunks of partitions that could be dropped instead.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum DroppableChunks {
    Skip,
    /// The last resort, when no partition can be dropped.
    Write,
}

/// The chunks of one write request. Dropping it takes the store's lock.
pub(super) struct WriteBatch<'a> {
    pool: &'a Arc<Pool>,
    disk: &'a Disk,
    /// With their lanes.
    chunks: Vec<(u32, WriteClaim)>,
    _disk_work: DiskWork<'a>,
}

impl<'a> WriteBatch<'a> {
    /// Claims the next chunks of the walk that have no disk copy, if there are any.
    pub fn claim(
        state: &mut PoolGuard<'a>,
        walk: &mut EvictionWalk,
        droppable: DroppableChunks,
    ) -> Option<Self> {
        let pool = state.pool;
        let disk = pool.disk.as_ref()?;
        let request_bytes = pool.sizing().request();
        let quota_left = disk.quota_left();
        let mut chunks = Vec::new();
        let (mut bytes, mut small_chunks, mut passed_bytes) = (0, 0, 0);
        while bytes < request_bytes
            && small_chunks < MAX_SMALL_CHUNKS
            && passed_bytes < MAX_REQUESTS_PASSED * request_bytes
            && let Some(id) = state.residents.next(walk)
        {
            let resident = state.residents.get(id);
            let record = &resident.record;
            let may_spill = droppable == DroppableChunks::Write
                || !matches!(record.account.eviction_action, EvictionAction::DropPartition { .. });
            if !may_spill || !record.state.wants_write() || !record.account.is_within(walk.node()) {
                passed_bytes += if chunks.is_empty() { 0 } else { state.residents.bytes(id) };
            } else if !chunks.is_empty() && bytes + padded_len(record.len) > quota_left {
                // A smaller request can still succeed. The first chunk is always tried, so that a
                // full quota gives its error.
                break;
            } else if let Some(claim) = WriteClaim::begin(record) {
                bytes += padded_len(record.len);
                small_chunks += usize::from(slot_size(record.len).is_some());
                chunks.push((resident.lane, claim));
            }
        }
        state.writes_under_way += chunks.len();
        (!chunks.is_empty()).then(|| Self {
            pool,
            disk,
            chunks,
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
        let batch =
            WriteBatch::claim(&mut self, &mut EvictionWalk::cold_only(), DroppableChunks::Skip);
        drop(self);
        // If it fails, whoever needs the room will try again, and be told.
        _ = batch.map(|batch| batch.write(Terms::default()));
    }
}
