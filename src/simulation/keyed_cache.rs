//! A keyed cache on a folder that fails, fills, is damaged and loses power, and is then opened again.
//!
//! The model is the values that each key may have. That is one, or none after a removal, except that a change which
//! has failed may have happened or not. Any key may be absent.

use super::seeds::Tally;
use crate::keyed::{CacheFile, Folder};
use crate::{DiskSpace, Error, KIB, KeyedCache, MIN_MEMORY, Store};
use bytes::Bytes;
use fastrand::Rng;
use std::collections::BTreeMap;
use std::io;
use std::sync::{Arc, Mutex, MutexGuard};

const KEYS: usize = 40;
const RUNS: usize = 8;
const STEPS_PER_RUN: usize = 120;

#[derive(Default)]
struct File {
    /// What a read gives.
    bytes: Vec<u8>,
    /// What was there at the last sync, and the writes since.
    synced: Vec<u8>,
    unsynced: Vec<(usize, Vec<u8>)>,
}

impl File {
    fn sync(&mut self) {
        self.unsynced
            .drain(..)
            .for_each(|(offset, bytes)| write_at(&mut self.synced, offset, &bytes));
    }
}

fn write_at(file: &mut Vec<u8>, offset: usize, bytes: &[u8]) {
    file.resize(file.len().max(offset + bytes.len()), 0);
    file[offset..][..bytes.len()].copy_from_slice(bytes);
}

struct Volume {
    rng: Rng,
    files: BTreeMap<String, Arc<Mutex<File>>>,
    failures_per_thousand: u32,
    /// After these the power is off, and every request fails.
    requests_left: usize,
}

impl Volume {
    fn request(&mut self) -> io::Result<()> {
        self.requests_left = self.requests_left.checked_sub(1).ok_or(io::ErrorKind::BrokenPipe)?;
        if self.rng.u32(..1000) >= self.failures_per_thousand {
            return Ok(());
        }
        Err(if self.rng.bool() { io::ErrorKind::StorageFull } else { io::ErrorKind::Other }.into())
    }

    /// Each write that has not been synced is kept, lost or torn, whatever became of those before it.
    fn lose_power(&mut self) {
        for file in self.files.values() {
            let file = &mut *file.lock().unwrap();
            for (offset, bytes) in std::mem::take(&mut file.unsynced) {
                let kept = [0, bytes.len(), self.rng.usize(..=bytes.len())][self.rng.usize(..3)];
                write_at(&mut file.synced, offset, &bytes[..kept]);
            }
            file.bytes = file.synced.clone();
        }
    }

    /// It is flipped only for reads, so it may be right again after a loss of power.
    fn flip_a_bit(&mut self) {
        let Some(file) = self.rng.choice(self.files.values()) else { return };
        let mut file = file.lock().unwrap();
        if let Some(byte) = self.rng.choice(file.bytes.iter_mut()) {
            *byte ^= 1 << self.rng.u8(..8);
        }
    }
}

#[derive(Clone)]
struct SimulatedFolder(Arc<Mutex<Volume>>);

struct OpenFile(SimulatedFolder, Arc<Mutex<File>>);

impl SimulatedFolder {
    fn volume(&self) -> MutexGuard<'_, Volume> {
        self.0.lock().unwrap()
    }
}

impl Folder for SimulatedFolder {
    fn is_lasting(&self) -> bool {
        true
    }

    fn file_names(&self) -> io::Result<Vec<String>> {
        let mut volume = self.volume();
        volume.request().map(|()| volume.files.keys().cloned().collect())
    }

    fn open(&self, name: &str) -> io::Result<Box<dyn CacheFile>> {
        let mut volume = self.volume();
        volume.request()?;
        Ok(Box::new(OpenFile(self.clone(), volume.files.entry(name.into()).or_default().clone())))
    }

    fn delete(&self, name: &str) -> io::Result<()> {
        let mut volume = self.volume();
        volume.request().map(|()| _ = volume.files.remove(name))
    }

    fn disk_space(&self, _: u64) -> Option<DiskSpace> {
        None
    }
}

impl CacheFile for OpenFile {
    fn size(&self) -> io::Result<u64> {
        self.0.volume().request().map(|()| self.1.lock().unwrap().bytes.len() as u64)
    }

    fn read(&self, bytes: &mut [u8], offset: u64) -> io::Result<()> {
        self.0.volume().request()?;
        let (file, offset) = (self.1.lock().unwrap(), offset as usize);
        let stored = file.bytes.get(offset..offset + bytes.len());
        bytes.copy_from_slice(stored.ok_or(io::ErrorKind::UnexpectedEof)?);
        Ok(())
    }

    /// One that fails may have written any part.
    fn write(&self, bytes: &[u8], offset: u64) -> io::Result<()> {
        let mut volume = self.0.volume();
        let outcome = volume.request();
        let written =
            if outcome.is_ok() { bytes } else { &bytes[..volume.rng.usize(..=bytes.len())] };
        let mut file = self.1.lock().unwrap();
        write_at(&mut file.bytes, offset as usize, written);
        file.unsynced.push((offset as usize, written.to_vec()));
        outcome
    }

