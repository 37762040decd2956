//! Reading a partition from a stream that may be damaged or hostile.
//!
//! 1. The header and the description are checked against the dataset's format.
//! 2. Each segment is read into new chunks. Every length is checked against a limit, and charged to
//!    the dataset's account, before memory is allocated for it.
//! 3. The format validates the segment in one step, which pins its chunks. It then joins a draft.
//!    If the stream's version has an older form of segment, the format writes the rows anew instead.
//! 4. The draft is published once it has all the rows. On any error it is dropped instead.
//!
//! No lock and no pin is held while the stream is read, and the chunk under way can be taken back
//! (`incoming`).

use super::frames::{
    FrameStream, MAGIC, NEWEST_VERSION, REPEATED, SHARED, SegmentHeader, StreamHeader,
    check_metadata_len,
};
use super::incoming::IncomingChunks;
use crate::account::{Account, Charge};
use crate::cache::{Dataset, Partition, SegmentChunks};
use crate::error::{Error, ErrorKind, Result};
use crate::pool::{Chunk, Pin};
use bytemuck::Zeroable;
use std::io::Read;
use std::sync::Arc;
use std::{fmt, iter};

/// A segment from a stream, for its format to check. It has at least one row.
pub struct ImportedSegment<'a> {
    pub rows: usize,
    pub notes: &'a [u8],
    pub chunks: &'a [Pin],
}

/// A segment that has been read from a stream, and not validated.
pub struct ReceivedSegment {
    pub rows: usize,
    chunks: SegmentChunks,
    notes: Vec<u8>,
    /// Pays for the notes, and for the lists that have an item for each chunk.
    _charge: Charge,
}

/// The segments of a stream. The caller must stop at the first error.
pub type ReceivedSegments<'a> = dyn Iterator<Item = Result<ReceivedSegment>> + 'a;

impl ReceivedSegment {
    /// Runs `work` in one step that pins the chunks. It must ask for memory through the account that it is given.
    pub(crate) fn while_pinned<R>(
        &self,
        account: &Account,
        mut work: impl FnMut(&ImportedSegment, &Account) -> Result<R>,
    ) -> Result<R> {
        account.in_one_step(|quiet| {
            let pins = (0..self.chunks.len()).map(|index| self.chunks[index].pin_on(quiet.terms()));
            let pins: Vec<_> = pins.collect::<Result<_>>()?;
            work(&ImportedSegment { rows: self.rows, notes: &self.notes, chunks: &pins }, quiet)
        })
    }
}

/// The error for a stream whose checksums match, but which no export would write.
#[cold]
pub(crate) fn invalid_stream(why: impl fmt::Display) -> Error {
    Error::new(ErrorKind::Corrupt, format!("the stream is invalid: {why}"))
}

impl Dataset {
    /// Reads one stream that [`Partition::export`] wrote, and publishes it as partition `index`, in
    /// place of any that had that index. Reads no byte past its end, so streams can follow each
    /// other.
    ///
    /// Needs memory for one segment at a time, and may spill earlier ones and block on that. While it
    /// waits for `input`, others can take that memory back, so a stalled source holds nobody up. The
    /// bytes are not trusted: every segment is validated, and on any error nothing is published and
    /// `input` is left somewhere within the stream.
    ///
    /// # Errors
    ///
    /// | Error | Cause |
    /// |---|---|
    /// | [`ErrorKind::TypeMismatch`] | The stream has another kind, tag, record size, schema or layout |
    /// | [`ErrorKind::Corrupt`] | It is damaged, cut short or no export at all |
    /// | [`ErrorKind::InvalidInput`] | It has a version that this library does not know |
    /// | [`ErrorKind::TooLarge`] | A segment is over the dataset's limit, or a header over the format's |
    /// | [`ErrorKind::Io`] | `input` fails |
    /// | [`ErrorKind::OutOfMemory`], [`ErrorKind::DiskFull`] | Neither memory nor disk has room |
    /// | [`ErrorKind::Freed`] | The dataset has been freed |
    ///
    /// # Examples
    ///
    /// ```
    /// # let here = forebay::Store::builder().build()?;
    /// # let there = forebay::Store::builder().build()?;
    /// let blob = here.blobs("sent")?.get_or_compute(0, |writer| writer.extend_from_slice(b"moved"))?;
    /// let mut stream = Vec::new();
    /// blob.export(&mut stream)?;
    /// assert_eq!(there.blobs("received")?.import(0, &stream[..])?.rows(), 5);
    /// # Ok::<(), forebay::Error>(())
    /// ```
    pub fn import(&self, index: usize, input: impl Read) -> Result<Partition> {
        let mut draft = self.draft(index)?;
        let mut frames = FrameStream::new(input);
        let header = read_header(&mut frames)?;
        self.check_description(&mut frames, header.description_len as usize)?;
        let mut rows_left = header.rows;
        let mut shared = Vec::new();
        let mut incoming = IncomingChunks::new(draft.account());
        let account = draft.account().clone();
        let mut segments = iter::from_fn(|| {
            (rows_left > 0).then(|| {
                read_segment(&mut frames, &account, &mut incoming, rows_left, &mut shared)
                    .inspect(|segment| rows_left -= segment.rows as u64)
            })
        });
        let format = &self.0.index.format;
        if format.needs_migration(header.version) {
            return format.migrate(&mut segments, draft)?.publish();
        }
        for segment in segments {
            let segment = segment?;
            let local_notes =
                segment.while_pinned(&account, |pinned, _| format.validate(pinned))?;
            draft.push_segment(segment.rows, segment.chunks, &segment.notes, &local_notes)?;
        }
        draft.publish()
    }

