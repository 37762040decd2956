//! Writing a partition to a stream.
//!
//! An export is an ordinary reader. It loads one segment at a time through a cursor (`outgoing`), holds no
//! lock, and writes the chunks as they are. A stream has no way to mark rows as deleted, so the
//! format first rewrites any segment that has some.

use super::frames::{
    FrameStream, MAGIC, REPEATED, SHARED, SegmentHeader, StreamHeader, check_metadata_len,
};
use super::outgoing::OutgoingSegments;
use super::stream_form::{Piece, StreamForm};
use crate::account::Account;
use crate::cache::{Dataset, Partition, PartitionSnapshot, PinnedSegment, Segment, SegmentCursor};
use crate::error::{Error, ErrorKind, Result};
use crate::pool::{Chunk, Pin};
use std::collections::HashMap;
use std::io::Write;
use std::ops::Range;
use std::sync::{Arc, Weak};

impl Partition {
    /// Writes the partition as it is encoded, for [`Dataset::import`](crate::Dataset::import) in
    /// any process. Flushes `out`, and returns the number of bytes written.
    ///
    /// Loads one segment at a time, and reads spilled ones ahead. While it waits for `out`, others can
    /// take that memory back, so a slow or stalled sink holds nobody up. A dropped or damaged partition is
    /// rebuilt, as for any read, and can spill but not be dropped until the export ends.
    /// A segment with deleted rows is encoded again without them.
    /// Headers are small writes, so give a socket a `BufWriter`.
    ///
    /// # Errors
    ///
    /// - [`ErrorKind::Bound`] if the dataset is bound to its executor. Nothing is written then.
    /// - [`ErrorKind::Io`] if `out` fails, or [`ErrorKind::DiskFull`] if it has no space.
    /// - [`ErrorKind::TooLarge`] if the format's description, or one segment's metadata, is over
    ///   16 MiB.
    /// - [`ErrorKind::Corrupt`] if damage is found half way, and the rebuild cuts the segments at
    ///   other rows. A second export then succeeds.
    /// - Those of any read: of [`Chunk::pin`], and of the dataset's rebuild function.
    ///
    /// An export that fails before its last byte leaves a stream that no import accepts.
    pub fn export(&self, out: impl Write) -> Result<u64> {
        let dataset = self.dataset();
        if dataset.is_bound() {
            let message = format!("{self} is bound to its executor. Run its tasks there.");
            return Err(Error::new(ErrorKind::Bound, message));
        }
        let account = dataset.account();
        let description = dataset.0.index.format.description();
        // Compaction can swap in a tree with deleted rows at any time, and rewriting a segment
        // needs the tree that it was read from, so one snapshot serves throughout. A dataset that
        // can rebuild has no deletes, and must stay free to replace its tree.
        let tree = self.tree_if_present(account.terms())?.filter(|_| !dataset.0.can_rebuild);
        let snapshot = tree.map(|tree| PartitionSnapshot { partition: self.clone(), tree });
        let cursor = match &snapshot {
            Some(snapshot) => {
                // Rewriting a segment needs memory, so none is spent on reading ahead of one.
                let has_no_deletes = snapshot.tree.totals().deleted_rows == 0;
                SegmentCursor::over_snapshot(snapshot, 0..self.rows(), (), account)?
                    .reading_ahead(has_no_deletes)
            }
            None => SegmentCursor::new(account, vec![self.clone()], (), account)?,
        };
        let mut frames = FrameStream::new(out);
        frames.write(bytemuck::bytes_of(&StreamHeader {
            magic: MAGIC,
            version: dataset.0.index.format.stream_version(),
            description_len: check_metadata_len(description.len(), 1, "description")?,
            rows: self.rows(),
        }))?;
        frames.write(description.as_bytes())?;
        let mut sent = SentChunks::new();
        let mut segments = OutgoingSegments::new(cursor, account);
        while let Some(PinnedSegment { entry, start, rows, .. }) = segments.next_segment()? {
            // Only whole segments can be sent, and part of this one has gone already.
            if rows.len() < entry.rows() {
                let message = format!(
                    "{self} was found damaged, and its rebuild has other segments than those \
                     already written. Export it again."
                );
                return Err(Error::new(ErrorKind::Corrupt, message));
            }
            let Some(snapshot) = snapshot.as_ref().filter(|_| entry.deleted.is_some()) else {
                write_segment(&mut frames, dataset, &entry.segment, &mut segments, &mut sent)?;
                continue;
            };
            segments.unpin();
            let positions = start..start + rows.len() as u64;
            for new in dataset.0.index.format.rewrite(snapshot, positions)?.into_entries()? {
                write_segment(&mut frames, dataset, &new.segment, &mut segments, &mut sent)?;
            }
        }
        frames.flush().map(|()| frames.position)
    }
}

