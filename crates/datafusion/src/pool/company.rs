//! Which of a store's queries could still end, and so give their memory to one that waits.
//!
//! The mutex is held only to read or change the list, and the waiting itself is the ledger's. A loom model includes
//! this file, so it uses only `std` and its parent module's `Mutex`.

use super::Mutex;
use std::collections::BTreeMap;
use std::sync::Arc;

/// For each query that has been admitted, by its number, how many of its consumers wait for memory.
#[derive(Debug, Default)]
pub struct Company(Mutex<BTreeMap<u64, usize>>);

/// One query's place in a [`Company`].
#[derive(Clone, Debug)]
pub struct Member {
    company: Arc<Company>,
    number: u64,
}

impl Company {
    pub fn join(self: &Arc<Self>, number: u64) -> Member {
        self.0.lock().insert(number, 0);
        Member { company: self.clone(), number }
    }

    pub fn leave(&self, number: u64) {
        self.0.lock().remove(&number);
    }
}

impl Member {
    /// Calls `wait`, unless every other query is waiting too. The last one must fail, so that the others can go on.
    pub fn wait_for_others<T>(&self, wait: impl FnOnce() -> T) -> Option<T> {
        let mut waiting = self.company.0.lock();
        waiting.iter().find(|&(&number, &consumers)| number != self.number && consumers == 0)?;
        *waiting.get_mut(&self.number)? += 1;
        drop(waiting);
        let outcome = wait();
        self.company.0.lock().entry(self.number).and_modify(|consumers| *consumers -= 1);
        Some(outcome)
    }
}
