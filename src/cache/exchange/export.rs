//! Writing a partition to a stream.

use super::frames::{Frames, Header, MAGIC, REPEATED, SHARED, SegmentHeader, VERSION, limited};
use crate::cache::{Partition, PartitionSnapshot, PinnedSegment, Segment, SegmentCursor};
use crate::error::{Error, ErrorKind, Result};
use crate::pool::{Chunk, Pin};
use crate::sync::blocking;
use std::collections::HashMap;
use std::io::Write;
use std::sync::{Arc, Weak};

impl Partition {
    /// Writes the partition as it is encoded, for [`Dataset::import`](crate::Dataset::import) in
    /// any process. Flushes `out`, and returns the number of bytes written.
    ///
    /// Pins one segment at a time, and reads spilled ones ahead. A dropped or damaged partition is
    /// rebuilt, as for any read. A segment with deleted rows is encoded again without them.
    /// Headers are small writes, so give a socket a `BufWriter`.
    ///
    /// Fails with [`ErrorKind::Bound`], writing nothing, if the dataset is bound to its executor.
    /// Fails with [`ErrorKind::Corrupt`] if a rebuild half way cuts the segments elsewhere; a second
    /// export then succeeds. After any failure, what was written is a stream that no import accepts.
    pub fn export(&self, out: impl Write) -> Result<u64> {
        let dataset = self.dataset();
        if dataset.is_bound() {
            let message = format!("{self} is bound to its executor. Run its tasks there.");
            return Err(Error::new(ErrorKind::Bound, message));
        }
        let (account, description) = (dataset.account(), dataset.0.format.description());
        // Compaction can give a version deleted rows at any time, so one body must serve throughout.
        let tree = self.tree_if_present().filter(|_| !dataset.0.can_rebuild);
        let held = tree.map(|tree| PartitionSnapshot { partition: self.clone(), tree });
        let mut cursor = match &held {
            Some(held) => {
                SegmentCursor::over_snapshot(held, 0..self.rows(), (), self.dataset().account())?
                    .reading_ahead(held.tree.totals().deleted_rows == 0)
            }
            None => SegmentCursor::new(account, vec![self.clone()], (), account)?,
        };
        let mut frames = Frames::new(out);
        frames.write(bytemuck::bytes_of(&Header {
            magic: MAGIC,
            version: VERSION,
            description_len: limited(description.len(), 1, "description")?,
            rows: self.rows(),
        }))?;
        frames.write(description.as_bytes())?;
        let mut sent = Sent::new();
        while let Some(pinned) = blocking(|wait| cursor.next(wait)) {
            let PinnedSegment { entry, start, pins, rows } = pinned?;
            if rows.len() < entry.rows() {
                let message = format!(
                    "{self} was found damaged, and its rebuild has other segments than those \
                     already written. Export it again."
                );
                return Err(Error::new(ErrorKind::Corrupt, message));
            }
            let Some(held) = held.as_ref().filter(|_| entry.deleted.is_some()) else {
                write_segment(&mut frames, &entry.segment, &pins, &mut sent)?;
                continue;
            };
            drop(pins);
            for new in
                dataset.0.format.rewrite(held, start..start + rows.len() as u64)?.into_entries()?
            {
                let chunks = &new.segment.chunks;
                let pins: Vec<_> =
                    (0..chunks.len()).map(|at| chunks[at].pin()).collect::<Result<_>>()?;
                write_segment(&mut frames, &new.segment, &pins, &mut sent)?;
            }
        }
        frames.flush().map(|()| frames.position)
    }
}

/// Each shared chunk's place in the stream, by an address that the entry keeps in use.
type Sent = HashMap<*const Chunk, (u64, Weak<Chunk>)>;

fn write_segment(
    frames: &mut Frames<impl Write>,
    segment: &Segment,
    pins: &[Pin],
    sent: &mut Sent,
) -> Result<()> {
    frames.write(bytemuck::bytes_of(&SegmentHeader {
        rows: segment.rows as u64,
        chunks: limited(pins.len(), size_of::<u64>(), "chunk lengths")?,
        notes_len: limited(segment.notes().len(), 1, "notes")?,
    }))?;
    let mut lengths: Vec<u64> = pins.iter().map(|pin| pin.len() as u64).collect();
    let shared = lengths[segment.chunks.own.len()..].iter_mut().zip(&segment.chunks.shared);
    for (length, chunk) in shared {
        let next = sent.len() as u64;
        let place = sent.entry(Arc::as_ptr(chunk)).or_insert((next, Arc::downgrade(chunk))).0;
        *length = SHARED | if place < next { REPEATED | place } else { *length };
    }
    frames.write(bytemuck::cast_slice(&lengths))?;
    frames.write(segment.notes())?;
    let mut new = pins.iter().zip(lengths).filter(|(_, length)| length & REPEATED == 0);
    new.try_for_each(|(pin, _)| frames.write(pin))
}
