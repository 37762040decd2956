//! The segment that a writer of records is filling, in a form that can be taken back at any time.
//!
//! Records are copied into an *open chunk*, whose pages cannot spill. If others need that memory,
//! the chunk is sealed as it is, which needs no room, and becomes a *piece* that can spill. The
//! writer goes on in a new open chunk, and joins the pieces when they make a segment. So segments are
//! cut at the same records however many writers there are.
//!
//! ```text
//! the draft's segments | pieces | the open chunk | the writer's push buffer
//! ```
//!
//! A lone writer has no pieces: its open chunk becomes the segment, with no further copy. Every piece
//! has the layout of a segment, so if even a writer that runs alone has no room to join them, each
//! becomes one.

use super::format::CHUNK_ALIGN;
use super::lists::OFFSET_BYTES;
use crate::account::Account;
use crate::cache::PartitionDraft;
use crate::error::Result;
use crate::pool::{Attempt, Chunk, ChunkBuilder, Loss, Pausable, Reporting, Sizing};

/// The largest chunk that a writer aims for. Only a single record that is larger exceeds it.
const MAX_CHUNK_BYTES: usize = 1 << 20;

/// With more pieces than this, some are joined, since each keeps a record in memory.
const MAX_PIECES: usize = 6;

/// How records lie in a chunk; see `pods` and `lists`.
#[derive(Clone, Copy)]
pub(super) enum ChunkLayout {
    Pods { record_bytes: usize },
    Lists { header_bytes: usize, item_bytes: usize },
}

impl ChunkLayout {
    /// The most that a chunk takes beyond the [length](Records::len) of its records.
    fn max_padding(self) -> usize {
        match self {
            Self::Pods { .. } => 0,
            Self::Lists { .. } => CHUNK_ALIGN + OFFSET_BYTES,
        }
    }
}

/// Whole records, on their way into a chunk.
#[derive(Clone, Copy, Default)]
pub(super) struct Records<'a> {
    /// The pods, or the items of the lists, end to end.
    pub items: &'a [u8],
    /// For each list, its header and then its number of items as a `u32`. It comes in two parts, so
    /// that a caller need not put a single header and its number together.
    pub index: [&'a [u8]; 2],
}

impl Records<'_> {
    pub fn len(&self) -> usize {
        self.items.len() + self.index_len()
    }

    fn index_len(&self) -> usize {
        self.index[0].len() + self.index[1].len()
    }
}

/// Some records in a sealed chunk, which could be a segment by itself.
pub(super) struct Piece {
    pub chunk: Chunk,
    pub rows: usize,
    /// The length of its [items](Records::items).
    items_len: usize,
}

struct OpenChunk {
    /// The items so far. This builder becomes the chunk, and always has room for the index too.
    items: ChunkBuilder,
    /// For lists, the [index](Records::index), until sealing moves it behind the items.
    index: Option<ChunkBuilder>,
}

impl OpenChunk {
    fn len(&self) -> usize {
        self.items.len() + self.index.as_ref().map_or(0, |index| index.len())
    }

    /// Needs no memory, so it cannot fail.
    fn seal(self, layout: ChunkLayout) -> Piece {
        let Self { items: mut chunk, index } = self;
        let items_len = chunk.len();
        let rows = match layout {
            ChunkLayout::Pods { record_bytes } => items_len / record_bytes,
            ChunkLayout::Lists { header_bytes, .. } => {
                let index = index.expect("lists have one");
                let entries = index.chunks_exact(header_bytes + OFFSET_BYTES);
                let rows = entries.len();
                let parts = ListParts::of(items_len, rows, header_bytes);
                chunk.resize(parts.len).expect("it has room for the index");
                let (headers, offsets) = chunk.split_at_mut(parts.offsets_start);
                let offsets: &mut [u32] = bytemuck::cast_slice_mut(offsets);
                let mut end = 0;
                for (row, entry) in entries.enumerate() {
                    let (header, item_count) = entry.split_at(header_bytes);
                    let header_start = parts.headers_start + row * header_bytes;
                    headers[header_start..][..header_bytes].copy_from_slice(header);
                    end += bytemuck::pod_read_unaligned::<u32>(item_count);
                    offsets[row] = end;
                }
                rows
            }
        };
        Piece { chunk: chunk.seal(), rows, items_len }
    }
}

/// Where the parts of a chunk of lists lie, in bytes.
struct ListParts {
    headers_start: usize,
    offsets_start: usize,
    len: usize,
}

impl ListParts {
    fn of(items_len: usize, rows: usize, header_bytes: usize) -> Self {
        let headers_start = items_len.next_multiple_of(CHUNK_ALIGN);
        let offsets_start = (headers_start + rows * header_bytes).next_multiple_of(OFFSET_BYTES);
        Self { headers_start, offsets_start, len: offsets_start + rows * OFFSET_BYTES }
    }
}

