//! Tests of allocating, freeing and trimming, on files that store nothing and log what they are
//! asked.

use super::disk::{Disk, FileOrigin, SpillTarget};
use super::{BLOCK, SpillFile};
use crate::error::ErrorKind;
use std::io::{self, IoSlice, IoSliceMut};
use std::sync::{Arc, Mutex};

const B: u64 = BLOCK as u64;

/// Each read and discard that a file was asked for, with its offset and length in blocks.
type Log = Arc<Mutex<Vec<(&'static str, u64, u64)>>>;

/// A file that misbehaves in the ways that `Disk` must cope with. A write at offset 0 is short, any
/// other claims far more bytes than it was given, and one that starts with a 1 finds the disk full.
struct LoggingFile(Log);

impl SpillFile for LoggingFile {
    fn write_at(&self, buffers: &[IoSlice<'_>], offset: u64) -> io::Result<usize> {
        match buffers[0][0] {
            1 => Err(io::ErrorKind::StorageFull.into()),
            _ => Ok(if offset == 0 { BLOCK } else { usize::MAX }),
        }
    }

    fn read_at(&self, _: &mut [IoSliceMut<'_>], offset: u64) -> io::Result<usize> {
        self.0.lock().unwrap().push(("read", offset / B, 1));
        Ok(BLOCK)
    }

    fn discard(&self, offset: u64, len: u64) -> io::Result<()> {
        self.0.lock().unwrap().push(("discard", offset / B, len / B));
        Ok(())
    }
}

fn disk<const N: usize>(in_memory: [bool; N], quota: u64) -> (Disk, [Log; N]) {
    let logs = [(); N].map(|()| Log::default());
    let target = |at: usize| SpillTarget {
        file: Box::new(LoggingFile(logs[at].clone())),
        label: format!("file {at}"),
        origin: FileOrigin::Store { is_in_memory: in_memory[at] },
        folder: None,
    };
    (Disk::new((0..N).map(target).collect(), Some(quota * B)), logs)
}

fn write(disk: &Disk, blocks: usize) -> u64 {
    disk.write(&[&vec![0; blocks * BLOCK]], None).unwrap()
}

fn taken(log: &Log) -> Vec<(&'static str, u64, u64)> {
    std::mem::take(&mut log.lock().unwrap())
}

#[test]
fn idle_blocks_go_back_once_they_pass_the_slack() {
    let (disk, [log]) = disk([false], 100);
    let (first, _rest) = (write(&disk, 3), write(&disk, 10));
    disk.free(first, 3 * BLOCK);
    assert_eq!((disk.live_bytes(), disk.quota_left()), (10 * B, 90 * BLOCK));
    [4, 3].into_iter().for_each(|slack| disk.trim(slack * B));
    assert_eq!(taken(&log), []);
    disk.trim(2 * B);
    assert_eq!(taken(&log), [("discard", 0, 3)]);
}

#[test]
fn idle_blocks_count_against_the_quota_and_are_kept_below_it() {
    for (quota, discards) in [(8, vec![]), (7, vec![("discard", 0, 2)])] {
        let (disk, [log]) = disk([false], quota);
        let (first, _rest) = (write(&disk, 2), write(&disk, 3));
        disk.free(first, 2 * BLOCK);
        write(&disk, 3);
        assert_eq!(taken(&log), discards);
    }
}

#[test]
fn a_write_discards_only_its_share_of_the_fragments_and_the_longest_first() {
    let (disk, [log]) = disk([false], 10_000);
    write(&disk, 1);
    let start = write(&disk, 5000);
    // With three fifths of the file idle, short runs are left to grow.
    (0..1000).for_each(|run| disk.free(start + run * 5 * B, 3 * BLOCK));
    write(&disk, 10);
    assert_eq!(taken(&log), []);

    // Runs of four blocks are too short for the next write, and so is the one of nine.
    (0..1000).for_each(|run| disk.free(start + (run * 5 + 3) * B, BLOCK));
    disk.free(start + 504 * B, BLOCK);
    write(&disk, 10);
    let discards = taken(&log);
    assert_eq!((discards[0], discards.len()), (("discard", 501, 9), 4));
}

#[test]
fn writes_are_cut_to_fit_the_gaps_of_a_file_that_is_mostly_gaps() {
    let (disk, [log]) = disk([false], 10_000);
    let start = write(&disk, 1000);
    (0..100).for_each(|run| disk.free(start + run * 10 * B, 6 * BLOCK));
    assert_eq!(disk.preferred_write_bytes(), usize::MAX);

    (0..100).for_each(|run| disk.free(start + (run * 10 + 6) * B, BLOCK));
    assert_eq!(disk.preferred_write_bytes(), 7 * BLOCK);
    assert_eq!((write(&disk, 7), taken(&log)), (start, vec![]));
}

#[test]
fn a_failed_write_gives_its_blocks_back() {
    let (disk, [log]) = disk([false], 100);
    write(&disk, 5);
    assert_eq!(disk.write(&[&[1; BLOCK]], None).unwrap_err().kind(), ErrorKind::DiskFull);
    assert_eq!((disk.live_bytes(), taken(&log)), (5 * B, vec![("discard", 5, 1)]));
}

#[test]
fn a_position_names_its_file_and_a_warning_the_one_in_memory() {
    let (disk, logs) = disk([false, true], 100);
    let positions = [1; 4].map(|blocks| write(&disk, blocks));
    disk.read(positions[3], &mut [IoSliceMut::new(&mut [0; BLOCK])]).unwrap();
    assert_eq!(logs.each_ref().map(taken), [vec![], vec![("read", 1, 1)]]);
    assert!(matches!(&disk.warnings()[..], [only] if only.starts_with("file 1 is on")));
}
