//! Disks that are full, slow, short or wrong.

use crate::support::disk::{FakeDisk, FakeVolume, Request};
use crate::support::{assert_nothing_held, noise, put, read, small};
use forebay::{Chunk, ErrorKind, KIB, MIB, SPILL_BLOCK, Store};
use std::io::{self, Read};
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

fn on_fake_disk(threads: usize) -> (Store, FakeDisk) {
    let disk = FakeDisk::default();
    (small(threads).spill_file(disk.clone()).build().unwrap(), disk)
}

fn fail_writes(disk: &FakeDisk) {
    disk.on_request(|request| match request {
        Request::Write(_) => Err(io::ErrorKind::StorageFull.into()),
        Request::Read(len) => Ok(len),
    });
}

#[test]
fn failing_the_nth_write_leaks_nothing_and_the_next_spill_works() {
    let bytes = noise(0, 6 * MIB);
    for nth in 0..9 {
        let (store, disk) = on_fake_disk(0);
        let writes = AtomicUsize::new(0);
        disk.on_request(move |_| {
            if writes.fetch_add(1, Relaxed) >= nth {
                Err(io::Error::other("bad sector"))
            } else {
                Ok(usize::MAX)
            }
        });
        let blobs = store.blobs("flaky").unwrap();
        let empty = store.stats().used;
        let mut writer = blobs.writer(0).unwrap();
        let error = writer.extend_from_slice(&bytes).unwrap_err();
        assert_eq!(error.to_string(), "could not write to spill file 1: bad sector");
        assert_eq!((store.stats().used, store.stats().disk_bytes), (empty, 0));
        assert_eq!(writer.finish().unwrap_err().kind(), ErrorKind::Io);
        disk.mend();
        assert!(read(&put(&blobs, 0, &bytes).unwrap()).unwrap() == bytes);
    }
}

#[test]
fn full_disk_keeps_what_was_cached_readable() {
    for threads in [0, 2] {
        let (store, disk) = on_fake_disk(threads);
        let blobs = store.blobs("full").unwrap();
        let kept = put(&blobs, 0, &noise(1, 9 * MIB)).unwrap();
        fail_writes(&disk);
        assert_eq!(put(&blobs, 1, &noise(2, 9 * MIB)).unwrap_err().kind(), ErrorKind::DiskFull);
        assert!(read(&kept).unwrap() == noise(1, 9 * MIB));
        drop(kept);
        blobs.free();
        assert_nothing_held(&store);
    }
}

#[test]
fn small_writes_up_to_a_full_disk_leave_room_to_read_them_all() {
    for threads in [0, 2] {
        let store = small(threads).disk_quota(3 * MIB as u64).build().unwrap();
        let blobs = store.blobs("brim").unwrap();
        let big = put(&blobs, 0, &noise(0, 5 * MIB)).unwrap();
        let small: Vec<_> = (1..).map_while(|n| put(&blobs, n, &noise(n, 20 * KIB)).ok()).collect();
        assert!(read(&big).unwrap() == noise(0, 5 * MIB));
        assert!(small.iter().all(|blob| read(blob).unwrap() == noise(blob.index(), 20 * KIB)));
    }
}

#[test]
fn the_quota_is_kept_and_freeing_gives_it_back() {
    let store = small(2).disk_quota(5 * MIB as u64).build().unwrap();
    let blobs = store.blobs("quota").unwrap();
    put(&blobs, 0, &noise(0, 6 * MIB)).unwrap();
    let error = put(&blobs, 1, &noise(1, 6 * MIB)).unwrap_err();
    assert!(
        error.kind() == ErrorKind::DiskFull && error.to_string().contains("quota of 5.0 MiB"),
        "{error}"
    );
    assert!(store.stats().disk_bytes <= 5 * MIB as u64);
    blobs.free_partition(0);
    assert!(read(&put(&blobs, 1, &noise(1, 6 * MIB)).unwrap()).unwrap() == noise(1, 6 * MIB));
}

#[test]
fn several_files_take_turns_and_a_full_one_is_passed_over() {
    let disks = [FakeDisk::default(), FakeDisk::default()];
    let store = small(0).spill_file(disks[0].clone()).spill_file(disks[1].clone()).build().unwrap();
    let blobs = store.blobs("striped").unwrap();
    let first = put(&blobs, 0, &noise(0, 12 * MIB)).unwrap();
    assert!(disks.iter().all(|disk| disk.bytes.lock().unwrap().len() >= 3 * MIB));
    fail_writes(&disks[0]);
    let second = put(&blobs, 1, &noise(1, 12 * MIB)).unwrap();
    assert!(
        read(&first).unwrap() == noise(0, 12 * MIB) && read(&second).unwrap() == noise(1, 12 * MIB)
    );
}

