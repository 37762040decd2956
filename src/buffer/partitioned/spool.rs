//! One partition's rows, and dealing a batch out among many partitions.

use crate::buffer::batch::{Batch, Hashed, Open, read_block};
use crate::buffer::room::Room;
use crate::buffer::run::Run;
use crate::error::{Error, ErrorKind, Result};
use crate::pool::Reporting;

/// Hashed rows in the order that they came: sealed blocks, and then those still on the heap.
pub(super) struct Spool<B: Batch> {
    pub run: Run,
    open: Option<Box<Open<B>>>,
    pub census: Census,
}

/// What is known of the hashes that a spool has been given.
#[derive(Clone, Copy, Default)]
pub(super) struct Census {
    /// The hash that most rows have, if any does (Boyer and Moore's vote), or else one of them.
    pub commonest: u64,
    lead: usize,
    /// The bits that are set in some [`mix`]ed hash, and those that are clear in some.
    ones: u64,
    zeros: u64,
}

/// Spreads a weak hash over the high bits, and keeps distinct hashes distinct.
pub(super) fn mix(hash: u64) -> u64 {
    hash.wrapping_mul(0x9e37_79b9_7f4a_7c15)
}

impl Census {
    fn count(&mut self, hash: u64) {
        if self.lead == 0 {
            self.commonest = hash;
        }
        self.lead = if hash == self.commonest { self.lead + 1 } else { self.lead - 1 };
        self.ones |= mix(hash);
        self.zeros |= !mix(hash);
    }

    /// The bits in which the mixed hashes differ.
    pub fn varying(&self) -> u64 {
        self.ones & self.zeros
    }
}

impl<B: Batch> Spool<B> {
    pub fn new(room: &Room) -> Self {
        Self { run: Run::new(room.account(), false), open: None, census: Census::default() }
    }

    pub fn is_empty(&self) -> bool {
        self.run.blocks() == 0 && self.open.is_none()
    }

    /// The heap of the rows that are not yet in a block.
    pub fn staged(&self) -> usize {
        self.open.as_ref().map_or(0, |open| open.held())
    }

    /// Moves those rows to a block, and gives the heap that they held.
    pub fn seal(&mut self, schema: &B::Schema, room: &mut Room) -> Result<usize> {
        let Some(open) = self.open.take() else { return Ok(0) };
        let (held, rows) = (open.held(), open.rows());
        self.run.push(open.into_block(schema, room)?, rows)?;
        room.blocks += 1;
        Ok(held)
    }

    /// Takes out the oldest rows.
    pub fn pop(&mut self, schema: &B::Schema) -> Result<Option<Hashed<B>>> {
        match self.run.pop()? {
            Some(block) => read_block(&block.bytes, schema, block.rows).map(Some),
            None => self.open.take().map(|open| open.into_rows(schema)).transpose(),
        }
    }

    /// Copies out one block, and keeps it.
    pub fn get(&self, index: usize, schema: &B::Schema) -> Result<Hashed<B>> {
        let block = self.run.get(index)?;
        read_block(&block.bytes, schema, block.rows)
    }
}

/// Refuses rows that a buffer of this schema cannot take.
pub(super) fn check<B: Batch>(batch: &B, hashes: &[u64], schema: &B::Schema) -> Result<()> {
    if batch.rows() != hashes.len() {
        let message = format!("{} rows were given {} hashes", batch.rows(), hashes.len());
        return Err(Error::new(ErrorKind::InvalidInput, message));
    }
    batch.check(schema)
}

/// The spools that are being written, which hold all of a buffer's staged rows.
pub(super) struct Dealer<'a, B: Batch> {
    spools: Vec<&'a mut Spool<B>>,
    schema: &'a B::Schema,
    room: &'a mut Room,
    staged: usize,
    /// The heap that the buffer holds beside staged rows.
    tables: usize,
    /// Frees that heap.
    pub drop_tables: Option<&'a mut dyn FnMut()>,
}

