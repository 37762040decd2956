//! A pool of idle connections to other executors, for reading their shuffle files.
//!
//! Without a connection pool each shuffle read opens a connection, and a busy host runs out of
//! ports. Ballista has one, but it is private and comes only with Ballista's own execution engine,
//! which we wrap.
//!
//! One mutex guards the idle connections, and it is not held while connecting. Nobody waits for a
//! connection to come back: if none is idle, a new one is made. There is no timer either, so
//! expired connections are closed by the next `acquire`.

use async_trait::async_trait;
use ballista_core::client::BallistaClient;
use ballista_core::client_pool::{BallistaClientPool, PooledClient};
use ballista_core::{
    error::Result, extension::BallistaConfigGrpcEndpoint, utils::GrpcClientConfig,
};
use parking_lot::Mutex;
use std::time::{Duration, Instant};
use std::{collections::HashMap, fmt, sync::Arc};

/// The host, port and settings of a connection. It is reused only where all three are the same.
type ConnectionKey = (String, u16, GrpcClientConfig);

struct IdleConnection {
    idle_since: Instant,
    client: BallistaClient,
}

pub struct ConnectionPool {
    /// How long a connection may stay idle before it is closed.
    idle_timeout: Duration,
    /// In each list, the connection that has been idle for longest comes first.
    idle: Arc<Mutex<HashMap<ConnectionKey, Vec<IdleConnection>>>>,
}

impl ConnectionPool {
    pub fn new(idle_timeout: Duration) -> Self {
        Self { idle_timeout, idle: Arc::default() }
    }
}

impl fmt::Debug for ConnectionPool {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("ConnectionPool").field(&self.idle_timeout).finish()
    }
}

#[async_trait]
impl BallistaClientPool for ConnectionPool {
    async fn acquire(
        &self,
        host: &str,
        port: u16,
        config: &GrpcClientConfig,
        hook: Option<Arc<BallistaConfigGrpcEndpoint>>,
    ) -> Result<PooledClient> {
        self.evict_idle().await;
        let key = (host.to_owned(), port, config.clone());
        // Take the most recently used, so that connections beyond what the load needs expire.
        let reused = self.idle.lock().get_mut(&key).and_then(Vec::pop);
        let client = match reused {
            Some(connection) => connection.client,
            None => crate::control::flight_client(host, port, config, hook).await?,
        };
        let idle = self.idle.clone();
        let give_back = move |client| {
            let mut idle = idle.lock();
            idle.entry(key)
                .or_default()
                .push(IdleConnection { idle_since: Instant::now(), client });
        };
        Ok(PooledClient::new(client, Box::new(give_back)))
    }

    async fn evict_idle(&self) {
        self.idle.lock().retain(|_, connections| {
            let expired = connections
                .partition_point(|connection| connection.idle_since.elapsed() > self.idle_timeout);
            connections.drain(..expired);
            !connections.is_empty()
        });
    }
}