#[test]
fn damaged_extent_is_an_error_and_the_rest_stays_readable() {
    let flip = |bytes: &mut Vec<u8>| bytes[70_000] ^= 1;
    let misplace = |bytes: &mut Vec<u8>| bytes.copy_within(256 * KIB..512 * KIB, 0);
    let damages: [fn(&mut Vec<u8>); 2] = [flip, misplace];
    for (threads, damage) in
        [0, 2].into_iter().flat_map(|threads| damages.map(|damage| (threads, damage)))
    {
        let (store, disk) = on_fake_disk(threads);
        let blobs = store.blobs("damaged").unwrap();
        let both = [0, 1].map(|n| put(&blobs, n, &noise(n, MIB)).unwrap());
        store.account().spill().unwrap();
        damage(&mut disk.bytes.lock().unwrap());
        let mut reader = both[0].reader().unwrap();
        for _ in 0..2 {
            let error = reader.read_to_end(&mut Vec::new()).unwrap_err();
            assert!(error.to_string().contains("checksum differs"), "{error}");
        }
        assert_eq!(read(&both[0]).unwrap_err().kind(), ErrorKind::Corrupt);
        assert!(read(&both[1]).unwrap() == noise(1, MIB));
        drop(both);
        blobs.free();
        assert_nothing_held(&store);
    }
}

#[test]
fn a_shortened_file_is_an_error_and_no_signal() {
    let file = forebay::TempSpillFile::new_in(std::env::temp_dir()).unwrap();
    let handle = file.as_file().try_clone().unwrap();
    let store = small(2).spill_file(file).build().unwrap();
    let blob = put(&store.blobs("cut").unwrap(), 0, &noise(0, MIB)).unwrap();
    store.account().spill().unwrap();
    handle.set_len(300 * KIB as u64).unwrap();
    assert_eq!(read(&blob).unwrap_err().kind(), ErrorKind::Corrupt);
}

#[test]
fn a_failed_read_can_be_tried_again() {
    let (store, disk) = on_fake_disk(2);
    let blob = put(&store.blobs("flaky").unwrap(), 0, &noise(0, 6 * MIB)).unwrap();
    store.account().spill().unwrap();
    disk.on_request(|_| Err(io::Error::other("cable")));
    assert_eq!(
        read(&blob).unwrap_err().to_string(),
        "could not read back from spill file 1: cable"
    );
    disk.mend();
    assert!(read(&blob).unwrap() == noise(0, 6 * MIB));
}

#[test]
fn short_and_interrupted_io_is_completed() {
    let (store, disk) = on_fake_disk(0);
    let calls = AtomicUsize::new(0);
    disk.on_request(move |_| match calls.fetch_add(1, Relaxed) % 4 {
        0 => Err(io::ErrorKind::Interrupted.into()),
        step => Ok(step * 5 * SPILL_BLOCK),
    });
    let blob = put(&store.blobs("short").unwrap(), 0, &noise(0, 6 * MIB)).unwrap();
    assert!(read(&blob).unwrap() == noise(0, 6 * MIB));
}

#[test]
fn a_burst_onto_a_slow_disk_slows_down_and_loses_nothing() {
    let (store, disk) = on_fake_disk(2);
    disk.on_request(|_| {
        std::thread::sleep(std::time::Duration::from_millis(2));
        Ok(usize::MAX)
    });
    let blobs = store.blobs("burst").unwrap();
    std::thread::scope(|scope| {
        for n in 0..6 {
            let blobs = &blobs;
            scope.spawn(move || {
                assert!(
                    read(&put(blobs, n, &noise(n, 4 * MIB)).unwrap()).unwrap() == noise(n, 4 * MIB)
                )
            });
        }
    });
    blobs.free();
    assert_nothing_held(&store);
}

#[test]
fn a_panicking_spill_file_strands_no_chunk() {
    let (store, disk) = on_fake_disk(1);
    let chunk = store.account().chunk_from(&noise(0, MIB)).unwrap();
    disk.on_request(|_| panic!("in a write"));
    assert!(catch_unwind(AssertUnwindSafe(|| store.account().spill())).is_err());
    disk.mend();
    store.account().spill().unwrap();
    disk.on_request(|_| panic!("in a read"));
    assert_eq!(
        futures_lite::future::block_on(chunk.pin_async()).unwrap_err().kind(),
        ErrorKind::Io
    );
    disk.mend();
    assert!(*futures_lite::future::block_on(chunk.pin_async()).unwrap() == noise(0, MIB));
    chunk.free();
    assert_nothing_held(&store);
}

