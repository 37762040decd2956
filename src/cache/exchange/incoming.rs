//! The chunk that an import is receiving, in a form that can be taken back at any time.
//!
//! The source may stall for any time. So a chunk is read a slice at a time, and meanwhile its builder
//! lies [paused](crate::pool::Stepper). Whoever needs that memory seals what has come so far as a
//! *piece*, which can spill. Once all has come, the pieces are joined. With no such company there is
//! one piece, which is the chunk.
//!
//! Where a piece could not spill, the builder is not offered. Sealing it would free nothing for long,
//! and joining would then need the chunk's size a second time.

use crate::account::Account;
use crate::error::Result;
use crate::pool::{Chunk, ChunkBuilder, Loss, Pausable, Reporting, Stepper};

/// Joining needs room for the chunk and one piece. So a chunk that takes over this share of the
/// limit comes in pieces from the start, each of [`PIECE_SHARE`] of it, unless those could not spill.
const WHOLE_CHUNK_SHARE: usize = 8;
const PIECE_SHARE: usize = 64;

pub(super) struct IncomingChunks(Stepper<IncomingState>);

struct IncomingState {
    /// The draft's account, asking quietly.
    account: Account,
    pieces: Vec<Chunk>,
    /// The bytes after the pieces.
    open: Option<ChunkBuilder>,
    /// Whether the rest of the chunk could spill when `open` was started.
    can_spill: bool,
}

impl IncomingChunks {
    pub fn new(account: &Account) -> Self {
        let quiet = account.reporting(Reporting::Never);
        let state =
            IncomingState { account: quiet, pieces: Vec::new(), open: None, can_spill: false };
        Self(account.stepper(state, account))
    }

    /// Appends the slice that starts at `start` of a chunk of `chunk_len` bytes.
    pub fn append(&mut self, slice: &[u8], start: usize, chunk_len: usize) -> Result<()> {
        if self.0.while_paused(|state| state.append_in_place(slice)) {
            return Ok(());
        }
        self.0.step_blocking(|state, _| {
            state.seal_open();
            let limit = state.account.limit();
            state.can_spill = state.account.can_spill(chunk_len - start);
            let is_whole = chunk_len <= limit / WHOLE_CHUNK_SHARE || !state.can_spill;
            let most = if is_whole { chunk_len } else { slice.len().max(limit / PIECE_SHARE) };
            let builder = state.account.chunk_builder(most.min(chunk_len - start))?;
            state.open.insert(builder).extend_from_slice(slice)
        })
    }

    /// Seals all that was appended as one chunk, and is then ready for the next. Chunks of one `lane`
    /// are put side by side when they spill together, so that a scan of one column reads long runs.
    pub fn seal(&mut self, lane: u32) -> Result<Chunk> {
        let whole = self.0.while_paused(|state| {
            let builder = state.open.take_if(|_| state.pieces.is_empty())?;
            Some(builder.seal_in_lane(lane))
        });
        whole.map_or_else(|| self.0.step_blocking(|state, _| state.join_pieces(lane)), Ok)
    }
}

impl IncomingState {
    /// Returns `false` if there is no room without a step.
    fn append_in_place(&mut self, slice: &[u8]) -> bool {
        self.open.as_mut().is_some_and(|open| {
            slice.len() <= open.capacity() - open.len() && open.extend_from_slice(slice).is_ok()
        })
    }

    fn seal_open(&mut self) {
        self.pieces.extend(self.open.take().map(ChunkBuilder::seal));
    }

    fn join_pieces(&mut self, lane: u32) -> Result<Chunk> {
        self.seal_open();
        if self.pieces.len() == 1 {
            return Ok(self.pieces.remove(0));
        }
        let mut builder = self.account.chunk_builder(self.pieces.iter().map(Chunk::len).sum())?;
        for piece in &self.pieces {
            builder.extend_from_slice(&piece.pin_on(self.account.terms())?)?;
        }
        self.pieces.clear();
        Ok(builder.seal_in_lane(lane))
    }
}

impl Pausable for IncomingState {
    fn held_bytes(&self, loss: Loss) -> usize {
        let open = self.open.as_ref().filter(|_| loss == Loss::Time && self.can_spill);
        open.map_or(0, |open| self.account.cost_of_chunk(open.capacity()))
    }

    fn give_back(&mut self, _: Loss) {
        if self.can_spill {
            self.seal_open();
        }
    }

    fn discard(&mut self) {
        self.open = None;
        self.pieces.clear();
    }
}
