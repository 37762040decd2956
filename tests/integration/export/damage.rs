//! Streams, readers and writers that go wrong.

use super::frames::{join, split};
use super::{exported, store};
use crate::support::disk::FakeDisk;
use crate::support::{assert_nothing_held, noise, put, read, small};
use forebay::{BlobWriter, Error, ErrorKind, KIB};
use std::io::{self, Read};

/// The frames of a stream of raw bytes.
fn frames_of(len: usize) -> Vec<Vec<u8>> {
    let store = store();
    split(&exported(&put(&store.blobs("out").unwrap(), 0, &noise(1, len)).unwrap()))
}

/// Imports over a partition, which must survive the failure, as nothing else may.
#[track_caller]
fn refusal(input: impl Read) -> Error {
    let store = store();
    let blobs = store.blobs("in").unwrap();
    put(&blobs, 0, b"kept").unwrap();
    let before = blobs.account().used();
    let error = blobs.import(0, input).unwrap_err();
    assert_eq!(read(&blobs.partition(0).unwrap()).unwrap(), b"kept");
    assert!(blobs.account().used() <= before);
    blobs.free();
    assert_nothing_held(&store);
    error
}

#[test]
fn every_truncation_and_every_changed_byte_is_corrupt() {
    let stream = join(&frames_of(40));
    for at in 0..stream.len() {
        let error = refusal(&stream[..at]);
        assert_eq!(
            (error.kind(), &*error.to_string()),
            (ErrorKind::Corrupt, "the stream ends early")
        );
        let mut changed = stream.clone();
        changed[at] ^= 1 << (at % 8);
        assert_eq!(refusal(&changed[..]).kind(), ErrorKind::Corrupt, "byte {at}");
    }
}

#[test]
fn segments_cannot_be_swapped_dropped_or_repeated() {
    let frames = frames_of(768 * KIB);
    let stream = join(&frames);
    let (head, body) = stream.split_at(join(&frames[..2]).len());
    let segments: Vec<_> = body.chunks(body.len() / 3).collect();
    assert_eq!((frames.len(), segments.len()), (2 + 3 * 4, 3));
    for order in [&[0, 2, 1][..], &[0, 1, 1], &[0, 2], &[0, 1]] {
        let parts: Vec<_> =
            [head].into_iter().chain(order.iter().map(|&at| segments[at])).collect();
        assert_eq!(refusal(&parts.concat()[..]).kind(), ErrorKind::Corrupt);
    }
}

#[test]
fn a_newer_version_and_a_foreign_file_are_named() {
    let mut frames = frames_of(10);
    frames[0][8] = 4;
    let error = refusal(&join(&frames)[..]);
    assert_eq!(error.kind(), ErrorKind::InvalidInput);
    assert!(error.to_string().contains("version 4"), "{error}");
    assert!(refusal(io::repeat(b'x')).to_string().contains("not an exported partition"));
}

#[test]
fn absurd_lengths_are_refused_before_anything_is_allocated() {
    for (frame, field) in [(0, 12..16), (2, 8..12), (2, 12..16), (3, 0..7), (3, 0..3)] {
        let mut frames = frames_of(10);
        frames[frame][field].fill(0xff);
        let store = store();
        let blobs = store.blobs("in").unwrap();
        let error = blobs.import(0, join(&frames).as_slice().chain(io::repeat(0))).unwrap_err();
        assert_eq!(error.kind(), ErrorKind::TooLarge, "{error}");
        assert!(store.stats().peak < 16 * KIB);
    }
}

#[test]
fn a_repeat_of_a_chunk_that_was_never_sent_is_corrupt() {
    let mut frames = frames_of(10);
    frames[3][0..8].fill(0xff);
    assert_eq!(refusal(&join(&frames)[..]).kind(), ErrorKind::Corrupt);
}

#[test]
fn counts_that_disagree_are_corrupt() {
    for (frame, at, value) in [(0, 16, 9), (0, 16, 11), (2, 0, 0), (2, 0, 9), (2, 8, 0)] {
        let mut frames = frames_of(10);
        frames[frame][at] = value;
        assert_eq!(refusal(&join(&frames)[..]).kind(), ErrorKind::Corrupt);
    }
}

