//! Random budgets, rivals and records.

use crate::support::{noise, small};
use fastrand::Rng;
use forebay::{Account, Error, ErrorKind, KIB, MIB, Reservation, Store};

/// A store, a query with a random limit, and a rival within that query.
pub struct Arena {
    pub query: Account,
    rival: Reservation,
}

impl Arena {
    pub fn new(rng: &mut Rng) -> (Store, Self) {
        let store = small(rng.usize(..2)).memory(8 * MIB).build().unwrap();
        let query = store.account().child("query").limit(rng.usize(1200 * KIB..5 * MIB));
        let query = query.open().unwrap();
        (store, Self { rival: query.reserve(0).unwrap(), query })
    }

    /// Now and then has the rival take all that it can, which starts revocation, or let go.
    pub fn stir(&mut self, rng: &mut Rng) {
        match rng.u8(..12) {
            0 => self.squeeze(),
            1 | 2 => self.relax(),
            _ => {}
        }
    }

    pub fn squeeze(&mut self) {
        for step in [256 * KIB, 4 * KIB] {
            while self.rival.try_grow(step).is_ok() {}
        }
    }

    pub fn relax(&mut self) {
        self.rival.shrink(usize::MAX);
    }
}

/// A record of up to a few hundred bytes, or rarely most of a block.
pub fn record(rng: &mut Rng) -> Vec<u8> {
    let most = if rng.u16(..2000) == 0 { 40 * KIB } else { 300 };
    noise(rng.usize(..), rng.usize(..most))
}

#[track_caller]
pub fn assert_fails<T>(outcome: Result<T, Error>, kind: ErrorKind, words: &str) {
    let error = outcome.err().expect("it succeeded");
    assert!(error.kind() == kind && error.to_string().contains(words), "{error:?}");
}
