//! A step in which several futures wait for memory, and are polled only when they are woken.
//!
//! A rival takes the memory with a reservation or a pin, the futures queue up, and then the rival
//! and the futures let go in a seeded order. Whenever nothing is left to run, each future that still
//! waits is polled all the same. None may then get on, since that would be a lost wake-up.

use super::task::Task;
use super::world::Stage;
use crate::{Account, ErrorKind, KIB, Result, machine};
use fastrand::Rng;
use std::any::Any;
use std::time::Duration;

/// A disk that keeps failing has its waiters retry for ever, so only so many timers fire in a row.
const MAX_TIMERS: usize = 4;

/// A grow with no deadline, which refunds its memory as soon as it has it.
fn waiter(account: &Account, bytes: usize) -> Task {
    let mut reservation = account.child("waiter").open().unwrap().reserve(0).unwrap();
    Task::new(async move { reservation.grow_async(bytes, Duration::MAX).await })
}

pub fn step(stage: &mut Stage) {
    let mut rng = stage.rng.fork();
    let account = stage.store.account().clone();
    // The rival may itself find no room, and a waiter may want more than a lowered limit.
    _ = stage.call_or(&[ErrorKind::OutOfMemory, ErrorKind::TooLarge], || {
        let mut rival = Some(take_memory(&account, &mut rng)?);
        let sizes = Vec::from_iter((0..rng.usize(1..5)).map(|_| rng.usize(1..600 * KIB)));
        let mut waiters = Vec::from_iter(sizes.into_iter().map(|it| waiter(&account, it)));
        while !waiters.is_empty() {
            run_until_idle(&account, &mut waiters, &mut rng)?;
            if rival.take_if(|_| rng.bool()).is_none() && !waiters.is_empty() {
                waiters.remove(rng.usize(..waiters.len()));
            }
        }
        Ok(())
    });
}

fn take_memory(account: &Account, rng: &mut Rng) -> Result<Box<dyn Any>> {
    let bytes = account.available() / 8 * rng.usize(4..8);
    if rng.bool() {
        return Ok(Box::new(account.reserve(bytes)?));
    }
    let chunk = account.chunk_from(&vec![1; bytes])?;
    Ok(Box::new((chunk.pin()?, chunk)))
}

fn run_until_idle(account: &Account, waiters: &mut Vec<Task>, rng: &mut Rng) -> Result<()> {
    let mut timers = 0;
    loop {
        let woken = (0..waiters.len()).filter(|&at| waiters[at].is_woken());
        if let Some(at) = rng.choice(Vec::from_iter(woken)) {
            if waiters[at].poll()?.is_ready() {
                waiters.remove(at);
            }
        } else if !machine::work() {
            if timers == MAX_TIMERS {
                return Ok(());
            }
            if !account.skip_to_next_timer() {
                break;
            }
            timers += 1;
        }
    }
    for waiter in waiters {
        assert!(waiter.poll().is_pending(), "a waiter that could go on was not woken");
    }
    Ok(())
}
