//! An index that has spilled to a disk which then fails.

use super::{PARTITIONS, assert_readable, bytes_of, many_partitions};
use crate::support::disk::{FakeDisk, Request};
use crate::support::{assert_nothing_held, put, read, small};
use forebay::{ErrorKind, Store};
use std::io;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

fn store_on(disk: &FakeDisk) -> Store {
    small(0).spill_file(disk.clone()).build().unwrap()
}

fn fail_reads(disk: &FakeDisk) {
    disk.on_request(|request| match request {
        Request::Read(_) => Err(io::Error::other("a bad cable")),
        Request::Write(len) => Ok(len),
    });
}

#[test]
fn a_page_of_the_directory_outlasts_one_failed_read() {
    let disk = FakeDisk::default();
    let store = store_on(&disk);
    let blobs = many_partitions(&store);
    let has_failed = AtomicBool::new(false);
    disk.on_request(move |request| match request {
        Request::Read(_) if !has_failed.swap(true, Relaxed) => Err(io::Error::other("a bad block")),
        _ => Ok(usize::MAX),
    });
    disk.requests();
    assert_readable(&blobs, 3000);
    assert!(disk.requests().iter().filter(|it| matches!(it, Request::Read(_))).count() >= 3);
}

#[test]
fn an_unreadable_directory_gives_errors_and_never_hides_a_partition() {
    let disk = FakeDisk::default();
    let store = store_on(&disk);
    let blobs = many_partitions(&store);
    fail_reads(&disk);
    assert_eq!(blobs.partition(3000).unwrap_err().kind(), ErrorKind::Io);
    assert!(blobs.contains(3000));
    assert_eq!(blobs.try_partitions().unwrap_err().kind(), ErrorKind::Io);
    assert_eq!(blobs.highest_index().unwrap(), Some(PARTITIONS - 1));
    let listed = blobs.partitions();
    assert_eq!(listed.iter().map(|it| it.rows()).sum::<u64>(), blobs.size().rows);

    // A handle that stands for several partitions must not pass for the first of them.
    disk.mend();
    let unreadable = listed.iter().filter(|it| read(it).is_err()).count();
    assert!(unreadable > 0 && listed.len() < PARTITIONS);
    for blob in &listed {
        assert!(read(blob).map_or(true, |bytes| bytes == bytes_of(blob.index())));
    }
    assert_eq!(blobs.partitions().len(), PARTITIONS);
}

#[test]
fn a_partition_that_is_freed_while_the_disk_fails_stays_gone() {
    let disk = FakeDisk::default();
    let store = store_on(&disk);
    let blobs = many_partitions(&store);
    fail_reads(&disk);
    assert!(blobs.free_partition(3000) && blobs.free_partition(3001));
    disk.mend();

    assert_eq!(blobs.partition(3000).unwrap_err().kind(), ErrorKind::NotFound);
    assert_eq!(blobs.partitions().len(), PARTITIONS - 2);
    put(&blobs, 3001, &bytes_of(3001)).unwrap();
    assert!(blobs.free_partition(0));
    assert_readable(&blobs, 3001);
    assert_eq!(blobs.summary().partitions, PARTITIONS - 2);
}

#[test]
fn an_index_that_cannot_be_read_still_gives_its_disk_space_back() {
    let disk = FakeDisk::default();
    let store = store_on(&disk);
    let blobs = many_partitions(&store);
    fail_reads(&disk);
    blobs.free();
    assert_nothing_held(&store);
}
