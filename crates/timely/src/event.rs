//! The rows that a cached stream is stored as.
//!
//! A partition is a log of what the caching operator saw, in order: batches of records, and moves
//! of the frontier. Playing the log back reproduces both the records and the stream's progress.

use forebay::Tag;
use serde::{Deserialize, Serialize, de::DeserializeOwned};

/// A record or a timestamp that can be cached. Implemented for every type that qualifies.
pub trait Data: Serialize + DeserializeOwned + Tag + 'static {}

impl<D: Serialize + DeserializeOwned + Tag + 'static> Data for D {}

/// One row of a cached stream, which has timestamps `T` and records `D`.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub enum Event<T, D> {
    /// One batch of records, as it arrived.
    Records {
        /// The times of the batch's stamp. There is usually one.
        times: Vec<T>,
        /// The batch's records.
        records: Vec<D>,
    },
    /// The frontier has moved: every later batch is at or beyond one of these times.
    Frontier(Vec<T>),
}

impl<T: Tag, D: Tag> Tag for Event<T, D> {
    // An exported partition carries its tag, so a change to how an event is serialised needs a new
    // version here.
    fn tag() -> String {
        format!("forebay_timely.Event.v1<{}, {}>", T::tag(), D::tag())
    }
}