#[test]
fn spill_file_never_gets_a_previous_owners_bytes() {
    let (store, disk) = on_fake_disk(0);
    store.account().chunk_from(&[0xAA; 64 * KIB]).unwrap().free();
    let _chunks =
        [10, 100, 3000, 5000].map(|len| store.account().chunk_from(&vec![1; len]).unwrap());
    store.account().spill().unwrap();
    let written = disk.bytes.lock().unwrap();
    assert!(written.len() >= 5 * SPILL_BLOCK && !written.contains(&0xAA));
}

#[test]
fn a_spill_folder_that_cannot_be_written_is_named() {
    let file = tempfile::NamedTempFile::new().unwrap();
    for folder in [file.path().to_owned(), file.path().with_extension("missing")] {
        let error = small(0).spill_dir(&folder).build().unwrap_err();
        assert!(
            error.to_string().starts_with(&format!("could not create a spill file in {folder:?}")),
            "{error}"
        );
    }
}

#[test]
fn a_grow_that_waits_names_the_full_disk_as_one_that_blocks_does() {
    let (store, disk) = on_fake_disk(1);
    fail_writes(&disk);
    let _chunk = store.account().chunk_from(&noise(0, 3 * MIB)).unwrap();
    let (mut held, patience) = (store.account().reserve(0).unwrap(), std::time::Duration::ZERO);
    let awaited = futures_lite::future::block_on(held.grow_async(2 * MIB, patience));
    let kinds = [awaited, held.grow(2 * MIB, patience)].map(|it| it.unwrap_err().kind());
    assert_eq!(kinds, [ErrorKind::DiskFull; 2]);
}

/// Makes chunks until the disk has no room for more.
fn fill_with_chunks(store: &Store) -> Vec<Chunk> {
    let mut chunks = Vec::new();
    loop {
        match store.account().chunk_from(&[7; 64 * KIB]) {
            Ok(chunk) => chunks.push(chunk),
            Err(error) => {
                assert_eq!(error.kind(), ErrorKind::DiskFull);
                assert!(error.to_string().contains("left to other programs"), "{error}");
                return chunks;
            }
        }
    }
}

#[test]
fn without_a_quota_a_tenth_of_the_disk_stays_free_and_freed_space_is_used_again() {
    let volume = FakeVolume::new(20 * MIB);
    let store = small(0).spill_file(volume.file()).build().unwrap();
    for _ in 0..2 {
        let chunks = fill_with_chunks(&store);
        assert!((2 * MIB..3 * MIB).contains(&volume.free_bytes()), "{}", volume.free_bytes());
        assert!(chunks.iter().all(|chunk| *chunk.pin().unwrap() == [7; 64 * KIB]));
    }
}

#[test]
fn stores_that_spill_to_one_disk_at_once_leave_room_together() {
    let volume = FakeVolume::new(40 * MIB);
    let stores = [(); 3].map(|()| small(0).spill_file(volume.file()).build().unwrap());
    let mut chunks = Vec::new();
    loop {
        let before = chunks.len();
        chunks.extend(stores.iter().flat_map(|store| store.account().chunk_from(&[7; 64 * KIB])));
        if chunks.len() == before {
            break;
        }
    }
    assert!((4 * MIB..5 * MIB).contains(&volume.free_bytes()), "{}", volume.free_bytes());
}

#[test]
fn a_store_follows_what_other_programs_write_and_delete() {
    let volume = FakeVolume::new(1000 * MIB);
    let store = small(0).spill_file(volume.file()).build().unwrap();
    let blob = put(&store.blobs("early").unwrap(), 0, &noise(0, 8 * MIB)).unwrap();
    volume.set_free_bytes(10 * MIB);
    let _chunks = fill_with_chunks(&store);
    assert_eq!(volume.free_bytes(), 10 * MIB);
    assert!(read(&blob).unwrap() == noise(0, 8 * MIB));

    volume.set_free_bytes(500 * MIB);
    put(&store.blobs("late").unwrap(), 0, &noise(1, 8 * MIB)).unwrap();
}

#[test]
fn on_a_nearly_full_disk_a_store_may_take_a_fifth_of_what_is_left() {
    let volume = FakeVolume::new(1000 * MIB);
    volume.set_free_bytes(30 * MIB);
    let store = small(0).spill_file(volume.file()).build().unwrap();
    let _chunks = fill_with_chunks(&store);
    assert!((24 * MIB..25 * MIB).contains(&volume.free_bytes()), "{}", volume.free_bytes());
}

#[test]
fn a_quota_replaces_the_room_that_is_left_by_default() {
    let volume = FakeVolume::new(1000 * MIB);
    volume.set_free_bytes(10 * MIB);
    let store = small(0).spill_file(volume.file()).disk_quota(u64::MAX).build().unwrap();
    put(&store.blobs("large").unwrap(), 0, &noise(0, 12 * MIB)).unwrap();
    assert!(volume.free_bytes() <= 2 * MIB);
}
