//! Taking a stream apart and putting it together, as `docs/formats.md` says.

use fastrand::Rng;
use forebay::{Dataset, ErrorKind, Partition};
use twox_hash::XxHash3_64;

fn number(bytes: &[u8]) -> usize {
    bytes.iter().rev().fold(0, |number, &byte| number << 8 | usize::from(byte))
}

/// The frames of a valid stream, without their checksums.
pub fn split(mut stream: &[u8]) -> Vec<Vec<u8>> {
    let mut frames = Vec::new();
    let mut next = |len: usize| {
        let frame = stream.split_off(..len + 8).unwrap()[..len].to_vec();
        frames.push(frame.clone());
        frame
    };
    let header = next(24);
    next(number(&header[12..16]));
    let mut rows_left = number(&header[16..]);
    while rows_left > 0 {
        let segment = next(16);
        rows_left -= number(&segment[..8]);
        let lengths = next(8 * number(&segment[8..12]));
        next(number(&segment[12..]));
        let sent = lengths.chunks(8).filter(|len| len[7] & 0x40 == 0);
        sent.for_each(|len| drop(next(number(&len[..7]))));
    }
    assert!(stream.is_empty());
    frames
}

/// A stream of these frames, whose checksums all match.
pub fn join(frames: &[Vec<u8>]) -> Vec<u8> {
    let (mut stream, mut checksum) = (Vec::new(), 0);
    for frame in frames {
        checksum = XxHash3_64::oneshot_with_seed(checksum, frame);
        stream.extend_from_slice(frame);
        stream.extend(checksum.to_le_bytes());
    }
    stream
}

/// Imports changed copies of `stream` whose checksums match, so that only validation stands in
/// their way, and has `read` read each that gets in. Returns how many did.
pub fn import_mutations(
    dataset: &Dataset,
    stream: &[u8],
    rounds: u64,
    mut read: impl FnMut(Partition),
) -> usize {
    let (whole, idle) = (split(stream), dataset.account().used());
    let filled: Vec<_> = (0..whole.len()).filter(|&at| !whole[at].is_empty()).collect();
    let gets_in = |&seed: &u64| {
        let (mut rng, mut frames) = (Rng::with_seed(seed), whole.clone());
        let chosen = *rng.choice(&filled).unwrap();
        let frame = &mut frames[chosen];
        let reach = frame.len().min(4 << rng.u32(..20));
        let at = if rng.bool() { rng.usize(..reach) } else { frame.len() - 1 - rng.usize(..reach) };
        let old = frame[at];
        frame[at] = [old ^ 1 << rng.u8(..8), old.wrapping_add(1), old.wrapping_sub(1), 0, 0xff]
            [rng.usize(..5)];
        if chosen == 2 && at < 8 {
            // The header's rows follow the first segment's, or no other check would be reached.
            let change = number(&frames[2][..8]).wrapping_sub(number(&whole[2][..8]));
            let rows = number(&whole[0][16..]).wrapping_add(change) as u64;
            frames[0][16..].copy_from_slice(&rows.to_le_bytes());
        }
        match dataset.import(0, &join(&frames)[..]) {
            Ok(partition) => read(partition),
            Err(error) => {
                use ErrorKind::*;
                let kinds = [Corrupt, TypeMismatch, TooLarge, InvalidInput, OutOfMemory];
                assert!(kinds.contains(&error.kind()), "seed {seed}: {error}");
                assert!(!dataset.contains(0), "seed {seed}");
            }
        }
        let got_in = dataset.free_partition(0);
        assert_eq!(dataset.account().used(), idle, "seed {seed}");
        got_in
    };
    (0..rounds).filter(gets_in).count()
}
