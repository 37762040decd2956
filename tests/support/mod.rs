//! What the integration tests share.

// Each test binary uses its own part of this.
#![allow(dead_code)]

#[cfg(feature = "arrow")]
pub mod arrays;
pub mod container;
pub mod disk;
#[cfg(feature = "arrow")]
pub mod encodings;
#[cfg(feature = "arrow")]
pub mod equality;
#[cfg(feature = "arrow")]
pub mod floats;
pub mod group_states;
#[cfg(feature = "arrow")]
pub mod ordered;
pub mod rival;
#[cfg(feature = "arrow")]
pub mod shapes;
#[cfg(feature = "arrow")]
pub mod tables;
pub mod traces;

use forebay::{Blob, Blobs, MIN_MEMORY, Result, Store, StoreBuilder};
use std::path::PathBuf;
use std::time::{Duration, Instant};

/// The smallest store, with `threads` of its own.
pub fn small(threads: usize) -> StoreBuilder {
    Store::builder().memory(MIN_MEMORY).threads(threads)
}

/// The seeds of a property test. `FOREBAY_TEST_SEEDS` multiplies their number, and may be a fraction.
pub fn seeds(usual: u64) -> std::ops::Range<u64> {
    let times = std::env::var("FOREBAY_TEST_SEEDS").map_or(1.0, |times| times.parse().unwrap());
    0..(usual as f64 * times).ceil() as u64
}

/// Bytes that follow from `seed`, and differ from every other seed's.
pub fn noise(seed: usize, len: usize) -> Vec<u8> {
    let mut block = vec![0; len.min(4099)];
    fastrand::Rng::with_seed(seed as u64).fill(&mut block);
    let mut bytes = block.repeat(len.div_ceil(4099));
    bytes.truncate(len);
    bytes
}

pub fn put(blobs: &Blobs, index: usize, bytes: &[u8]) -> Result<Blob> {
    let mut writer = blobs.writer(index)?;
    writer.extend_from_slice(bytes)?;
    writer.finish()
}

pub fn read(blob: &Blob) -> Result<Vec<u8>> {
    let mut bytes = Vec::new();
    for pin in blob.blocks()? {
        bytes.extend_from_slice(&pin?);
    }
    Ok(bytes)
}

/// Waits for something that a background thread does. The deadline only turns a hang into a failure.
#[track_caller]
pub fn eventually(what: &str, mut condition: impl FnMut() -> bool) {
    let deadline = Instant::now() + Duration::from_secs(60);
    while !condition() {
        assert!(Instant::now() < deadline, "never came true: {what}");
        std::thread::sleep(Duration::from_millis(5));
    }
}

#[track_caller]
pub fn assert_nothing_held(store: &Store) {
    eventually("nothing is held", || {
        let stats = store.stats();
        (stats.used, stats.chunks, stats.disk_bytes) == (0, 0, 0)
    });
    assert!(store.stats().peak <= store.stats().limit);
}

/// A file among the outside test data.
pub fn test_data(path: &str) -> PathBuf {
    PathBuf::from(
        std::env::var_os("FOREBAY_TEST_DATA").expect("FOREBAY_TEST_DATA names the data folder"),
    )
    .join(path)
}

/// A command that runs the calling test again, alone in a process where [`is_child`] holds.
pub fn child_command() -> std::process::Command {
    let test = std::thread::current().name().expect("tests run on named threads").to_owned();
    let mut command = std::process::Command::new(std::env::current_exe().unwrap());
    command
        .args([&test, "--exact", "--nocapture", "--include-ignored"])
        .env("FOREBAY_TEST_CHILD", "1");
    command
}

pub fn is_child() -> bool {
    std::env::var_os("FOREBAY_TEST_CHILD").is_some()
}

/// Runs `test` in a process of its own, so that it can measure that process.
pub fn alone(test: impl FnOnce()) {
    if is_child() {
        return test();
    }
    let output = child_command().output().unwrap();
    let stdout = String::from_utf8_lossy(&output.stdout);
    assert!(
        output.status.success() && stdout.contains("1 passed"),
        "{stdout}{}",
        String::from_utf8_lossy(&output.stderr)
    );
}

/// Runs each body on a thread of its own, and fails instead of hanging if they deadlock.
#[track_caller]
pub fn run_together<T: Send + 'static>(
    bodies: impl IntoIterator<Item = impl FnOnce() -> T + Send + 'static>,
) -> Vec<T> {
    let threads: Vec<_> = bodies.into_iter().map(std::thread::spawn).collect();
    eventually("every thread ends", || threads.iter().all(|thread| thread.is_finished()));
    threads.into_iter().map(|thread| thread.join().unwrap()).collect()
}