/// All that a writer of records holds between its steps, apart from the segments that it has written.
pub(super) struct OpenSegment {
    layout: ChunkLayout,
    /// The draft's account, asking quietly.
    account: Account,
    /// The most that a segment's records take, unless it has only one. For pods it is a whole number
    /// of them.
    full_len: usize,
    /// What the records in the pieces and the open chunk take.
    len: usize,
    pieces: Vec<Piece>,
    open: Option<OpenChunk>,
    /// The length of the last open chunk's index, as a guess at the next one's.
    last_index_len: usize,
}

impl OpenSegment {
    pub fn new(draft: &PartitionDraft, layout: ChunkLayout) -> Self {
        let account = draft.account().reporting(Reporting::Never);
        let chunk_bytes = whole_pages(Sizing(account.limit()).segment(1, MAX_CHUNK_BYTES));
        let full_len = match layout {
            ChunkLayout::Pods { record_bytes } => {
                (chunk_bytes / record_bytes).max(1) * record_bytes
            }
            ChunkLayout::Lists { .. } => chunk_bytes - layout.max_padding(),
        };
        let pieces = Vec::new();
        Self { layout, account, full_len, len: 0, pieces, open: None, last_index_len: 0 }
    }

    fn room_in_segment(&self) -> usize {
        self.full_len.saturating_sub(self.len)
    }

    /// Appends all of `inputs` if they neither end the segment nor make the open chunk grow, and
    /// otherwise none. Returns the *room* that is then left: further records must take less than that.
    pub fn append_in_place(&mut self, inputs: &[Records]) -> Option<usize> {
        let open = self.open.as_ref()?;
        let room_in_chunk = open.items.capacity() - open.len() - self.layout.max_padding();
        let room = room_in_chunk.min(self.room_in_segment());
        let len: usize = inputs.iter().map(Records::len).sum();
        let index_len: usize = inputs.iter().map(Records::index_len).sum();
        let index_room = open.index.as_ref().map_or(0, |index| index.capacity() - index.len());
        if len >= room || index_len > index_room {
            return None;
        }
        inputs.iter().for_each(|&records| self.append(records));
        Some(room - len)
    }

    /// Takes what the segment has room for off the front of `input`. If that fills the segment, or
    /// nothing fits, or there is no input, it ends the segment and returns it. After a refusal no
    /// record is lost, and it can be run again.
    ///
    /// Lists are never split, so they must be a single one, or have been within the room.
    pub fn step(
        &mut self,
        draft: &PartitionDraft,
        input: &mut Records,
        attempt: Attempt,
    ) -> Result<Vec<Piece>> {
        let room = self.room_in_segment();
        let (fitting, rest) = match self.layout {
            ChunkLayout::Pods { .. } => {
                let (front, back) = input.items.split_at(input.items.len().min(room));
                (Records { items: front, ..*input }, Records { items: back, ..*input })
            }
            _ if input.len() <= room || self.len == 0 => (*input, Records::default()),
            _ => (Records::default(), *input),
        };
        if fitting.len() == 0 {
            return self.end(attempt);
        }

        // All the store's writers share the memory for open chunks, so that they leave the cache room.
        let share = whole_pages(draft.segment_bytes(usize::MAX));
        let added = fitting.len() + self.layout.max_padding();
        let may_stay_open =
            |open: &OpenChunk| open.len() + added <= share.max(open.items.capacity());
        if attempt != Attempt::InCompany || !self.open.as_ref().is_some_and(may_stay_open) {
            self.seal_open_chunk();
            if self.pieces.len() > MAX_PIECES && !self.try_join(self.first_to_join(), attempt)? {
                return Ok(self.take_pieces());
            }
            // The first chunk starts small and grows, since the partition may stay small.
            let starts_small = attempt == Attempt::Last || (draft.is_empty() && self.len == 0);
            let wanted = if starts_small { 0 } else { share.min(room + self.layout.max_padding()) };
            self.open_chunk(wanted.max(added))?;
        }
        let open = self.open.as_mut().expect("it has been opened");
        open.items.reserve(open.len() - open.items.len() + added)?;
        if let Some(index) = &mut open.index {
            index.reserve(fitting.index_len())?;
        }
        self.append(fitting);
        *input = rest;
        if self.room_in_segment() == 0 { self.end(attempt) } else { Ok(Vec::new()) }
    }

    fn open_chunk(&mut self, capacity: usize) -> Result<()> {
        let items = self.account.chunk_builder(capacity)?;
        let index = match self.layout {
            ChunkLayout::Pods { .. } => None,
            _ => Some(self.account.chunk_builder(self.last_index_len.min(capacity))?),
        };
        self.open = Some(OpenChunk { items, index });
        Ok(())
    }

