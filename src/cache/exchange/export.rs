//! Writing a partition to a stream.
//!
//! An export is an ordinary reader. It loads one segment at a time through a cursor (`outgoing`), holds no
//! lock, and writes the chunks as they are. A stream has no way to mark rows as deleted, so the
//! format first rewrites any segment that has some.

use super::frames::{
    FrameStream, MAGIC, REPEATED, SHARED, STREAM_VERSION, SegmentHeader, StreamHeader,
    check_metadata_len,
};
use super::outgoing::OutgoingSegments;
use crate::account::Account;
use crate::cache::{Dataset, Partition, PartitionSnapshot, PinnedSegment, Segment, SegmentCursor};
use crate::error::{Error, ErrorKind, Result};
use crate::pool::{Chunk, Pin};
use std::collections::HashMap;
use std::io::Write;
use std::sync::{Arc, Weak};

impl Partition {
    /// Writes the partition as it is encoded, for [`Dataset::import`](crate::Dataset::import) in
    /// any process. Flushes `out`, and returns the number of bytes written.
    ///
    /// Loads one segment at a time, and reads spilled ones ahead. While it waits for `out`, others can
    /// take that memory back, so a slow or stalled sink holds nobody up. A dropped or damaged partition is
    /// rebuilt, as for any read. A segment with deleted rows is encoded again without them.
    /// Headers are small writes, so give a socket a `BufWriter`.
    ///
    /// # Errors
    ///
    /// - [`ErrorKind::Bound`] if the dataset is bound to its executor. Nothing is written then.
    /// - [`ErrorKind::Io`] if `out` fails, or [`ErrorKind::DiskFull`] if it has no space.
    /// - [`ErrorKind::TooLarge`] if the format's description, or one segment's metadata, is over
    ///   16 MiB.
    /// - [`ErrorKind::Corrupt`] if a rebuild half way cuts the segments at other rows. A second
    ///   export then succeeds.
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
            version: STREAM_VERSION,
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

/// Writes one segment, or a copy of it if a stream cannot hold it as it is. `segments` must have no
/// pin on another, and is left with none.
fn write_segment(
    frames: &mut FrameStream<impl Write>,
    dataset: &Dataset,
    segment: &Segment,
    segments: &mut OutgoingSegments,
    sent: &mut SentChunks,
) -> Result<()> {
    let copy_for_export = |pins: &[Pin], quiet: &Account| {
        dataset.0.index.format.copy_for_export(dataset, segment, pins, quiet)
    };
    let Some(draft) = segments.with_pins(segment, copy_for_export)? else {
        return write_frames(frames, segment, segments, sent);
    };
    segments.unpin();
    draft
        .into_entries()?
        .iter()
        .try_for_each(|copy| write_frames(frames, &copy.segment, segments, sent))
}

fn write_frames(
    frames: &mut FrameStream<impl Write>,
    segment: &Segment,
    segments: &mut OutgoingSegments,
    sent: &mut SentChunks,
) -> Result<()> {
    let chunks = &segment.chunks;
    frames.write(bytemuck::bytes_of(&SegmentHeader {
        rows: segment.rows as u64,
        chunks: check_metadata_len(chunks.len(), size_of::<u64>(), "chunk lengths")?,
        notes_len: check_metadata_len(segment.notes().len(), 1, "notes")?,
    }))?;
    let mut lengths: Vec<u64> = (0..chunks.len()).map(|index| chunks[index].len() as u64).collect();
    let shared = lengths[segment.chunks.own.len()..].iter_mut().zip(&segment.chunks.shared);
    for (length, chunk) in shared {
        let next_number = sent.len() as u64;
        let &mut (number, _) =
            sent.entry(Arc::as_ptr(chunk)).or_insert((next_number, Arc::downgrade(chunk)));
        let is_repeated = number < next_number;
        *length = SHARED | if is_repeated { REPEATED | number } else { *length };
    }
    frames.write(bytemuck::cast_slice(&lengths))?;
    frames.write(segment.notes())?;
    for index in (0..chunks.len()).filter(|&index| lengths[index] & REPEATED == 0) {
        let copy = |range, out: &mut _| segments.copy(segment, index, range, out);
        frames.write_in_slices(chunks[index].len(), copy)?;
    }
    segments.unpin();
    Ok(())
}
