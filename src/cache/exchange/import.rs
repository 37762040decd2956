//! Reading a partition from a stream that nobody vouches for.

use super::frames::{Frames, Header, MAGIC, REPEATED, SHARED, SegmentHeader, VERSION, limited};
use crate::account::Account;
use crate::cache::{Dataset, Partition, PartitionDraft, SegmentChunks};
use crate::error::{Error, ErrorKind, Result};
use crate::pool::{Chunk, Pin};
use bytemuck::Zeroable;
use std::fmt;
use std::io::Read;
use std::sync::Arc;

/// A chunk is filled in steps that stay in the processor's cache, and that touch no more memory
/// than the stream has bytes for.
const STEP: usize = 256 << 10;

/// A segment from a stream, for its format to check. It has at least one row.
pub struct ImportedSegment<'a> {
    pub rows: usize,
    pub notes: &'a [u8],
    pub chunks: &'a [Pin],
}

/// A stream whose checksums match, but which no export makes.
#[cold]
pub(crate) fn invalid_stream(why: impl fmt::Display) -> Error {
    Error::new(ErrorKind::Corrupt, format!("the stream is invalid: {why}"))
}

impl Dataset {
    /// Reads one stream that [`Partition::export`] wrote, and publishes it as partition `index`, in
    /// place of any that had that index. Reads no byte past its end, so streams can follow each
    /// other.
    ///
    /// Holds one segment in memory at a time, and may spill earlier ones and block on that. The
    /// bytes are not trusted: every segment is validated, and on any error nothing is published and
    /// `input` is left somewhere within the stream.
    ///
    /// | Error | Cause |
    /// |---|---|
    /// | [`ErrorKind::TypeMismatch`] | The stream has another kind, tag, record size, schema or layout |
    /// | [`ErrorKind::Corrupt`] | It is damaged, cut short or no export at all |
    /// | [`ErrorKind::InvalidInput`] | It has a version that this library does not know |
    /// | [`ErrorKind::TooLarge`] | A segment is over the dataset's limit, or a header over the format's |
    ///
    /// It also fails if `input` does, if neither memory nor disk has room, or if the dataset has
    /// been freed.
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
        let (mut draft, mut frames) = (self.draft(index)?, Frames::new(input));
        let header = read_header(&mut frames)?;
        self.check_description(&mut frames, header.description_len as usize)?;
        let mut rows_left = header.rows;
        let mut shared = Vec::new();
        while rows_left > 0 {
            rows_left -= read_segment(&mut frames, &mut draft, rows_left, &mut shared)?;
        }
        draft.publish()
    }

    fn check_description(&self, frames: &mut Frames<impl Read>, len: usize) -> Result<()> {
        const SHOWN: usize = 100;
        limited(len, 1, "description")?;
        let _charge = self.account().charge(len)?;
        let (ours, mut theirs) = (self.0.format.description().into_bytes(), vec![0; len]);
        frames.read(&mut theirs)?;
        if ours == theirs {
            return Ok(());
        }
        // A wide table is shown around the first difference.
        let agreed = ours.iter().zip(&theirs).take_while(|(a, b)| a == b).count();
        let (from, to) = (agreed.saturating_sub(SHOWN), agreed + SHOWN);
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

fn read_header(frames: &mut Frames<impl Read>) -> Result<Header> {
    let mut header = Header::zeroed();
    frames.fill(bytemuck::bytes_of_mut(&mut header))?;
    if header.magic != MAGIC {
        return Err(Error::new(ErrorKind::Corrupt, "the stream is not an exported partition"));
    }
    frames.check(bytemuck::bytes_of(&header))?;
    if header.version != VERSION {
        let message = format!(
            "the stream has format version {}, and this version of Forebay reads only {VERSION}",
            header.version
        );
        return Err(Error::new(ErrorKind::InvalidInput, message));
    }
    Ok(header)
}

/// Adds the next segment to the draft, and returns its rows. `shared` has the stream's shared chunks.
fn read_segment(
    frames: &mut Frames<impl Read>,
    draft: &mut PartitionDraft,
    rows_left: u64,
    shared: &mut Vec<Arc<Chunk>>,
) -> Result<u64> {
    let (account, mut header) = (draft.account(), SegmentHeader::zeroed());
    frames.read(bytemuck::bytes_of_mut(&mut header))?;
    let rows = usize::try_from(header.rows)
        .ok()
        .filter(|_| (1..=rows_left).contains(&header.rows))
        .ok_or_else(|| {
            invalid_stream("a segment has no rows, or more than the header leaves it")
        })?;
    let (count, notes_len) = (header.chunks as usize, header.notes_len as usize);
    limited(count, size_of::<u64>(), "chunk lengths")?;
    limited(notes_len, 1, "notes")?;
    let _charge = account.charge(count * size_of::<(u64, bool, Chunk, Pin)>() + notes_len)?;

    let (mut lengths, mut notes) = (vec![0u64; count], vec![0; notes_len]);
    frames.read(bytemuck::cast_slice_mut(&mut lengths))?;
    let repeated: Vec<bool> =
        lengths.iter().map(|len| len >> 62 == (SHARED | REPEATED) >> 62).collect();
    let new = lengths.iter().zip(&repeated).filter(|(_, repeated)| !**repeated);
    let total = new.fold(0u64, |total, (len, _)| total.saturating_add(len & !SHARED));
    account.check_size(total.try_into().unwrap_or(usize::MAX))?;
    frames.read(&mut notes)?;

    let (mut own, mut ours, mut pins) = (Vec::new(), Vec::new(), Vec::with_capacity(count));
    for ((lane, len), &repeated) in (0..).zip(lengths).zip(&repeated) {
        let number = (len & !(SHARED | REPEATED)) as usize;
        if len & SHARED == 0 && ours.is_empty() {
            let chunk = own.push_mut(read_chunk(frames, account, number, lane)?);
            pins.push(chunk.pin()?);
            continue;
        }
        let chunk = match (len & SHARED != 0, repeated) {
            (true, true) => shared.get(number),
            (true, false) => {
                Some(&*shared.push_mut(read_chunk(frames, account, number, 0)?.into()))
            }
            (false, _) => None,
        };
        let chunk =
            chunk.ok_or_else(|| invalid_stream("a shared chunk is unknown or out of place"))?;
        pins.push(chunk.pin()?);
        ours.push(chunk.clone());
    }
    let chunks = SegmentChunks { own: own.into(), shared: ours.into() };
    let arrival = ImportedSegment { rows, notes: &notes, chunks: &pins };
    let remarks = draft.dataset().0.format.validate(&arrival)?;
    drop(pins);
    draft.push(rows, chunks, [&notes, &remarks]).map(|()| header.rows)
}

fn read_chunk(
    frames: &mut Frames<impl Read>,
    account: &Account,
    len: usize,
    lane: u32,
) -> Result<Chunk> {
    let mut builder = account.chunk_builder(len)?;
    for start in (0..len).step_by(STEP) {
        builder.resize(start + STEP.min(len - start))?;
        frames.fill(&mut builder[start..])?;
    }
    frames.check(&builder).map(|()| builder.seal_in_lane(lane))
}
