//! [`Worker`]: a store as one member of a cluster.
//!
//! A worker opens an account for each query, turns those accounts into a report, and applies the
//! coordinator's orders to them. It may also keep *reserved room*: a guaranteed minimum that an
//! empty account holds until the coordinator favours a query, and that is then passed to that
//! query.
//!
//! One mutex guards the worker's state. The ledger's lock is taken inside it, and never the other
//! way round. Passing the reserved room on, or dropping an account, can wake requests that wait for
//! memory, and a waker is the engine's code. Both happen under the mutex, which is safe because
//! `crate::sync` puts wakers off until the thread has released its last lock.

use super::messages::{Orders, QueryMemory, Report};
use crate::account::Account;
use crate::error::Result;
use crate::locality::Executor;
use crate::store::Store;
use crate::sync::Mutex;
use std::collections::BTreeMap;
use std::fmt;

/// Gives each query an account in a store, reports on those accounts, and obeys a coordinator's
/// orders. Make at most one for each store.
pub struct Worker {
    store: Store,
    reserved_room: Option<ReservedRoom>,
    state: Mutex<WorkerState>,
}

/// Memory that is kept for the favoured query.
struct ReservedRoom {
    /// An account that is never charged. It has the guarantee while no query is favoured, so that
    /// no other query can take the room.
    placeholder: Account,
    bytes: usize,
}

#[derive(Default)]
struct WorkerState {
    /// Each query's account, by its id.
    queries: BTreeMap<String, Account>,
    /// The sequence number of the last report.
    sequence: u64,
    /// The query whose account has the reserved room.
    favoured: Option<String>,
    /// The limit to give new accounts, from the last orders.
    query_limit: Option<usize>,
}

impl Worker {
    /// A worker with no reserved room.
    pub fn new(store: &Store) -> Self {
        Self { store: store.clone(), reserved_room: None, state: Mutex::default() }
    }

    /// A worker that keeps `bytes` of the budget for the query that its coordinator
    /// [favours](super::Policy::favour_largest). Until there is one, only chunks that can be
    /// evicted use those bytes.
    ///
    /// # Errors
    ///
    /// Those of [`AccountBuilder::open`](crate::AccountBuilder::open), if the store cannot
    /// guarantee a minimum of `bytes`.
    pub fn with_reserved_room(store: &Store, bytes: usize) -> Result<Self> {
        let placeholder = store.account().child("reserved room").minimum(bytes).open()?;
        Ok(Self { reserved_room: Some(ReservedRoom { placeholder, bytes }), ..Self::new(store) })
    }

    /// The identity of its store.
    pub fn executor(&self) -> &Executor {
        self.store.executor()
    }

    /// The account of the query with this id. It is opened on first use, and leaves the reports
    /// once nothing holds it or is charged to it, unless it has the reserved room.
    pub fn query(&self, id: &str) -> Account {
        self.get_or_open_account(&mut self.state.lock(), id)
    }

    /// What the store and each query use at this moment. Costs one visit to the ledger, and a pass
    /// over the queries.
    pub fn report(&self) -> Report {
        let WorkerState { queries, sequence, favoured, .. } = &mut *self.state.lock();
        // The map's own handle does not count as a use. The favoured query's account stays even if
        // it is unused, since it has the reserved room.
        queries.retain(|id, account| account.is_in_use() || favoured.as_ref() == Some(id));
        *sequence += 1;
        // A census is the ledger's figures at one moment. `blocked` says that a request waits for
        // room in the store's budget. Each account, in the order given, has the bytes charged to it
        // (`used`) and the unevictable part of those (`held`).
        let census = self.store.account().census(queries.values());
        let usage_by_id = queries.keys().zip(census.accounts);
        Report {
            limit: census.limit as u64,
            used: census.used as u64,
            blocked: census.blocked,
            queries: usage_by_id
                .map(|(id, (used, held))| QueryMemory::new(id, used as u64, held as u64))
                .collect(),
            ..Report::new(self.executor().clone(), *sequence)
        }
    }

    /// [Aborts](Account::abort) the queries that the orders name, and moves the reserved room to
    /// the favoured query. The orders' limit applies to the accounts that are opened after this.
    pub fn obey(&self, orders: &Orders) {
        let mut state = self.state.lock();
        state.query_limit = orders.query_limit.and_then(|limit| limit.try_into().ok());
        // A query with no account here has nothing to abort. If it opens one later, it is in the
        // next report, and the coordinator repeats the abort for as long as it is reported.
        let to_abort: Vec<_> = orders
            .aborts
            .iter()
            .filter_map(|abort| Some((state.queries.get(&abort.query)?.clone(), &abort.reason)))
            .collect();
        if let Some(room) = &self.reserved_room
            && state.favoured != orders.favoured
        {
            let previous = std::mem::replace(&mut state.favoured, orders.favoured.clone());
            let [from, to] = [&previous, &orders.favoured].map(|favoured| match favoured {
                Some(id) => self.get_or_open_account(&mut state, id),
                None => room.placeholder.clone(),
            });
            // This cannot fail, since the room is set aside already and no limit is consulted. `to`
            // is guaranteed that much more than it holds, but its own limit still caps it.
            from.pass_minimum(&to, room.bytes);
        }
        drop(state);
        to_abort.iter().for_each(|(account, reason)| account.abort(reason));
    }

    fn get_or_open_account(&self, state: &mut WorkerState, id: &str) -> Account {
        let open = || {
            let mut builder = self.store.account().child(format!("query {id}"));
            if let Some(limit) = state.query_limit {
                builder = builder.limit(limit);
            }
            builder.open().expect("only a guarantee can keep an account from opening")
        };
        state.queries.entry(id.to_owned()).or_insert_with(open).clone()
    }
}

impl fmt::Debug for Worker {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Worker").field(self.executor()).finish()
    }
}
