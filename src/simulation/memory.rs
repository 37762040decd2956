//! Steps on reservations, limits and a sort.

use super::chunks::poll_or_drop;
use super::world::{AMPLE, Stage};
use crate::buffer::RecordSorter;
use crate::{Account, ErrorKind, KIB, Kind, MIB, Reservation, Store};
use futures_lite::future::{block_on, poll_once};
use std::time::Duration;

const QUERY_LIMIT: usize = 700 * KIB;
const KINDS: [Kind; 3] = [Kind::User, Kind::Revocable, Kind::System];

pub struct Memory {
    query: Account,
    is_aborted: bool,
    /// Each with the bytes that it should have.
    holdings: [(Reservation, usize); 3],
    /// With each record's key and number.
    sort: Option<(RecordSorter, Vec<(u16, u32)>)>,
}

fn value(number: u32) -> Vec<u8> {
    number.to_le_bytes().repeat(1 + number as usize % 90)
}

impl Memory {
    pub fn new(store: &Store) -> Self {
        let query = store.account().child("query").limit(QUERY_LIMIT).open().unwrap();
        let holdings = KINDS.map(|kind| (query.reservation(kind, "model"), 0));
        Self { query, is_aborted: false, holdings, sort: None }
    }

    pub fn step(&mut self, stage: &mut Stage) {
        let (mut rng, store) = (stage.rng.fork(), stage.store.clone());
        let (at, bytes) = (rng.usize(..3), [500, 400 * KIB][rng.usize(..2)]);
        let (holding, held) = &mut self.holdings[at];
        match rng.u8(..20) {
            0..=5 => self.grow(stage, at, rng.usize(1..bytes)),
            6 | 7 => {
                *held = rng.usize(..=*held) * rng.usize(..2);
                holding.shrink(holding.bytes() - *held);
            }
            8 => _ = stage.call(|| holding.convert(KINDS[rng.usize(..3)])),
            9 => {
                for (holding, held) in self.holdings.iter_mut().filter(|it| it.0.is_revoked()) {
                    assert_eq!(holding.kind(), Kind::Revocable);
                    *held /= 2;
                    holding.shrink(holding.bytes() - *held);
                    holding.answer_revocation();
                    assert!(!holding.is_revoked() || *held > 0);
                }
            }
            10 | 11 => {
                let limit = [512 * KIB, MIB, MIB + 300 * KIB, AMPLE][rng.usize(..4)];
                stage.overdraws = true;
                _ = stage.call(|| {
                    store.account().set_limit(limit);
                    Ok(())
                });
            }
            12 if self.is_aborted => *self = Self::new(&store),
            12 => {
                let mut listener = self.query.until_aborted();
                assert!(block_on(poll_once(&mut listener)).is_none());
                self.query.abort("as planned");
                let error = block_on(poll_once(listener)).expect("the abort is heard");
                assert_eq!(error.kind(), ErrorKind::Aborted);
                self.is_aborted = true;
            }
            _ => self.sort(stage),
        }
    }

    fn grow(&mut self, stage: &mut Stage, at: usize, bytes: usize) {
        let (mut rng, total) = (stage.rng.fork(), self.query.used() + bytes);
        let reasons = [
            (self.is_aborted, ErrorKind::Aborted),
            (total > QUERY_LIMIT || stage.unevictable() + bytes > MIB / 2, ErrorKind::OutOfMemory),
            (self.holdings[at].1 + bytes > self.query.limit(), ErrorKind::TooLarge),
            (self.holdings.iter().any(|it| it.0.kind() == Kind::Revocable), ErrorKind::Revoked),
        ];
        let reasons = Vec::from_iter(reasons.into_iter().filter(|it| it.0).map(|it| it.1));
        let ((holding, held), way) = (&mut self.holdings[at], rng.u8(..10));
        let patience = Duration::from_millis(rng.u64(..300));
        stage.overdraws = way == 0;
        let granted = stage.call_or(&reasons, || match way {
            0 => {
                holding.force_grow(bytes);
                Ok(Some(()))
            }
            1..=3 => holding.try_grow(bytes).map(Some),
            4..=6 => holding.grow(bytes, patience).map(Some),
            _ => poll_or_drop(&mut rng, holding.grow_async(bytes, patience)),
        });
        if granted == Ok(Some(())) {
            assert!(way == 0 || !self.is_aborted && total <= QUERY_LIMIT);
            *held += bytes;
        }
    }

    /// A sorter that has failed is dropped.
    fn sort(&mut self, stage: &mut Stage) {
        let (mut rng, store, sort) = (stage.rng.fork(), stage.store.clone(), self.sort.take());
        // Its minimum is more than the smaller limits here.
        let may_lack_room = [ErrorKind::OutOfMemory, ErrorKind::TooLarge];
        let also = if sort.is_none() { &may_lack_room[..] } else { &[] };
        let sort = stage.call_or(also, || {
            let (mut sorter, mut records) = match sort {
                Some(sort) => sort,
                None => (RecordSorter::new(store.account())?, Vec::new()),
            };
            sorter.answer_revocation()?;
            for _ in 0..rng.usize(..3000) {
                let (key, number) = (rng.u16(..2000), records.len() as u32);
                sorter.push(&key.to_be_bytes(), &value(number))?;
                records.push((key, number));
            }
            if rng.u8(..5) > 1 {
                return Ok(Some((sorter, records)));
            }
            let mut sorted = sorter.finish()?;
            records.sort_unstable();
            for (key, number) in records {
                assert!(sorted.next_record()? == Some((&key.to_be_bytes(), &value(number))));
            }
            sorted.next_record().map(|more| assert!(more.is_none())).map(|()| None)
        });
        self.sort = sort.ok().flatten();
    }

    pub fn recount(&self) {
        let of_kind = |kind| {
            self.holdings.iter().filter(|it| it.0.kind() == kind).map(|it| it.1).sum::<usize>()
        };
        let usage = self.query.usage();
        let ledger = &usage.accounts()[0];
        assert_eq!([ledger.user, ledger.revocable, ledger.system], KINDS.map(of_kind));
        assert!(self.holdings.iter().all(|(holding, held)| holding.bytes() == *held));
    }

    pub fn is_not_sorting(&self) -> bool {
        self.sort.is_none()
    }
}
