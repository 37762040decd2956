//! The models. `SAFETY.md` lists a break of the protocol that each one catches.

#![cfg(forebay_loom)]

mod calls;
mod changes;
mod chunks;
mod closing;
mod datasets;
mod fills;
mod idle;
mod indexes;
mod keyed;
mod limits;
mod mutex;
mod queries;
mod queue;
mod single_flight;
mod turns;
mod waiting;
mod workers;