    /// Reads the stream's description, of `len` bytes, and fails unless it equals the dataset's.
    fn check_description(&self, frames: &mut FrameStream<impl Read>, len: usize) -> Result<()> {
        const CONTEXT_BYTES: usize = 100;
        check_metadata_len(len, 1, "description")?;
        let _charge = self.account().charge(len)?;
        let ours = self.0.index.format.description().into_bytes();
        let mut theirs = vec![0; len];
        frames.read(&mut theirs)?;
        if ours == theirs {
            return Ok(());
        }
        // A wide table has a long description, so only the part around the first difference is
        // shown.
        let agreed = ours.iter().zip(&theirs).take_while(|(a, b)| a == b).count();
        let (from, to) = (agreed.saturating_sub(CONTEXT_BYTES), agreed + CONTEXT_BYTES);
        let show = |text: &[u8]| {
            let dots = |cut| if cut { "..." } else { "" };
            let part = String::from_utf8_lossy(&text[from..to.min(text.len())]);
            let part = part.replace(char::is_control, "\u{fffd}");
            format!("{}{part}{}", dots(from > 0), dots(to < text.len()))
        };
        let message = format!("{self} holds {}, but the stream has {}", show(&ours), show(&theirs));
        Err(Error::new(ErrorKind::TypeMismatch, message))
    }
}

fn read_header(frames: &mut FrameStream<impl Read>) -> Result<StreamHeader> {
    let mut header = StreamHeader::zeroed();
    frames.read_unchecked(bytemuck::bytes_of_mut(&mut header))?;
    // The magic is checked before the checksum, so that a file of another kind is not called
    // damaged.
    if header.magic != MAGIC {
        return Err(Error::new(ErrorKind::Corrupt, "the stream is not an exported partition"));
    }
    frames.verify(bytemuck::bytes_of(&header))?;
    // All versions have the same frames.
    if !(1..=NEWEST_VERSION).contains(&header.version) {
        let message = format!(
            "the stream has format version {}, and this version of Forebay reads only 1 to {NEWEST_VERSION}",
            header.version
        );
        return Err(Error::new(ErrorKind::InvalidInput, message));
    }
    Ok(header)
}

/// Reads the next segment. `shared` holds the stream's shared chunks so far, by number.
fn read_segment(
    frames: &mut FrameStream<impl Read>,
    account: &Account,
    incoming: &mut IncomingChunks,
    rows_left: u64,
    shared: &mut Vec<Arc<Chunk>>,
) -> Result<ReceivedSegment> {
    let mut header = SegmentHeader::zeroed();
    frames.read(bytemuck::bytes_of_mut(&mut header))?;
    let rows = usize::try_from(header.rows)
        .ok()
        .filter(|_| (1..=rows_left).contains(&header.rows))
        .ok_or_else(|| {
            invalid_stream("a segment has no rows, or more than the header leaves it")
        })?;
    let count = header.chunks as usize;
    let notes_len = header.notes_len as usize;
    check_metadata_len(count, size_of::<u64>(), "chunk lengths")?;
    check_metadata_len(notes_len, 1, "notes")?;
    let charge = account.charge(count * size_of::<(u64, bool, Chunk, Pin)>() + notes_len)?;

    let mut lengths = vec![0u64; count];
    let mut notes = vec![0; notes_len];
    frames.read(bytemuck::cast_slice_mut(&mut lengths))?;
    let repeated: Vec<bool> =
        lengths.iter().map(|len| len & SHARED != 0 && len & REPEATED != 0).collect();
    // All the chunks will be pinned at once, so refuse a segment that can never fit before reading
    // any.
    let new = lengths.iter().zip(&repeated).filter(|(_, repeated)| !**repeated);
    let total = new.fold(0u64, |total, (len, _)| total.saturating_add(len & !SHARED));
    account.check_size(total.try_into().unwrap_or(usize::MAX))?;
    frames.read(&mut notes)?;

    let mut own = Vec::new();
    let mut used_shared = Vec::new();
    for ((lane, len), &repeated) in (0..).zip(lengths).zip(&repeated) {
        let is_shared = len & SHARED != 0;
        // The chunk's length, or for a repeated chunk its number.
        let value = (len & !(SHARED | REPEATED)) as usize;
        if !is_shared && used_shared.is_empty() {
            own.push(read_chunk(frames, incoming, value, lane)?);
            continue;
        }
        let chunk = match (is_shared, repeated) {
            (true, true) => shared.get(value),
            (true, false) => {
                Some(&*shared.push_mut(read_chunk(frames, incoming, value, 0)?.into()))
            }
            // A segment's own chunks must all come before its shared ones.
            (false, _) => None,
        };
        let chunk =
            chunk.ok_or_else(|| invalid_stream("a shared chunk is unknown or out of place"))?;
        used_shared.push(chunk.clone());
    }
    let chunks = SegmentChunks { own: own.into(), shared: used_shared.into() };
    Ok(ReceivedSegment { rows, chunks, notes, _charge: charge })
}

/// Reads a frame of `len` bytes into a new chunk of this `lane`.
fn read_chunk(
    frames: &mut FrameStream<impl Read>,
    incoming: &mut IncomingChunks,
    len: usize,
    lane: u32,
) -> Result<Chunk> {
    frames.read_in_slices(len, |slice, start| incoming.append(slice, start, len))?;
    incoming.seal(lane)
}
