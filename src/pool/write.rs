//! Making disk copies of the next victims, in large gathered requests.

use super::core::{EvictionAction, Pool, Residents};
use super::frame::slot_size;
use super::pin::Writing;
use super::policy::Walk;
use crate::error::Result;
use crate::spill::{BLOCK, Disk, Extent, padded_len};

/// The most slot-sized chunks in one request. Direct I/O needs whole aligned blocks, so each is
/// copied to one on the stack, and spilling never asks the budget for memory.
const SMALL_CHUNKS: usize = 16;

#[repr(align(4096))]
struct Blocks([[u8; BLOCK]; SMALL_CHUNKS]);

/// The chunks of one write request. It must not drop under the pool lock.
pub(super) struct Batch<'a> {
    pool: &'a Pool,
    disk: &'a Disk,
    /// With their lanes.
    chunks: Vec<(u32, Writing)>,
}

impl<'a> Batch<'a> {
    /// Claims the next chunks of the walk's ledger node that have no disk copy, if there are any.
    /// Those that could be dropped instead are written only as a `last_resort`.
    pub fn claim(
        pool: &'a Pool,
        residents: &mut Residents,
        walk: &mut Walk,
        last_resort: bool,
    ) -> Option<Self> {
        let disk = pool.disk.as_ref()?;
        let (request, quota) = (pool.sizing().request(), disk.quota_left());
        let (mut chunks, mut bytes, mut small, mut passed) = (Vec::new(), 0, 0, 0);
        while bytes < request
            && small < SMALL_CHUNKS
            // Filling up the request is not worth a walk past everything that has its copy.
            && passed < 4 * request
            && let Some(id) = residents.next(walk)
        {
            let resident = residents.get(id);
            let record = &resident.record;
            let may_spill =
                !matches!(record.home.keep, EvictionAction::DropPartition { .. }) || last_resort;
            if !may_spill
                || !record.state.wants_write()
                || !record.home.budget.is_within(walk.node())
            {
                passed += if chunks.is_empty() { 0 } else { residents.bytes(id) };
            } else if !chunks.is_empty() && bytes + padded_len(record.len) > quota {
                break;
            } else if let Some(writing) = Writing::begin(record) {
                bytes += padded_len(record.len);
                small += usize::from(slot_size(record.len).is_some());
                chunks.push((resident.lane, writing));
            }
        }
        (!chunks.is_empty()).then_some(Self { pool, disk, chunks })
    }

    /// Writes the chunks, lane by lane. On failure they stay resident, as they were.
    pub fn write(mut self) -> Result<()> {
        self.chunks.sort_by_key(|&(lane, _)| lane);
        let mut small = Blocks([[0; BLOCK]; SMALL_CHUNKS]);
        let mut spare = small.0.iter_mut();
        let blocks: Vec<&[u8]> = (self.chunks.iter())
            .map(|(_, chunk)| match chunk.bytes() {
                bytes if bytes.len() >= BLOCK => bytes,
                bytes => {
                    let block = spare.next().expect("claimed no more than fit");
                    block[..bytes.len()].copy_from_slice(bytes);
                    &block[..]
                }
            })
            .collect();
        let checksums: Vec<_> = blocks.iter().map(|block| self.disk.checksum(block)).collect();
        let mut position = self.disk.write(&blocks, self.pool.disk_overdraft(self.disk))?;
        for ((_, chunk), checksum) in self.chunks.iter_mut().zip(checksums) {
            chunk.succeed(Extent { position, checksum });
            position += padded_len(chunk.len()) as u64;
        }
        Ok(())
    }
}

impl Pool {
    /// Gives the front of the cold queue its disk copies, so that evicting it later is free.
    pub(super) fn write_behind(&self) {
        let _in_flight = self.in_flight.begin_disk_work();
        let batch = Batch::claim(self, &mut self.residents.lock(), &mut Walk::cold_only(), false);
        // Whoever needs the room will try again, and be told.
        let _ = batch.map(Batch::write);
    }
}
