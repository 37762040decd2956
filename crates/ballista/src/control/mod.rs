//! The control channel: what clients, the scheduler and executors say to each other outside plans.
//!
//! Forebay opens no port of its own. It adds one gRPC method to two ports that Ballista has:
//!
//! | Caller | Served on | Request | Response |
//! |---|---|---|---|
//! | A client | The scheduler's port | [`ClientRequest`] | Depends on the request |
//! | The scheduler | Each executor's Flight port | [`PollRequest`] | [`PollResponse`], or null |
//!
//! `messages` defines what is said, `rpc` carries it, and `connect` makes the connections.

mod connect;
mod messages;
mod rpc;

pub use connect::{EndpointHook, control_client, flight_client};
pub use messages::{
    CacheStatus, ClientRequest, ClusterStatus, HeldFill, PollRequest, PollResponse,
};
pub use rpc::{ControlClient, ControlHandler, ControlService};