    fn sync(&self) -> io::Result<()> {
        self.0.volume().request().map(|()| self.1.lock().unwrap().sync())
    }
}

struct Model {
    rng: Rng,
    /// By key.
    possible_values: [Vec<Bytes>; KEYS],
    tally: Tally,
}

impl Model {
    fn new_value(&mut self) -> Bytes {
        let most = [8, 100, 9 * KIB][self.rng.usize(..3)];
        let mut bytes = vec![0; self.rng.usize(8..=most)];
        self.rng.fill(&mut bytes);
        bytes.into()
    }

    fn note_change(&mut self, key: usize, has_succeeded: bool, value: Option<Bytes>) {
        self.tally.add(if has_succeeded { "changed" } else { "change failed" }, 1);
        self.possible_values[key].retain(|_| !has_succeeded);
        self.possible_values[key].extend(value);
    }

    fn step(&mut self, store: &Store, cache: &KeyedCache<usize>) {
        let (key, value) = (self.rng.usize(..KEYS), self.new_value());
        match self.rng.u8(..100) {
            0 => {
                let is_cleared = cache.clear().is_ok();
                (0..KEYS).for_each(|key| self.note_change(key, is_cleared, None));
            }
            1..10 => store.account().spill().unwrap(),
            10..15 => drop(store.account().reserve(store.account().available()).unwrap()),
            15..25 => self.note_change(key, cache.remove(&key).is_ok(), None),
            25..50 => self.note_change(key, cache.insert(&key, &value).is_ok(), Some(value)),
            50..70 => {
                let load = || {
                    self.possible_values[key].push(value.clone());
                    Ok::<_, Error>(value)
                };
                let found = cache.get_or_load(&key, load).unwrap();
                assert!(self.possible_values[key].contains(&found), "key {key} loads wrongly");
            }
            _ => self.check(cache, key),
        }
        store.account().recount();
    }

    fn check(&mut self, cache: &KeyedCache<usize>, key: usize) {
        if let Some(found) = cache.get(&key).unwrap() {
            assert!(self.possible_values[key].contains(&found), "key {key} is stale or wrong");
        }
    }
}

pub fn run(seed: u64) -> Tally {
    let mut rng = Rng::with_seed(seed);
    let volume = Volume {
        rng: rng.fork(),
        files: BTreeMap::new(),
        failures_per_thousand: [0, 10, 100][rng.usize(..3)],
        requests_left: 0,
    };
    let folder = SimulatedFolder(Arc::new(Mutex::new(volume)));
    let possible_values = [const { Vec::new() }; KEYS];
    let mut model = Model { rng: rng.fork(), possible_values, tally: Tally::default() };

    for _ in 0..RUNS {
        folder.volume().requests_left = rng.usize(..8 * STEPS_PER_RUN);
        let store = Store::builder().memory(MIN_MEMORY).threads(0).no_spill().build().unwrap();
        let share_bytes = [40, 100, 1000][rng.usize(..3)] * KIB as u64;
        let settings = store.keyed_cache("simulated").disk(share_bytes);
        if let Ok(cache) = settings.open_in(Some(Box::new(folder.clone()))) {
            (0..KEYS).for_each(|key| model.check(&cache, key));
            model.tally.add("found after a restart", cache.summary().disk_hits);
            (0..STEPS_PER_RUN).for_each(|_| model.step(&store, &cache));
            assert!(cache.summary().bytes_on_disk <= share_bytes);
        }
        assert_eq!(store.stats().used, 0);

        let mut volume = folder.volume();
        if rng.bool() {
            volume.lose_power();
        }
        (0..rng.usize(..4)).for_each(|_| volume.flip_a_bit());
    }
    model.tally
}

#[test]
fn a_removal_after_a_kill_within_another_survives_a_loss_of_power() {
    let store = Store::builder().memory(MIN_MEMORY).threads(0).no_spill().build().unwrap();
    for seed in 0..8 {
        let rng = Rng::with_seed(seed);
        let volume =
            Volume { rng, files: BTreeMap::new(), failures_per_thousand: 0, requests_left: 0 };
        let folder = SimulatedFolder(Arc::new(Mutex::new(volume)));
        let open = || -> KeyedCache<u8> {
            folder.volume().requests_left = usize::MAX;
            store.keyed_cache("simulated").open_in(Some(Box::new(folder.clone()))).unwrap()
        };
        let cache = open();
        (0..2).for_each(|key| cache.insert(&key, &"old".into()).unwrap());
        folder.volume().files.values().for_each(|file| file.lock().unwrap().sync());
        // Enough to erase the slot, and not to sync that.
        folder.volume().requests_left = 1;
        cache.remove(&0).unwrap_err();
        drop(cache);

        open().remove(&0).unwrap();
        folder.volume().lose_power();
        assert_eq!([0, 1].map(|key| open().get(&key).unwrap()), [None, Some("old".into())]);
    }
}
