//! A store as one of a cluster's workers.

use super::messages::{Orders, QueryMemory, Report};
use crate::account::Account;
use crate::error::Result;
use crate::locality::Executor;
use crate::store::Store;
use crate::sync::Mutex;
use std::collections::BTreeMap;
use std::fmt;

/// Gives each query an account in a store, reports on them, and obeys a coordinator's orders.
/// A store needs at most one.
pub struct Worker {
    store: Store,
    /// The account that guarantees the room while no query has it, and the room's size.
    room: Option<(Account, usize)>,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    queries: BTreeMap<String, Account>,
    sequence: u64,
    favoured: Option<String>,
    query_limit: Option<usize>,
}

impl Worker {
    /// A worker with no reserved room.
    pub fn new(store: &Store) -> Self {
        Self { store: store.clone(), room: None, state: Mutex::new(State::default()) }
    }

    /// A worker that keeps `bytes` for the query that its coordinator
    /// [favours](super::Policy::favour_largest). Until then only chunks that can be evicted use
    /// them. Fails if the budget has no such room.
    pub fn with_reserved_room(store: &Store, bytes: usize) -> Result<Self> {
        let keeper = store.account().child("reserved room").minimum(bytes).open()?;
        Ok(Self { room: Some((keeper, bytes)), ..Self::new(store) })
    }

    /// Its store's identity.
    pub fn executor(&self) -> &Executor {
        self.store.executor()
    }

    /// The account of a query. It is opened on first use, and leaves the reports when nothing
    /// holds it or is charged to it.
    pub fn query(&self, id: &str) -> Account {
        self.open(&mut self.state.lock(), id)
    }

    /// The ledger now. Costs one visit to it, and a pass over the queries.
    pub fn report(&self) -> Report {
        let State { queries, sequence, favoured, .. } = &mut *self.state.lock();
        queries.retain(|id, account| account.is_in_use() || favoured.as_ref() == Some(id));
        *sequence += 1;
        let census = self.store.account().census(queries.values());
        let lines = queries.keys().zip(census.accounts);
        Report {
            limit: census.limit as u64,
            used: census.used as u64,
            blocked: census.blocked,
            queries: lines
                .map(|(id, (used, held))| QueryMemory::new(id, used as u64, held as u64))
                .collect(),
            ..Report::new(self.executor().clone(), *sequence)
        }
    }

    /// [Aborts](Account::abort) the queries named, moves the reserved room, and notes the limit
    /// for accounts that are opened from now on.
    pub fn obey(&self, orders: &Orders) {
        let mut state = self.state.lock();
        state.query_limit = orders.query_limit.and_then(|limit| limit.try_into().ok());
        let aborts = orders.aborts.iter();
        let aborts: Vec<_> =
            aborts.filter_map(|it| Some((state.queries.get(&it.query)?.clone(), it))).collect();
        if let Some((keeper, bytes)) = &self.room
            && state.favoured != orders.favoured
        {
            let last = std::mem::replace(&mut state.favoured, orders.favoured.clone());
            let [from, to] = [&last, &orders.favoured]
                .map(|id| id.as_ref().map_or(keeper.clone(), |id| self.open(&mut state, id)));
            from.pass_minimum(&to, *bytes);
        }
        // Waking a waiter runs its engine's code, which may ask for a query's account.
        drop(state);
        aborts.iter().for_each(|(account, abort)| account.abort(&abort.reason));
        self.store.account().wake_waiters();
    }

    fn open(&self, state: &mut State, id: &str) -> Account {
        let open = || {
            let account = self.store.account().child(format!("query {id}"));
            let account = state.query_limit.into_iter().fold(account, |it, limit| it.limit(limit));
            account.open().expect("only a guarantee can keep an account from opening")
        };
        state.queries.entry(id.to_owned()).or_insert_with(open).clone()
    }
}

impl fmt::Debug for Worker {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Worker").field(self.executor()).finish()
    }
}
