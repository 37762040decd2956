//! A cluster of two on this machine.

use forebay::Store;
use std::any::Any;
use std::net::TcpListener;
use timely::communication::{AllocatorBuilder, Config};

pub fn free_addresses() -> Vec<String> {
    let listeners = [(); 2].map(|()| TcpListener::bind("127.0.0.1:0").unwrap());
    listeners.iter().map(|listener| listener.local_addr().unwrap().to_string()).collect()
}

/// Blocks until the other side has connected too.
pub fn connect(
    store: &Store,
    process: usize,
    addresses: Vec<String>,
) -> (Vec<AllocatorBuilder>, Box<dyn Any + Send>) {
    let cluster = Config::Cluster { threads: 1, process, addresses, report: false, zerocopy: true };
    cluster.try_build_with(forebay_timely::hooks(store.account())).unwrap()
}