#[test]
fn a_failing_reader_or_writer_is_an_io_error() {
    struct Reset;

    impl Read for Reset {
        fn read(&mut self, _: &mut [u8]) -> io::Result<usize> {
            Err(io::ErrorKind::ConnectionReset.into())
        }
    }

    let stream = join(&frames_of(600 * KIB));
    assert_eq!(refusal(stream[..500 * KIB].chain(Reset)).kind(), ErrorKind::Io);

    let store = store();
    let blob = put(&store.blobs("out").unwrap(), 0, &noise(1, 600 * KIB)).unwrap();
    let before = store.stats().used;
    assert_eq!(blob.export(&mut vec![0; 500 * KIB][..]).unwrap_err().kind(), ErrorKind::Io);
    assert_eq!(store.stats().used, before);
}

#[test]
fn a_rebuild_that_cuts_a_written_segment_fails_one_export() {
    let disk = FakeDisk::default();
    let here = small(0).spill_file(disk.clone()).build().unwrap();
    let fill = |_, writer: &mut BlobWriter| writer.extend_from_slice(&noise(1, 256 * KIB));
    let blobs = here.dataset("out").rebuild(fill).blobs().unwrap();
    // Under half the limit, a writer gets segments of half the size that the rebuild will.
    blobs.account().set_limit(forebay::MIN_MEMORY / 2);
    let blob = blobs.get_or_compute(0, |writer| fill(0, writer)).unwrap();
    blobs.account().set_limit(usize::MAX);
    blobs.account().spill().unwrap();
    disk.bytes.lock().unwrap()[200 * KIB] ^= 1;

    let mut partial = Vec::new();
    let error = blob.export(&mut partial).unwrap_err();
    assert!(error.to_string().contains("Export it again"), "{error}");
    assert_eq!(refusal(&partial[..]).kind(), ErrorKind::Corrupt);
    assert_eq!(split(&exported(&blob)), frames_of(256 * KIB));
}

#[test]
fn an_export_is_flushed() {
    let (store, mut out) = (store(), io::BufWriter::new(Vec::new()));
    let len = put(&store.blobs("out").unwrap(), 0, b"short").unwrap().export(&mut out).unwrap();
    assert_eq!(out.get_ref().len() as u64, len);
}

#[test]
fn a_long_description_is_shown_around_its_first_difference() {
    let mut frames = frames_of(10);
    let agreed = frames[1].len() - 1;
    frames[1].truncate(agreed);
    frames[1].extend([b'x'; 500]);
    frames[0][12..16].copy_from_slice(&(agreed as u32 + 500).to_le_bytes());
    let error = refusal(&join(&frames)[..]).to_string();
    assert!(error.ends_with(&format!("{}...", "x".repeat(100))), "{error}");
    assert!(!error.contains(&"x".repeat(101)), "{error}");
}

#[test]
fn a_chunk_of_its_own_cannot_follow_a_shared_one() {
    let mut frames = frames_of(10);
    frames[2][8] = 2;
    frames[3] = [10 | 1_u64 << 63, 10].iter().flat_map(|len| len.to_le_bytes()).collect();
    frames.push(frames[5].clone());
    assert!(refusal(&join(&frames)[..]).to_string().contains("out of place"));
}

#[test]
fn a_segments_lists_are_charged_before_they_are_read() {
    let (store, mut frames) = (store(), frames_of(10));
    frames[2][8..12].copy_from_slice(&10_000_u32.to_le_bytes());
    store.blobs("in").unwrap().import(0, &join(&frames)[..]).unwrap_err();
    assert!((300_000..1_000_000).contains(&store.stats().peak));
}

#[test]
fn a_list_of_chunks_is_limited_by_its_bytes() {
    let mut frames = frames_of(10);
    frames[2][8..12].copy_from_slice(&((2_u32 << 20) + 1).to_le_bytes());
    assert!(refusal(&join(&frames)[..]).to_string().contains("limit of 16 MiB"));
}

#[test]
fn a_checksum_that_differs_is_placed_in_the_stream() {
    let mut stream = join(&frames_of(10));
    *stream.last_mut().unwrap() ^= 1;
    let error = refusal(&stream[..]).to_string();
    assert!(error.contains(&format!("byte {} ", stream.len() - 8)), "{error}");
}