impl<'a, B: Batch> Dealer<'a, B> {
    pub fn new(
        spools: impl Iterator<Item = &'a mut Spool<B>>,
        schema: &'a B::Schema,
        room: &'a mut Room,
        tables: usize,
    ) -> Self {
        let spools: Vec<_> = spools.collect();
        let staged = spools.iter().map(|spool| spool.staged()).sum();
        Self { spools, schema, room, staged, tables, drop_tables: None }
    }

    /// Appends each row of a checked batch to the spool that `route` gives for its hash.
    pub fn deal(&mut self, batch: &B, hashes: &[u64], route: impl Fn(u64) -> usize) -> Result<()> {
        let step = self.room.block_rows();
        for (number, window) in hashes.chunks(step).enumerate() {
            // A counting sort, which moves each spool's cursor from its start to its end.
            let mut cursors = vec![0; self.spools.len()];
            window.iter().for_each(|&hash| cursors[route(hash)] += 1);
            cursors.iter_mut().fold(0, |start, count| start + std::mem::replace(count, start));
            let mut rows = vec![0; window.len()];
            for (row, &hash) in (number * step..).zip(window) {
                let index = route(hash);
                self.spools[index].census.count(hash);
                rows[cursors[index]] = row;
                cursors[index] += 1;
            }
            let mut start = 0;
            for (index, end) in cursors.into_iter().enumerate() {
                self.append(index, batch, hashes, &rows[start..end])?;
                start = end;
            }
        }
        self.settle()
    }

    fn append(
        &mut self,
        index: usize,
        batch: &B,
        hashes: &[u64],
        mut rows: &[usize],
    ) -> Result<()> {
        while !rows.is_empty() {
            if !self.room.try_cover_index()? && self.room.surplus() > 0 {
                self.shed()?;
                continue;
            }
            self.staged -= self.spools[index].staged();
            let mut open = self.spools[index].open.take().unwrap_or_else(|| Open::new(self.schema));
            let fit = match open.fit(batch, rows, self.room, Reporting::Never) {
                // A large row may need the memory that this buffer itself holds.
                Err(error) if error.kind() == ErrorKind::OutOfMemory => {
                    self.shed()?;
                    open.fit(batch, rows, self.room, Reporting::Always)
                }
                fit => fit,
            };
            let Some(fit) = fit? else {
                self.spools[index].open = Some(open);
                self.spools[index].seal(self.schema, self.room)?;
                continue;
            };
            // One block always has room, so this ends.
            while !self.room.try_hold(self.staged + open.held() + fit.bytes, self.tables)? {
                self.seal_largest()?;
            }
            open.append(batch, Some(hashes), &fit)?;
            self.staged += open.held();
            self.spools[index].open = Some(open);
            rows = &rows[fit.rows..];
        }
        Ok(())
    }

    /// Gives up all that is above the minimum.
    fn shed(&mut self) -> Result<()> {
        if let Some(drop_tables) = &mut self.drop_tables {
            drop_tables();
            self.tables = 0;
        }
        self.seal_down_to(0)
    }

    fn seal_largest(&mut self) -> Result<()> {
        if let Some(largest) = self.spools.iter_mut().max_by_key(|spool| spool.staged()) {
            self.staged -= largest.seal(self.schema, self.room)?;
        }
        Ok(())
    }

    /// Seals spools, the largest first, until at most `bytes` are staged.
    pub fn seal_down_to(&mut self, bytes: usize) -> Result<()> {
        while self.staged > bytes {
            self.seal_largest()?;
        }
        self.settle()
    }

    /// Answers a revocation with half of the staged rows, if they are more than the minimum covers.
    pub fn give_back(&mut self) -> Result<()> {
        let spared = self.room.always_allows(self.staged);
        self.seal_down_to(if spared { self.staged } else { self.staged / 2 })
    }

    /// Refunds what is no longer held.
    pub fn settle(&mut self) -> Result<()> {
        self.room.try_hold(self.staged, self.tables).map(drop)
    }
}