/// The number of each shared chunk that has been sent, by its address. The `Weak` keeps that
/// address from being reused for another chunk, without keeping the chunk's memory.
type SentChunks = HashMap<*const Chunk, (u64, Weak<Chunk>)>;

/// Writes one segment. `segments` must have no pin on another, and is left with none.
fn write_segment(
    frames: &mut FrameStream<impl Write>,
    dataset: &Dataset,
    segment: &Segment,
    segments: &mut OutgoingSegments,
    sent: &mut SentChunks,
) -> Result<()> {
    let stream_form =
        |pins: &[Pin], quiet: &Account| dataset.0.index.format.stream_form(segment, pins, quiet);
    let form = segments.with_pins(segment, stream_form)?;
    let StreamForm { notes, own, shared, .. } =
        &form.unwrap_or_else(|| StreamForm::as_stored(segment));
    let notes = notes.as_deref().unwrap_or(segment.notes());
    frames.write(bytemuck::bytes_of(&SegmentHeader {
        rows: segment.rows as u64,
        chunks: check_metadata_len(own.len() + shared.len(), size_of::<u64>(), "chunk lengths")?,
        notes_len: check_metadata_len(notes.len(), 1, "notes")?,
    }))?;
    let mut lengths = Vec::from_iter(own.iter().map(|pieces| Piece::total_len(pieces) as u64));
    for &index in shared {
        let chunk = &segment.chunks.shared[index - segment.chunks.own.len()];
        let next_number = sent.len() as u64;
        let &mut (number, _) =
            sent.entry(Arc::as_ptr(chunk)).or_insert((next_number, Arc::downgrade(chunk)));
        let is_repeated = number < next_number;
        lengths.push(SHARED | if is_repeated { REPEATED | number } else { chunk.len() as u64 });
    }
    frames.write(bytemuck::cast_slice(&lengths))?;
    frames.write(notes)?;

    let mut write_chunk = |pieces: &[Piece]| {
        let copy = |range, out: &mut _| copy_pieces(segments, segment, pieces, range, out);
        frames.write_in_slices(Piece::total_len(pieces), copy)
    };
    own.iter().try_for_each(|pieces| write_chunk(pieces))?;
    for (&index, length) in shared.iter().zip(&lengths[own.len()..]) {
        if length & REPEATED == 0 {
            write_chunk(&[Piece::whole(segment, index)])?;
        }
    }
    segments.unpin();
    Ok(())
}

/// Appends to `out` the `wanted` range of the chunk that `pieces` make.
fn copy_pieces(
    segments: &mut OutgoingSegments,
    segment: &Segment,
    pieces: &[Piece],
    wanted: Range<usize>,
    out: &mut Vec<u8>,
) -> Result<()> {
    let mut piece_start = 0;
    for piece in pieces {
        let from = wanted.start.saturating_sub(piece_start);
        let to = wanted.end.saturating_sub(piece_start).min(piece.len());
        piece_start += piece.len();
        match piece {
            _ if from >= to => {}
            Piece::Stored { chunk, range } => {
                segments.copy(segment, *chunk, range.start + from..range.start + to, out)?;
            }
            Piece::Literal(bytes) => out.extend_from_slice(&bytes[from..to]),
            Piece::Zeros(_) => out.resize(out.len() + to - from, 0),
        }
    }
    Ok(())
}
