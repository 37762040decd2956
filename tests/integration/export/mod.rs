//! Export and import: what goes out comes back, and nothing else gets in.

mod damage;
mod frames;
mod records;
#[cfg(feature = "arrow")]
mod tables;

use forebay::{Partition, Store};
use std::path::Path;

fn store() -> Store {
    crate::support::small(0).build().unwrap()
}

fn exported(partition: &Partition) -> Vec<u8> {
    let mut stream = Vec::new();
    assert_eq!(partition.export(&mut stream).unwrap(), stream.len() as u64);
    stream
}

/// A committed stream. With `FOREBAY_NEW_SAMPLES` set, one that is missing is made from `make`.
/// None is ever replaced: it stands for streams that earlier versions wrote.
fn sample(name: &str, make: impl FnOnce() -> Vec<u8>) -> Vec<u8> {
    sample_of_version(1, name, make)
}

fn sample_of_version(version: u32, name: &str, make: impl FnOnce() -> Vec<u8>) -> Vec<u8> {
    let path =
        Path::new(env!("CARGO_MANIFEST_DIR")).join(format!("tests/samples/{name}.v{version}.bin"));
    if std::env::var_os("FOREBAY_NEW_SAMPLES").is_some() && !path.exists() {
        std::fs::write(&path, make()).unwrap();
    }
    std::fs::read(path).unwrap()
}