    /// The open chunk must have room.
    fn append(&mut self, records: Records) {
        let OpenChunk { items, index } = self.open.as_mut().expect("it has been opened");
        items.extend_from_slice(records.items).expect("it has room");
        if let Some(index) = index {
            for part in records.index {
                index.extend_from_slice(part).expect("it has room");
            }
        }
        self.len += records.len();
    }

    fn seal_open_chunk(&mut self) {
        // A refusal may have left it with no record.
        let Some(open) = self.open.take().filter(|open| open.len() > 0) else { return };
        self.last_index_len = open.len() - open.items.len();
        self.pieces.push(open.seal(self.layout));
    }

    fn end(&mut self, attempt: Attempt) -> Result<Vec<Piece>> {
        self.seal_open_chunk();
        if self.pieces.len() > 1 {
            self.try_join(0, attempt)?;
        }
        Ok(self.take_pieces())
    }

    fn take_pieces(&mut self) -> Vec<Piece> {
        self.len = 0;
        std::mem::take(&mut self.pieces)
    }

    /// Which of too many pieces to join: the last two, and each before them that is no larger than
    /// those after it together. So a record is copied only a few times.
    fn first_to_join(&self) -> usize {
        let mut first = self.pieces.len() - 2;
        let mut len: usize = self.pieces[first..].iter().map(|piece| piece.chunk.len()).sum();
        while first > 0 && self.pieces[first - 1].chunk.len() <= len {
            first -= 1;
            len += self.pieces[first].chunk.len();
        }
        first
    }

    /// Joins the pieces from `first` on. Returns `false` if the last attempt has no room for that.
    fn try_join(&mut self, first: usize, attempt: Attempt) -> Result<bool> {
        match self.joined(&self.pieces[first..]) {
            Ok(joined) => {
                self.pieces.truncate(first);
                self.pieces.push(joined);
                Ok(true)
            }
            Err(error) if attempt == Attempt::Last && error.kind().is_exhaustion() => Ok(false),
            Err(error) => Err(error),
        }
    }

    /// Copies `pieces` into one, with one of them pinned at a time.
    fn joined(&self, pieces: &[Piece]) -> Result<Piece> {
        let rows = pieces.iter().map(|piece| piece.rows).sum();
        let items_len = pieces.iter().map(|piece| piece.items_len).sum();
        let pin = |piece: &Piece| piece.chunk.pin_on(self.account.terms());
        let ChunkLayout::Lists { header_bytes, item_bytes } = self.layout else {
            let mut chunk = self.account.chunk_builder(items_len)?;
            pieces.iter().try_for_each(|piece| chunk.extend_from_slice(&pin(piece)?))?;
            return Ok(Piece { chunk: chunk.seal(), rows, items_len });
        };

        let to = ListParts::of(items_len, rows, header_bytes);
        let mut chunk = self.account.chunk_builder(to.len)?;
        chunk.resize(to.len)?;
        let mut rows_before = 0;
        let mut items_len_before = 0;
        for piece in pieces {
            let source = pin(piece)?;
            let from = ListParts::of(piece.items_len, piece.rows, header_bytes);
            let items = &source[..piece.items_len];
            chunk[items_len_before..][..items.len()].copy_from_slice(items);
            let headers = &source[from.headers_start..][..piece.rows * header_bytes];
            let headers_start = to.headers_start + rows_before * header_bytes;
            chunk[headers_start..][..headers.len()].copy_from_slice(headers);

            let old_ends: &[u32] = bytemuck::cast_slice(&source[from.offsets_start..]);
            let new_ends: &mut [u32] = bytemuck::cast_slice_mut(&mut chunk[to.offsets_start..]);
            let items_before = (items_len_before / item_bytes) as u32;
            for (new_end, old_end) in new_ends[rows_before..].iter_mut().zip(old_ends) {
                *new_end = items_before + old_end;
            }
            rows_before += piece.rows;
            items_len_before += piece.items_len;
        }
        Ok(Piece { chunk: chunk.seal(), rows, items_len })
    }
}

/// Rounds a size down to a power of two, so that a chunk of that size fills its pages.
fn whole_pages(bytes: usize) -> usize {
    1 << bytes.ilog2()
}

impl Pausable for OpenSegment {
    fn held_bytes(&self, loss: Loss) -> usize {
        let Some(open) = self.open.as_ref().filter(|_| loss == Loss::Time) else { return 0 };
        let builders = [Some(&open.items), open.index.as_ref()].into_iter().flatten();
        builders.map(|builder| self.account.cost_of_chunk(builder.capacity())).sum()
    }

    fn give_back(&mut self, _: Loss) {
        self.seal_open_chunk();
    }

    fn discard(&mut self) {
        self.open = None;
        self.take_pieces();
    }
}
