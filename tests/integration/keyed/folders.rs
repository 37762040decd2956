//! Folders that outlast their process. The simulation covers loss of power and failing disks.

use super::*;
use crate::support::{child_command, is_child};
use std::io::{BufRead, BufReader};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::{env, fs, process::Stdio};

fn try_open(folder: &Path, name: &str) -> forebay::Result<Cache> {
    small(0).build()?.keyed_cache(name).folder(folder).disk(64 * MIB as u64).open()
}

fn open(folder: &Path) -> Cache {
    try_open(folder, "kept").unwrap()
}

fn paths_in(folder: &Path) -> Vec<PathBuf> {
    fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path()).collect()
}

#[test]
fn entries_outlast_their_store_and_removals_do_too() {
    let folder = tempfile::tempdir().unwrap();
    let cache = open(folder.path());
    fill(&cache, 0..1000, 5 * KIB);
    cache.remove(&0).unwrap();
    cache.insert(&1, &"replaced".into()).unwrap();
    drop(cache);

    let cache = open(folder.path());
    assert_eq!([0, 1].map(|key| cache.get(&key).unwrap()), [None, Some("replaced".into())]);
    assert_eq!(count_found(&cache, 2..1000, 5 * KIB), 998);
    assert_eq!(count_found(&try_open(folder.path(), "other").unwrap(), 0..1000, 5 * KIB), 0);
    drop(cache);

    // A run with no disk may replace values, so it must not leave the old ones.
    let store = small(0).build().unwrap();
    drop(store.keyed_cache("kept").folder(folder.path()).disk(0).open::<u64, Bytes>().unwrap());
    assert_eq!(count_found(&open(folder.path()), 0..1000, 5 * KIB), 0);
}

#[test]
fn a_killed_process_leaves_its_entries_and_its_lock() {
    const FOLDER: &str = "FOREBAY_TEST_FOLDER";
    if is_child() {
        let cache = open(Path::new(&env::var_os(FOLDER).unwrap()));
        fill(&cache, 0..500, KIB);
        println!("\nfilled");
        return fill(&cache, 500..u64::MAX, KIB);
    }
    let folder = tempfile::tempdir().unwrap();
    let mut child =
        child_command().env(FOLDER, folder.path()).stdout(Stdio::piped()).spawn().unwrap();
    let mut lines = BufReader::new(child.stdout.take().unwrap()).lines();
    let has_filled = lines.any(|line| line.unwrap() == "filled");
    let second = try_open(folder.path(), "kept").map(drop).map_err(|error| error.kind());
    child.kill().unwrap();
    child.wait().unwrap();

    assert_eq!((has_filled, second), (true, Err(ErrorKind::AlreadyExists)));
    let cache = open(folder.path());
    let entries = cache.summary().entries_on_disk;
    assert!(entries >= 500);
    assert_eq!(count_found(&cache, 0..entries, KIB) as u64, entries);
}

#[test]
fn its_files_are_private_and_others_are_left_alone() {
    let folder = tempfile::tempdir().unwrap();
    fill(&open(folder.path()), 0..10, KIB);
    let [own] = &paths_in(folder.path())[..] else { panic!("it has one folder") };
    for path in paths_in(own).iter().chain([own]) {
        assert_eq!(fs::metadata(path).unwrap().permissions().mode() & 0o077, 0, "{path:?}");
    }

    let strangers = [folder.path().join("000000000000.values"), own.join("7.values")];
    strangers.iter().for_each(|path| fs::write(path, "mine").unwrap());
    open(folder.path()).clear().unwrap();
    assert!(strangers.iter().all(|path| fs::read(path).unwrap() == b"mine"));

    let elsewhere = tempfile::tempdir().unwrap();
    fs::remove_dir_all(own).unwrap();
    std::os::unix::fs::symlink(elsewhere.path(), own).unwrap();
    assert_eq!(try_open(folder.path(), "kept").unwrap_err().kind(), ErrorKind::Io);
}

#[test]
fn a_folder_of_version_1_opens() {
    let (sample, folder) = (Path::new("tests/samples/cache.v1"), tempfile::tempdir().unwrap());
    let texts = [None, Some("one"), Some(""), Some("three")];
    if env::var_os("FOREBAY_NEW_SAMPLES").is_some() && !sample.exists() {
        let cache = open(sample);
        (0..)
            .zip(texts)
            .for_each(|(key, text)| cache.insert(&key, &text.unwrap_or("gone").into()).unwrap());
        cache.remove(&0).unwrap();
    }
    let [own] = &paths_in(sample)[..] else { panic!("it has one folder") };
    let copy = folder.path().join(own.file_name().unwrap());
    fs::create_dir(&copy).unwrap();
    for file in paths_in(own) {
        fs::copy(&file, copy.join(file.file_name().unwrap())).unwrap();
    }
    let cache = open(folder.path());
    assert_eq!(
        [0, 1, 2, 3].map(|key| cache.get(&key).unwrap()),
        texts.map(|it| it.map(Bytes::from))
    );
}
