//! Steps on loose chunks, their pins, and blobs of each storage level.

use super::checks::Failure;
use super::disk::planned_panic;
use super::world::Stage;
use crate::{BlobWriter, Blobs, Chunk, ErrorKind, KIB, Pin, Result, Store, machine};
use fastrand::Rng;
use std::collections::BTreeMap;
use std::task::{Context, Poll, Waker};

/// The seed and length of some bytes.
#[derive(Clone, Copy)]
struct Content(u64, usize);

impl Content {
    fn draw(rng: &mut Rng, most: usize) -> Self {
        let most = [2100, 9000, most, most][rng.usize(..4)];
        Self(rng.u64(..), rng.usize(..most))
    }

    /// What a rebuild gives.
    fn of_partition(index: usize) -> Self {
        Self(index as u64, 100 + index * 90 * KIB)
    }

    fn bytes(self) -> Vec<u8> {
        let mut bytes = vec![0; self.1];
        Rng::with_seed(self.0).fill(&mut bytes);
        bytes
    }
}

pub struct Chunks {
    loose: Vec<(Chunk, Content)>,
    pins: Vec<(Pin, Content)>,
    /// Only the first cannot rebuild.
    blobs: [Blobs; 3],
    /// By dataset and partition.
    model: BTreeMap<(usize, usize), Content>,
}

/// Polls a future while the store's thread works, and perhaps gives up on it.
pub fn poll_or_drop<T>(
    rng: &mut Rng,
    future: impl Future<Output = Result<T>>,
) -> Result<Option<T>> {
    let mut future = std::pin::pin!(future);
    loop {
        if let Poll::Ready(outcome) = future.as_mut().poll(&mut Context::from_waker(Waker::noop()))
        {
            return outcome.map(Some);
        } else if rng.u8(..3) == 0 {
            return Ok(None);
        }
        machine::work();
        machine::pass(std::time::Duration::from_millis(10));
    }
}

/// A query's account must close cleanly, whatever jobs for its chunk are still queued.
fn close_after_an_abandoned_load(stage: &mut Stage) {
    let mut rng = stage.rng.fork();
    let query = stage.store.account().child("closing").open().unwrap();
    _ = stage.call(|| {
        let chunk = query.chunk_from(&Content::draw(&mut rng, 100 * KIB).bytes())?;
        query.spill()?;
        poll_or_drop(&mut rng, chunk.pin_async()).map(drop)
    });
    query.close().unwrap();
}

impl Chunks {
    pub fn new(store: &Store) -> Self {
        let rebuild = |index, writer: &mut BlobWriter| {
            writer.extend_from_slice(&Content::of_partition(index).bytes())
        };
        let new = || store.unnamed_dataset();
        let blobs = [new(), new().rebuild(rebuild), new().droppable(1, rebuild)];
        let (loose, pins, model) = Default::default();
        Self { loose, pins, blobs: blobs.map(|it| it.blobs().unwrap()), model }
    }

    pub fn step(&mut self, stage: &mut Stage) {
        let (mut rng, account) = (stage.rng.fork(), stage.store.account().clone());
        let (place, picked) = ((rng.usize(..3), rng.usize(..4)), rng.choice(0..self.loose.len()));
        match (rng.u8(..14), picked) {
            (0..=2, Some(at)) => {
                let (chunk, content) = &self.loose[at];
                let way = rng.u8(..8);
                stage.overdraws = way == 0;
                let pin = stage.call(|| match way {
                    0 => chunk.force_pin().map(Some),
                    1..=3 => chunk.pin().map(Some),
                    _ => poll_or_drop(&mut rng, chunk.pin_async()),
                });
                self.pins.extend(pin.ok().flatten().map(|pin| (pin, *content)));
                self.unpin(rng.usize(..3));
            }
            (3, Some(at)) => self.loose.swap_remove(at).0.free(),
            (4, _) => self.unpin(0),
            (5, _) => _ = stage.call(|| account.spill()),
            (6, _) => {
                let was_there = self.model.remove(&place).is_some();
                assert_eq!(self.blobs[place.0].free_partition(place.1), was_there);
            }
            (7..=9, _) => self.write(stage, place),
            (12, None) | (10, Some(0)) => close_after_an_abandoned_load(stage),
            (10 | 11, _) => {
                rng.choice(self.model.keys()).into_iter().for_each(|it| _ = self.read(stage, *it))
            }
            _ => {
                let content = Content::draw(&mut rng, 200 * KIB);
                let chunk = stage.call(|| {
                    let mut builder = account.chunk_builder(rng.usize(..=content.1))?;
                    content
                        .bytes()
                        .chunks(70_000)
                        .try_for_each(|it| builder.extend_from_slice(it))?;
                    Ok(builder.seal())
                });
                self.loose.extend(chunk.map(|chunk| (chunk, content)));
            }
        }
    }

    fn unpin(&mut self, keep: usize) {
        for (pin, content) in self.pins.drain(..self.pins.len().saturating_sub(keep)) {
            assert!(*pin == content.bytes());
        }
    }

    fn write(&mut self, stage: &mut Stage, (dataset, index): (usize, usize)) {
        let (blobs, panics) = (&self.blobs[dataset], stage.rng.u8(..8) == 0);
        let content = match dataset {
            0 => Content::draw(&mut stage.rng, 700 * KIB),
            _ => Content::of_partition(index),
        };
        let written = stage.call(|| {
            let mut writer = blobs.writer(index)?;
            writer.extend_from_slice(&content.bytes())?;
            if panics { planned_panic() } else { writer.finish() }
        });
        self.model.extend(written.map(|_| ((dataset, index), content)));
    }

    fn read(&self, stage: &mut Stage, (dataset, index): (usize, usize)) -> Result<(), Failure> {
        stage.call(|| {
            let (mut read, expected) = (0, self.model[&(dataset, index)].bytes());
            for block in self.blobs[dataset].partition(index)?.blocks()? {
                let block = block?;
                assert!(expected[read..].starts_with(&block));
                read += block.len();
            }
            assert_eq!(read, expected.len());
            Ok(())
        })
    }

    pub fn read_all(&self, stage: &mut Stage) {
        for (chunk, content) in &self.loose {
            _ = stage.call(|| chunk.pin().map(|pin| assert!(*pin == content.bytes())));
        }
        for &place in self.model.keys() {
            let is_lost = self.read(stage, place) == Err(Failure::Error(ErrorKind::Corrupt));
            // If both copies of a page of the directory are damaged, nobody knows what to rebuild.
            let is_unlisted = || self.blobs[place.0].partition(place.1).is_err();
            assert!(!is_lost || place.0 == 0 || is_unlisted(), "it was not rebuilt");
        }
    }

    pub fn let_go(&mut self) {
        self.unpin(0);
    }

    pub fn loose(&self) -> impl Iterator<Item = &Chunk> {
        self.loose.iter().map(|(chunk, _)| chunk)
    }

    /// At least; a pin may keep a large page.
    pub fn pinned_bytes(&self) -> usize {
        self.pins.iter().map(|(pin, _)| pin.len() + 64 * KIB).sum()
    }
}
