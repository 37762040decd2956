//! A spill file with every fault that a disk can have.

use crate::{SPILL_BLOCK, SpillFile};
use fastrand::Rng;
use std::collections::BTreeMap;
use std::io::{self, ErrorKind, IoSlice, IoSliceMut};
use std::sync::{Arc, Mutex, MutexGuard};
use std::time::Duration;

/// What a panic that the simulation has planned carries.
pub struct Planned;

/// Panics without a message.
pub fn planned_panic() -> ! {
    std::panic::resume_unwind(Box::new(Planned))
}

#[derive(Clone, Copy, PartialEq)]
pub enum Fault {
    Short,
    Interrupted,
    Slow,
    Failed,
    Full,
    Panic,
    FlippedBit,
    /// A write is dropped, so that the extent stays stale; or a read ends early for good.
    Lost,
    Misplaced,
}

impl Fault {
    /// Those that leave wrong bytes behind are last.
    pub const ALL: [Self; 9] = {
        use Fault::*;
        [Short, Interrupted, Slow, Failed, Full, Panic, FlippedBit, Lost, Misplaced]
    };
    pub const HARMLESS: usize = 6;
}

#[derive(Clone)]
pub struct Disk(Arc<Mutex<State>>);

pub struct State {
    rng: Rng,
    /// By number, those that have been written and not discarded.
    pub blocks: BTreeMap<u64, Vec<u8>>,
    /// A fault, and one in how many requests has it.
    pub weather: Option<(Fault, u32)>,
    /// What has happened, until the simulation clears it.
    pub fired: Vec<Fault>,
    pub is_damaged: bool,
    /// Follows from every request.
    pub trace: u64,
}

impl Disk {
    pub fn new(rng: Rng) -> Self {
        let (blocks, weather, fired, is_damaged, trace) = Default::default();
        Self(Arc::new(Mutex::new(State { rng, blocks, weather, fired, is_damaged, trace })))
    }

    pub fn state(&self) -> MutexGuard<'_, State> {
        self.0.lock().unwrap()
    }

    /// Draws a request's fault. Gives it, with the first block and the count of blocks to move.
    fn begin(&self, offset: u64, len: usize) -> io::Result<(Option<Fault>, u64, usize)> {
        assert!(offset.is_multiple_of(SPILL_BLOCK as u64) && len.is_multiple_of(SPILL_BLOCK));
        let (mut state, first, count) =
            (self.state(), offset / SPILL_BLOCK as u64, len / SPILL_BLOCK);
        state.trace = state.trace.rotate_left(7) ^ offset ^ (len as u64) << 32;
        let fault = state.weather.filter(|&(_, odds)| state.rng.u32(..odds) == 0).map(|it| it.0);
        state.fired.extend(fault);
        state.is_damaged |= fault.is_some_and(|it| Fault::ALL[Fault::HARMLESS..].contains(&it));
        let (some, elsewhere) = (state.rng.usize(1..=count), state.rng.u64(..=first + 9));
        drop(state);
        match fault {
            Some(Fault::Short) => return Ok((fault, first, some)),
            Some(Fault::Misplaced) => return Ok((fault, elsewhere, count)),
            Some(Fault::Interrupted) => return Err(ErrorKind::Interrupted.into()),
            Some(Fault::Failed) => return Err(io::Error::other("bad sector")),
            Some(Fault::Panic) => planned_panic(),
            Some(Fault::Slow) => _ = crate::machine::pass(Duration::from_secs(3)),
            _ => {}
        }
        Ok((fault, first, count))
    }
}

impl State {
    fn spoil(&mut self, fault: Option<Fault>, block: &mut [u8]) {
        if fault == Some(Fault::FlippedBit) && self.rng.u8(..8) == 0 {
            block[self.rng.usize(..SPILL_BLOCK)] ^= 1 << self.rng.u8(..8);
        }
    }
}

impl SpillFile for Disk {
    fn write_at(&self, buffers: &[IoSlice<'_>], offset: u64) -> io::Result<usize> {
        let (fault, first, count) = self.begin(offset, buffers.iter().map(|it| it.len()).sum())?;
        if fault == Some(Fault::Full) {
            return Err(ErrorKind::StorageFull.into());
        }
        let (mut state, blocks) =
            (self.state(), buffers.iter().flat_map(|it| it.chunks(SPILL_BLOCK)));
        for (number, block) in
            (first..).zip(blocks.take(count)).filter(|_| fault != Some(Fault::Lost))
        {
            let mut block = block.to_vec();
            state.spoil(fault, &mut block);
            state.blocks.insert(number, block);
        }
        Ok(count * SPILL_BLOCK)
    }

    fn read_at(&self, buffers: &mut [IoSliceMut<'_>], offset: u64) -> io::Result<usize> {
        let (fault, first, count) = self.begin(offset, buffers.iter().map(|it| it.len()).sum())?;
        let count = if fault == Some(Fault::Lost) { 0 } else { count };
        let (mut state, blocks) =
            (self.state(), buffers.iter_mut().flat_map(|it| it.chunks_mut(SPILL_BLOCK)));
        for (number, block) in (first..).zip(blocks.take(count)) {
            block.copy_from_slice(state.blocks.get(&number).map_or(&[0; SPILL_BLOCK], |it| it));
            state.spoil(fault, block);
        }
        Ok(count * SPILL_BLOCK)
    }

    fn discard(&self, offset: u64, len: u64) -> io::Result<()> {
        let numbers = offset / SPILL_BLOCK as u64..(offset + len) / SPILL_BLOCK as u64;
        self.state().blocks.extract_if(numbers, |_, _| true).for_each(drop);
        Ok(())
    }
}
