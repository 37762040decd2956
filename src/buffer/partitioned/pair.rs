//! One partition of a join: its rows of both sides, and how they come to meet.

use super::spool::{Dealer, Spool, mix};
use crate::buffer::batch::{Batch, Hashed};
use crate::buffer::room::Room;
use crate::error::Result;
use std::ops::Range;

/// The bits of a hash that one round of partitioning uses.
pub(super) const BITS: u32 = 4;
pub(super) const FAN_OUT: usize = 1 << BITS;
pub(super) const BUILD: usize = 0;
pub(super) const PROBE: usize = 1;

pub(super) struct Pair<B: Batch, T> {
    pub sides: [Spool<B>; 2],
    /// The caller's table, and the bytes that are charged for it.
    pub table: Option<(T, usize)>,
    /// How often its table has been refused while probe rows came, or revoked.
    pub setbacks: u32,
    /// What is left to do, the last first, once it is streamed. The table is of that last one.
    passes: Vec<Pass>,
}

/// Build blocks, which have yet to meet the probe blocks from `probe` on.
struct Pass {
    build: Range<usize>,
    probe: usize,
}

/// The partition of a hash, by the mixed bits that follow the first `skip`.
pub(super) fn route(hash: u64, skip: u32) -> usize {
    (mix(hash) << skip >> (u64::BITS - BITS)) as usize
}

impl<B: Batch, T> Pair<B, T> {
    pub fn new(room: &Room) -> Self {
        let sides = [Spool::new(room), Spool::new(room)];
        Self { sides, table: None, setbacks: 0, passes: Vec::new() }
    }

    pub fn table_bytes(&self) -> usize {
        self.table.as_ref().map_or(0, |(_, bytes)| *bytes)
    }

    /// The build blocks that the next table would hold.
    pub fn wanted(&self) -> Range<usize> {
        self.passes.last().map_or(0..self.sides[BUILD].run.blocks(), |pass| pass.build.clone())
    }

    /// An upper bound on the heap of those blocks, decoded, with `row_bytes` more for each row.
    pub fn wanted_bytes(&self, room: &Room, row_bytes: usize) -> usize {
        let (run, blocks) = (&self.sides[BUILD].run, self.wanted().len());
        let bytes = (run.bytes() as usize).min(blocks * run.largest_block());
        let rows = (run.rows() as usize).min(blocks * room.block_rows());
        bytes + rows * row_bytes + blocks * room.overhead()
    }

    pub fn read_wanted(&self, schema: &B::Schema) -> Result<Vec<Hashed<B>>> {
        self.wanted().map(|index| self.sides[BUILD].get(index, schema)).collect()
    }

    /// Whether the rows of both sides all have one hash, so that no split can part them.
    pub fn is_one_key(&self) -> bool {
        let [build, probe] = self.sides.each_ref().map(|side| side.census);
        build.varying() | probe.varying() == 0 && build.commonest == probe.commonest
    }

    /// Leaves the second half of the wanted blocks for a pass of their own.
    pub fn halve(&mut self) {
        let build = self.wanted();
        assert!(build.len() > 1, "the minimum covers a table of one block");
        let probe = self.passes.pop().map_or(0, |pass| pass.probe);
        let middle = build.start.midpoint(build.end);
        self.setbacks = self.setbacks.min(1);
        let halves = [middle..build.end, build.start..middle];
        self.passes.extend(halves.map(|build| Pass { build, probe }));
    }

    /// The next probe rows for the table, and whether they have met another table before.
    /// `None` ends the table's pass, and frees the probe rows if it was the last.
    pub fn next(&mut self, schema: &B::Schema, room: &Room) -> Result<Option<(Hashed<B>, bool)>> {
        let probe = &mut self.sides[PROBE];
        let Some(pass) = self.passes.last_mut() else {
            return Ok(probe.pop(schema)?.map(|rows| (rows, false)));
        };
        if pass.probe < probe.run.blocks() {
            pass.probe += 1;
            return Ok(Some((probe.get(pass.probe - 1, schema)?, pass.build.start > 0)));
        }
        self.passes.pop();
        self.table = None;
        if self.passes.is_empty() {
            *probe = Spool::new(room);
        }
        Ok(None)
    }

    /// Divides the rows by the first bits in which the build hashes differ. The commonest hash
    /// gets a pair of its own, so that a heavy key is not written again in every round.
    pub fn split(mut self, schemas: &[B::Schema; 2], room: &mut Room) -> Result<Vec<Self>> {
        let census = self.sides[BUILD].census;
        let skip = census.varying().leading_zeros().min(u64::BITS - BITS);
        let route = |hash| if hash == census.commonest { FAN_OUT } else { route(hash, skip) };
        let mut pairs: Vec<_> = (0..=FAN_OUT).map(|_| Self::new(room)).collect();
        for side in [BUILD, PROBE] {
            let spools = pairs.iter_mut().map(|pair| &mut pair.sides[side]);
            let mut dealer = Dealer::new(spools, &schemas[side], room, 0);
            while let Some(Hashed { batch, hashes }) = self.sides[side].pop(&schemas[side])? {
                dealer.deal(&batch, &hashes, route)?;
            }
            dealer.seal_down_to(0)?;
        }
        Ok(pairs)
    }
}
